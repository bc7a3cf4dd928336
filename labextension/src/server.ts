import type { JupyterFrontEnd } from '@jupyterlab/application';
import { ServerConnection } from '@jupyterlab/services';
import { Client } from './chat/client';
import { rest } from './chat/rest';

/** The engine in this Lab's server, reached with Lab's own token, cookies and XSRF header. */
export function transport(app: JupyterFrontEnd) {
  const settings = app.serviceManager.serverSettings;
  return rest(settings.baseUrl, (url, init, via) =>
    ServerConnection.makeRequest(url, init, via ? { ...settings, fetch: via as typeof fetch } : settings),
  );
}

export const connect = (app: JupyterFrontEnd) => new Client(transport(app));
