import { createParser } from 'eventsource-parser';
import type { RunEvent } from './api';
import { type Progress, Refusal, toJson, type Transport } from './client';

/** Adds the login to a request, and sends it with `via`, or else with `fetch`. */
type Fetch = (url: string, init: RequestInit, via?: Carrier) => Promise<Response>;
type Carrier = (request: Request) => Promise<Response>;

let acceptedXsrf: string | undefined;

/** Jupyter's login cookie, with the XSRF header that JupyterHub wants on GET too. */
const fetchWithLogin: Fetch = async (url, init, via = fetch) => {
  const cookies = [...document.cookie.matchAll(/(?:^|; )_xsrf=([^;]*)/g)].map(match => match[1]);
  const send = (xsrf?: string) =>
    via(new Request(url, { ...init, headers: { ...init.headers, ...(xsrf && { 'X-XSRFToken': xsrf }) } }));
  // Each server on a host may have set one. A Hub's named server wants its own, which comes first,
  // and plain Tornado reads the last.
  const first = cookies.find(cookie => cookie === acceptedXsrf) ?? cookies[0];
  const response = await send(first);
  if (response.status !== 403 || cookies.length < 2) return response;
  const other = first === cookies[0] ? cookies.at(-1) : cookies[0];
  const retried = await send(other);
  if (retried.ok) acceptedXsrf = other;
  return retried;
};

/** `fetch` doesn't tell how much of a body has gone. */
const carrying =
  (file: Blob, onProgress: Progress, signal: AbortSignal): Carrier =>
  request =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const xhr = new XMLHttpRequest();
      xhr.open(request.method, request.url);
      request.headers.forEach((value, name) => xhr.setRequestHeader(name, value));
      xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
      xhr.onload = () => resolve(new Response(xhr.responseText, { status: xhr.status }));
      xhr.onerror = xhr.onabort = reject;
      signal.addEventListener('abort', () => xhr.abort());
      xhr.send(file);
    });

async function refusal(response: Response): Promise<Refusal> {
  const { status } = response;
  const message: string | undefined = (await response.json().catch(() => undefined))?.message;
  if (status === 403 && (!message || message === 'Forbidden')) {
    return new Refusal('Jupyter no longer accepts this login. Reload the page to log in again.', status);
  }
  if (status === 413 && !message) {
    return new Refusal(
      'A proxy in front of Jupyter refuses a request this large. Its limit must be raised.',
      status,
    );
  }
  const guess =
    status === 404
      ? 'This server has no agent. Run `jupyter server extension enable agent_ext`, and restart it.'
      : `The server answered with status ${status}. Its log says why.`;
  return new Refusal(message ?? guess, status);
}

const asJson = (body: unknown) => ({ headers: { 'Content-Type': 'application/json' }, body: toJson(body) });

/** `baseUrl` is the Jupyter server's, and ends in a slash. */
export function rest(baseUrl: string, send: Fetch = fetchWithLogin) {
  async function request(path: string, init: RequestInit, via?: Carrier): Promise<Response> {
    const response = await send(`${baseUrl}agent/api/v1/${path}`, init, via).catch(cause => {
      throw new Error("Can't reach the Jupyter server. Check that it is still running.", { cause });
    });
    if (!response.ok) throw await refusal(response);
    return response;
  }

  async function* stream(path: string, init: RequestInit): AsyncGenerator<RunEvent[]> {
    const response = await request(path, init);
    const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
    const batch: RunEvent[] = [];
    const parser = createParser({ onEvent: ({ data }) => batch.push(JSON.parse(data)) });
    yield [];
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      parser.feed(chunk.value);
      yield batch.splice(0);
    }
  }

  const transport: Transport = {
    async call(method, path, body) {
      const text = await (await request(path, { method, ...asJson(body) })).text();
      return text ? JSON.parse(text) : null;
    },

    async upload(path, file, onProgress, signal) {
      const headers = { 'Content-Type': 'application/octet-stream' };
      return (await request(path, { method: 'POST', headers }, carrying(file, onProgress, signal))).json();
    },

    download: async path => (await request(path, {})).blob(),

    events: (runId, after, signal) =>
      stream(`runs/${runId}/events`, { headers: { 'Last-Event-ID': String(after) }, signal }),
  };
  return {
    ...transport,
    /** Start a run that lasts only as long as this request. */
    run: (path: string, body: object, signal: AbortSignal) =>
      stream(path, { method: 'POST', ...asJson(body), signal }),
  };
}
