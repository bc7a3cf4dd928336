import type * as api from './api';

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
  events(runId: string, after: number, signal?: AbortSignal): AsyncIterable<api.RunEvent[]>;
}

const GATEWAY_FAULTS = [502, 503, 504];

export function query(values: Record<string, string | number | undefined>): string {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  return `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

export class Client {
  constructor(readonly transport: Transport) {}

  /** Any route under `agent/api/v1/`. */
  call<T>(method: string, path: string, body?: unknown): Promise<T> {
    return this.transport.call(method, path, body) as Promise<T>;
  }

  providers = () => this.call<api.Providers>('GET', 'providers');
  setUp = (setup: api.ProviderSetup) => this.call<api.Providers>('POST', 'providers', setup);
  pull = (model: string) => this.call<{ run_id: string }>('POST', 'providers/ollama/pull', { model });
  catalogue = (of: api.Whereabouts = {}) => this.call<api.Catalogue>('GET', `tools${query({ ...of })}`);

  sessions = (q: string) => this.call<{ sessions: api.Session[] }>('GET', `sessions${query({ q })}`);
  create = (place: api.Place & { name?: string; workspace?: string }) =>
    this.call<api.Session>('POST', 'sessions', place);
  session = (id: string, head?: string) =>
    this.call<api.SessionView>('GET', `sessions/${id}${head ? query({ head }) : ''}`);
  change = (id: string, change: api.SessionChange) =>
    this.call<api.Session>('PATCH', `sessions/${id}`, change);
  delete = (id: string) => this.call('DELETE', `sessions/${id}`);

  start = (id: string, prompt: api.Prompt) =>
    this.call<{ run_id: string }>('POST', `sessions/${id}/runs`, prompt);
  cancel = (runId: string) => this.call('POST', `runs/${runId}/cancel`);
  answer = (requestId: string, answer: api.Answer) => this.call('POST', `requests/${requestId}`, answer);

  sent = (id: string, turnId: string, round?: number) =>
    this.call<api.SentRequests>('GET', `sessions/${id}/turns/${turnId}/request${query({ round })}`);
  mentions = (q: string, place: api.Place, session?: string) =>
    this.call<{ mentions: api.Mention[] }>('GET', `mentions${query({ q, ...place, session })}`);

  uploadLimit = () => this.call<{ max_bytes: number }>('GET', 'uploads');
  upload = (name: string, file: Blob, onProgress: Progress, signal: AbortSignal) =>
    this.transport.upload(`uploads${query({ name })}`, file, onProgress, signal) as Promise<api.Upload>;
  download = (name: string) =>
    this.transport.download(`files/${name.split('/').map(encodeURIComponent).join('/')}`);

  workplace = (of: api.Whereabouts) => this.call<api.Workplace>('GET', `workplace${query({ ...of })}`);
  workspaces = () =>
    this.call<{ workspaces: api.NamedWorkspace[]; outside_allowed: boolean }>('GET', 'workspaces');
  addWorkspace = (workspace: api.NamedWorkspace) => this.call('POST', 'workspaces', workspace);
  removeWorkspace = (name: string) => this.call('DELETE', `workspaces/${encodeURIComponent(name)}`);

  grants = () => this.call<{ grants: api.Grant[] }>('GET', 'grants');
  revoke = (grant: api.Grant) => this.call('POST', 'grants/revoke', grant);
  audit = (session: string, limit: number) =>
    this.call<{ entries: api.AuditEntry[] }>('GET', `audit${query({ session, limit })}`);

  /** Every event of a run once, up to `agent_end`, across dropped connections. An abort ends it quietly. */
  async *follow(
    runId: string,
    signal?: AbortSignal,
    onOffline?: (offline: boolean) => void,
  ): AsyncGenerator<api.RunEvent[]> {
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
