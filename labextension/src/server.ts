import type { JupyterFrontEnd } from '@jupyterlab/application';
import { ServerConnection } from '@jupyterlab/services';
import { Client, type Transport } from './chat/client';
import { rest } from './chat/rest';

/** The engine in this Lab's server, reached with Lab's own token, cookies and XSRF header. */
export function transport(app: JupyterFrontEnd): Transport {
  const settings = app.serviceManager.serverSettings;
  return rest(settings.baseUrl, (url, init) => ServerConnection.makeRequest(url, init, settings));
}

export const connect = (app: JupyterFrontEnd) => new Client(transport(app));
