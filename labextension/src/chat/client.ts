import type { Routes, RunEvent } from './api';

/** The engine said no. Any other error means that it could not be reached. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export type Progress = (fraction: number) => void;

/** A way to the engine: REST, or a widget's comm. */
export interface Transport {
  call(method: string, path: string, body?: unknown): Promise<unknown>;
  upload(path: string, file: Blob, onProgress: Progress, signal: AbortSignal): Promise<unknown>;
  download(path: string): Promise<Blob>;
  /** Batches of a run's events after number `after`, until the run or the connection ends. */
  events(runId: string, after: number, signal?: AbortSignal): AsyncIterable<RunEvent[]>;
}

const GATEWAY_FAULTS = [502, 503, 504];

/** A lone surrogate, as from half a pasted emoji, is not valid in the server's JSON. */
export const toJson = (value: unknown) =>
  JSON.stringify(value, (_, part) => (typeof part === 'string' ? part.toWellFormed() : part));

type Route = keyof Routes;
/** A route's path and query parameters by name, and its `body`. */
type Given<R extends Route> = Routes[R]['given'];
type Answer<R extends Route> = Promise<Routes[R]['answer']>;

function address(route: Route, { body, ...values }: Record<string, unknown> = {}) {
  const [method, pattern] = route.split(' ');
  const path = pattern.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(String(values[name])));
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values))
    if (value != null && !pattern.includes(`{${name}}`)) query.set(name, String(value));
  return { method, path: query.size ? `${path}?${query}` : path, body };
}

export class Client {
  constructor(private readonly transport: Transport) {}

  call<R extends Route>(route: R, ...[given]: object extends Given<R> ? [Given<R>?] : [Given<R>]) {
    const { method, path, body } = address(route, given);
    return this.transport.call(method, path, body) as Answer<R>;
  }

  upload<R extends Route>(
    route: R,
    given: Given<R>,
    file: Blob,
    onProgress: Progress = () => {},
    signal = new AbortController().signal,
  ) {
    return this.transport.upload(address(route, given).path, file, onProgress, signal) as Answer<R>;
  }

  download<R extends Route>(route: R, given: Given<R>): Promise<Blob> {
    // A file's name has folders, and some proxies refuse an escaped slash.
    return this.transport.download(address(route, given).path.replaceAll('%2F', '/'));
  }

  /** Every event of a run once, up to `agent_end`, across dropped connections. An abort ends it quietly. */
  async *follow(
    runId: string,
    signal?: AbortSignal,
    onOffline?: (offline: boolean) => void,
  ): AsyncGenerator<RunEvent[]> {
    let after = 0;
    for (let failures = 0; !signal?.aborted; failures++) {
      try {
        for await (const batch of this.transport.events(runId, after, signal)) {
          if (signal?.aborted) return;
          if (failures) onOffline?.(false);
          failures = 0;
          const last = batch.at(-1);
          if (!last) continue;
          after = last.seq;
          yield batch;
          if (last.type === 'agent_end') return;
        }
      } catch (error) {
        if (signal?.aborted) return;
        if (error instanceof Refusal && !GATEWAY_FAULTS.includes(error.status)) throw error;
      }
      if (failures) onOffline?.(true);
      await new Promise(resolve => setTimeout(resolve, Math.min(100 * 2 ** failures, 3000)));
    }
  }
}
