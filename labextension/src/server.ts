import type { JupyterFrontEnd } from '@jupyterlab/application';
import { ServerConnection } from '@jupyterlab/services';
import { Client } from './chat/client';
import { rest } from './chat/rest';

/** The engine in this Lab's server, reached with Lab's own token, cookies and XSRF header. */
export function connect(app: JupyterFrontEnd): Client {
  const settings = app.serviceManager.serverSettings;
  return new Client(rest(settings.baseUrl, (url, init) => ServerConnection.makeRequest(url, init, settings)));
}
