import type * as api from './api';
import { Attachments, type Draft } from './attachments';
import { Refusal } from './client';
import type { Host, Place } from './host';
import {
  apply,
  ended,
  merge,
  askedModel,
  newTurn,
  NO_MODEL,
  storedTurns,
  type Turn,
  withFiles,
} from './transcript';

export interface State {
  providers?: api.Providers;
  catalogue?: api.Catalogue;
  /** Absent until the first message, so that opening the chat leaves no empty session behind. */
  sessionId?: string;
  /** The session's title and pickers, or what was picked for the session to come. */
  settings: api.SessionChange;
  workplace?: api.Workplace;
  /** Like the text in the message box, these stay when another conversation opens. */
  drafts: Draft[];
  contextWindow?: number | null;
  turns: Turn[];
  /** The turn that the session was opened at, in place of its end. */
  openedAt?: string;
  /** The turn that the latest event was of. */
  heard?: string;
  /** Messages that were sent, and have not joined the conversation yet. */
  queued: string[];
  loading: boolean;
  offline: boolean;
  problem: string;
}

const BLANK = {
  sessionId: undefined,
  settings: {},
  contextWindow: undefined,
  turns: [],
  heard: undefined,
  queued: [],
  loading: false,
  offline: false,
  problem: '',
} satisfies Partial<State>;

export const COMMAND = /^\s*\/[a-z]+(\s|$)/i;
export const runningTurn = (state: State) => state.turns.findLast(turn => turn.status === 'running');
export const scopeOf = (state: State) => state.settings.scope ?? state.catalogue?.default_scope ?? '';
export const modelOf = (state: State) => state.settings.model ?? state.providers?.model ?? '';
const isGone = (error: unknown) => error instanceof Refusal && error.status === 404;

function settingsOf(session: api.Session): api.SessionChange {
  const { title, model, scope, tools, workspace, follows_notebook } = session;
  return {
    title,
    model,
    scope,
    tools,
    workspace: follows_notebook ? null : workspace,
    private: session.private,
  };
}

function withoutOne(messages: string[], message: string): string[] {
  const index = messages.indexOf(message);
  return index < 0 ? messages : messages.toSpliced(index, 1);
}

/** The open conversation, and all that the user can do to it. */
export class Conversation {
  state: State = { ...BLANK, drafts: [] };
  readonly attachments: Attachments;
  /** The view sets these two. `focus` returns the user to the message box. */
  onChange = () => {};
  focus = () => {};
  private opened = new AbortController();
  private queue = Promise.resolve(true);
  /** Counts, by which a late answer is known to be stale. */
  private providerLoads = 0;
  private locations = 0;
  private listings = 0;

  constructor(readonly host: Host) {
    this.attachments = new Attachments(host.client, drafts => this.update({ drafts }));
  }

  private update(change: Partial<State>): void {
    this.state = { ...this.state, ...change };
    this.onChange();
  }

  private updateTurn(id: string, change: (turn: Turn) => Turn): void {
    this.update({ turns: this.state.turns.map(turn => (turn.id === id ? change(turn) : turn)), heard: id });
  }

  /** Run an action, and show its failure. Says whether it worked. */
  async attempt(action: () => unknown): Promise<boolean> {
    try {
      await action();
      return true;
    } catch (error) {
      this.complain(error);
      return false;
    }
  }

  /** Changes reach the engine in the user's order, so two quick messages can't begin two sessions. */
  private inOrder(action: (signal: AbortSignal) => Promise<void>): Promise<boolean> {
    const { signal } = this.opened;
    return (this.queue = this.queue.then(() => !signal.aborted && this.attempt(() => action(signal))));
  }

  complain = (error: unknown) => this.update({ problem: (error as Error).message });
  dismiss = () => this.update({ problem: '' });
  close = () => this.opened.abort();

  loadCatalogues(): Promise<boolean> {
    const { client } = this.host;
    const asked = ++this.providerLoads;
    return this.attempt(() =>
      Promise.all([
        client
          .call('GET providers')
          .then(providers => asked === this.providerLoads && this.update({ providers })),
        this.loadTools(),
      ]),
    );
  }

  private whereabouts() {
    const { sessionId: session, settings } = this.state;
    const of = session ? { session } : { workspace: settings.workspace ?? this.host.directory };
    return { ...of, ...this.host.place() };
  }

  /** The commands include the workspace's templates. One that is gone must not take the pickers with it. */
  private async loadTools(): Promise<void> {
    const { client } = this.host;
    const asked = ++this.listings;
    const catalogue = await client
      .call('GET tools', this.whereabouts())
      .catch(() => client.call('GET tools'));
    if (asked === this.listings) this.update({ catalogue });
  }

  /** Find out where the next message would be worked on. If that fails, so will the message, and say why. */
  async locate(): Promise<void> {
    const asked = ++this.locations;
    this.loadTools().catch(() => {});
    const workplace = await this.host.client.call('GET workplace', this.whereabouts()).catch(() => undefined);
    if (asked === this.locations) this.update({ workplace });
  }

  /** The user has begun to type. If this fails, so will the message, and say why. */
  prepare(): void {
    const { sessionId, workplace, settings } = this.state;
    const given = { workspace: workplace?.path || undefined, model: settings.model };
    if (!sessionId) this.host.client.call('POST prepare', given).catch(() => {});
  }

  async setUp(setup: api.ProviderSetup): Promise<void> {
    this.update({ providers: await this.host.client.call('POST providers', { body: setup }), problem: '' });
    this.providerLoads++;
    if (this.state.settings.model) await this.choose({ model: null });
  }

  /** Show a session, or with null a new conversation. A run in the old one goes on in the engine. */
  open(sessionId: string | null, openedAt?: string): Promise<boolean> {
    this.close();
    this.opened = new AbortController();
    this.queue = Promise.resolve(true);
    this.update({ ...BLANK, sessionId: sessionId ?? undefined, openedAt, loading: !!sessionId });
    this.host.remember(sessionId);
    void this.loadCatalogues();
    void this.locate();
    return this.inOrder(signal =>
      this.read(signal).finally(() => signal.aborted || this.update({ loading: false })),
    );
  }

  /** Catch up with what a command, a magic or another tab did to the session. */
  async refresh(): Promise<void> {
    const { providers, catalogue, loading } = this.state;
    if (!providers?.model || !catalogue) void this.loadCatalogues();
    void this.locate();
    // Nobody asked for this, so nobody is told if it fails: the next action says what is wrong.
    if (!loading) await this.read(this.opened.signal).catch(() => {});
  }

  /** A brief reading has no messages, which may be megabytes. It is enough unless a turn is new. */
  private async read(signal: AbortSignal, brief = this.state.turns.length > 0): Promise<void> {
    const { sessionId: id, turns, settings } = this.state;
    if (!id) return;
    const view = await this.host.client.call('GET sessions/{id}', { id, brief }).catch(error => {
      if (!isGone(error)) throw error;
    });
    if (signal.aborted) return;
    if (!view) return void this.open(null);
    // What the user did while the answer was on its way is newer than the answer.
    if (settings === this.state.settings)
      this.update({ settings: settingsOf(view), contextWindow: view.context_window });
    if (turns !== this.state.turns || runningTurn(this.state)) return;
    const stored = storedTurns(view);
    const shown = new Map(turns.map(({ id, status }) => [id, status]));
    if (brief && stored.some(({ id, status }) => shown.get(id) !== status)) return this.read(signal, false);
    this.update({ turns: withFiles(merge(turns, stored), view.files) });
    if (view.run_id) void this.follow(newTurn(view.run_id), signal);
  }

  private async follow(turn: Turn, signal: AbortSignal): Promise<void> {
    this.update({ turns: [...this.state.turns.filter(({ id }) => id !== turn.id), turn] });
    try {
      for await (const events of this.host.client.follow(turn.id, signal, offline =>
        this.update({ offline }),
      )) {
        this.updateTurn(turn.id, turn => events.reduce(apply, turn));
        for (const event of events) {
          if (event.type === 'steer') this.update({ queued: withoutOne(this.state.queued, event.message) });
          if (event.type !== 'agent_start') continue;
          if (!event.model || askedModel(event.model) === NO_MODEL) continue;
          this.update({ contextWindow: event.context_window });
          if (event.model !== modelOf(this.state)) void this.loadCatalogues();
        }
      }
    } catch (cause) {
      const error = isGone(cause) ? 'The server restarted during this turn.' : (cause as Error).message;
      this.updateTurn(turn.id, turn => ended(turn, { status: 'failed', error }));
    }
    if (signal.aborted) return;
    this.update({ offline: false, ...(!runningTurn(this.state) && { queued: [] }) });
    // `turn` has the message as it was typed: a command may have changed the session, and then asked the model.
    const plain = turn.message && !COMMAND.test(turn.message);
    await (plain && this.state.settings.title ? this.locate() : this.refresh());
  }

  private async begin(place: Place, signal: AbortSignal): Promise<string> {
    const { client, directory } = this.host;
    const { id } = await client.call('POST sessions', { body: { ...place, workspace: directory } });
    signal.throwIfAborted();
    const { settings } = this.state;
    if (Object.keys(settings).length) await client.call('PATCH sessions/{id}', { id, body: settings });
    signal.throwIfAborted();
    this.update({ sessionId: id });
    this.host.remember(id);
    return id;
  }

  /** Start a turn, or steer the one in progress. Says whether the engine took the message. */
  async send(prompt: api.Prompt, drafts: Draft[] = []): Promise<boolean> {
    const attachments = drafts.map(draft => draft.upload!.id);
    const { message, replaces } = prompt;
    const place = prompt.notebook ? { notebook: prompt.notebook } : this.host.place();
    const unqueue = () => this.update({ queued: withoutOne(this.state.queued, message) });
    this.update({ problem: '', queued: replaces ? [] : [...this.state.queued, message] });
    const sent = await this.inOrder(async signal => {
      const id = this.state.sessionId ?? (await this.begin(place, signal));
      const body = { ...prompt, ...place, attachments };
      const { run_id } = await this.host.client.call('POST sessions/{id}/runs', { id, body });
      const { turns } = this.state;
      if (signal.aborted || turns.some(turn => turn.id === run_id)) return;
      const fork = turns.findIndex(turn => turn.id === replaces);
      if (fork >= 0) this.update({ turns: turns.slice(0, fork) });
      unqueue();
      const images = turns[fork]?.images ?? drafts.flatMap(draft => draft.preview ?? []);
      void this.follow({ ...newTurn(run_id, message), images }, signal);
      if (COMMAND.test(message)) void this.read(signal).catch(() => {});
    });
    if (!sent) unqueue();
    return sent;
  }

  async stop(): Promise<void> {
    const { whyStopWaits } = this.host;
    const hint = setTimeout(() => whyStopWaits && this.update({ problem: whyStopWaits }), 1000);
    await this.inOrder(async () => {
      const running = this.state.turns.filter(turn => turn.status === 'running');
      await Promise.all(running.map(({ id }) => this.host.client.call('POST runs/{id}/cancel', { id })));
    });
    clearTimeout(hint);
    if (this.state.problem === whyStopWaits) this.dismiss();
  }

  /** Set the title or a picker. It shows at once, and goes back if the engine refuses. Says whether it held. */
  async choose(change: api.SessionChange): Promise<boolean> {
    const { settings } = this.state;
    const { signal } = this.opened;
    this.update({ settings: { ...settings, ...change } });
    const saved = await this.inOrder(async () => {
      const id = this.state.sessionId;
      if (id) await this.host.client.call('PATCH sessions/{id}', { id, body: change });
    });
    // A refresh may have read the session just before the change got there.
    if (!signal.aborted) this.update({ settings: saved ? { ...this.state.settings, ...change } : settings });
    if ('workspace' in change) await this.locate();
    return saved;
  }
}
