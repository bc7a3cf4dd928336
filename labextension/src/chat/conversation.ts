import type * as api from './api';
import { Refusal } from './client';
import type { Host } from './host';
import { apply, ended, merge, newTurn, storedTurns, type Turn } from './transcript';

export interface State {
  providers?: api.Providers;
  catalogue?: api.Catalogue;
  /** Absent until the first message, so that opening the chat leaves no empty session behind. */
  sessionId?: string;
  /** The session's title and pickers, or what was picked for the session to come. */
  settings: api.SessionChange;
  contextWindow?: number | null;
  turns: Turn[];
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
  queued: [],
  loading: false,
  offline: false,
  problem: '',
} satisfies State;

export const runningTurn = (state: State) => state.turns.findLast(turn => turn.status === 'running');
export const modelOf = (state: State) => state.settings.model ?? state.providers?.model ?? '';
const settingsOf = ({ title, model, scope, tools }: api.Session) => ({ title, model, scope, tools });
const isGone = (error: unknown) => error instanceof Refusal && error.status === 404;

function withoutOne(messages: string[], message: string): string[] {
  const index = messages.indexOf(message);
  return index < 0 ? messages : messages.toSpliced(index, 1);
}

/** The open conversation, and all that the user can do to it. */
export class Conversation {
  state: State = BLANK;
  /** The view sets these two. `focus` returns the user to the message box. */
  onChange = () => {};
  focus = () => {};
  private opened = new AbortController();
  private queue = Promise.resolve(true);
  /** A list of providers that was asked for before a set-up is stale. */
  private setUps = 0;

  constructor(readonly host: Host) {}

  private update(change: Partial<State>): void {
    this.state = { ...this.state, ...change };
    this.onChange();
  }

  private updateTurn(id: string, change: (turn: Turn) => Turn): void {
    this.update({ turns: this.state.turns.map(turn => (turn.id === id ? change(turn) : turn)) });
  }

  /** Run an action, and show its failure. Says whether it worked. */
  async attempt(action: () => unknown): Promise<boolean> {
    try {
      await action();
      return true;
    } catch (error) {
      this.update({ problem: (error as Error).message });
      return false;
    }
  }

  /** Changes reach the engine in the user's order, so two quick messages can't begin two sessions. */
  private inOrder(action: (signal: AbortSignal) => Promise<void>): Promise<boolean> {
    const { signal } = this.opened;
    return (this.queue = this.queue.then(() => !signal.aborted && this.attempt(() => action(signal))));
  }

  dismiss = () => this.update({ problem: '' });
  close = () => this.opened.abort();

  loadCatalogues(): Promise<boolean> {
    const { client } = this.host;
    const { setUps } = this;
    return this.attempt(() =>
      Promise.all([
        client.providers().then(providers => setUps === this.setUps && this.update({ providers })),
        client.catalogue().then(catalogue => this.update({ catalogue })),
      ]),
    );
  }

  async setUp(setup: api.ProviderSetup): Promise<void> {
    this.update({ providers: await this.host.client.setUp(setup), problem: '' });
    this.setUps++;
    if (this.state.settings.model) await this.choose({ model: null });
  }

  /** Show a session, or with null a new conversation. A run in the old one goes on in the engine. */
  open(sessionId: string | null): Promise<boolean> {
    this.close();
    this.opened = new AbortController();
    this.queue = Promise.resolve(true);
    this.update({ ...BLANK, sessionId: sessionId ?? undefined, loading: !!sessionId });
    this.host.remember(sessionId);
    void this.loadCatalogues();
    return this.inOrder(signal =>
      this.read(signal).finally(() => signal.aborted || this.update({ loading: false })),
    );
  }

  /** Catch up with what a command, a magic or another tab did to the session. */
  async refresh(): Promise<void> {
    const { providers, catalogue } = this.state;
    if (!providers?.model || !catalogue) void this.loadCatalogues();
    // Nobody asked for this, so nobody is told if it fails: the next action says what is wrong.
    await this.read(this.opened.signal).catch(() => {});
  }

  private async read(signal: AbortSignal): Promise<void> {
    const { sessionId, turns, settings } = this.state;
    if (!sessionId) return;
    const view = await this.host.client.session(sessionId).catch(error => {
      if (!isGone(error)) throw error;
    });
    if (signal.aborted) return;
    if (!view) return void this.open(null);
    // What the user did while the answer was on its way is newer than the answer.
    if (settings === this.state.settings)
      this.update({ settings: settingsOf(view), contextWindow: view.context_window });
    if (turns !== this.state.turns || runningTurn(this.state)) return;
    this.update({ turns: merge(turns, storedTurns(view)) });
    if (view.run_id) void this.follow(newTurn(view.run_id), signal);
  }

  private async follow(turn: Turn, signal: AbortSignal): Promise<void> {
    this.update({ turns: [...this.state.turns.filter(({ id }) => id !== turn.id), turn] });
    let command = false;
    try {
      for await (const events of this.host.client.follow(turn.id, signal, offline =>
        this.update({ offline }),
      )) {
        this.updateTurn(turn.id, turn => events.reduce(apply, turn));
        for (const event of events) {
          if (event.type === 'steer') this.update({ queued: withoutOne(this.state.queued, event.message) });
          if (event.type !== 'agent_start') continue;
          command = !event.model;
          if (command) continue;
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
    if (command || !this.state.settings.title) await this.refresh();
  }

  private async begin(place: api.Place, signal: AbortSignal): Promise<string> {
    const { client } = this.host;
    const { id } = await client.create(place);
    signal.throwIfAborted();
    if (Object.keys(this.state.settings).length) await client.change(id, this.state.settings);
    signal.throwIfAborted();
    this.update({ sessionId: id });
    this.host.remember(id);
    return id;
  }

  /** Start a turn, or steer the one in progress. Says whether the engine took the message. */
  async send(prompt: api.Prompt): Promise<boolean> {
    const { message, replaces } = prompt;
    const place = prompt.notebook ? { notebook: prompt.notebook } : this.host.place();
    const unqueue = () => this.update({ queued: withoutOne(this.state.queued, message) });
    this.update({ problem: '', queued: replaces ? [] : [...this.state.queued, message] });
    const sent = await this.inOrder(async signal => {
      const sessionId = this.state.sessionId ?? (await this.begin(place, signal));
      const { run_id } = await this.host.client.start(sessionId, { ...prompt, ...place });
      const { turns } = this.state;
      if (signal.aborted || turns.some(turn => turn.id === run_id)) return;
      const fork = turns.findIndex(turn => turn.id === replaces);
      if (fork >= 0) this.update({ turns: turns.slice(0, fork) });
      unqueue();
      void this.follow(newTurn(run_id, message), signal);
    });
    if (!sent) unqueue();
    return sent;
  }

  async stop(): Promise<void> {
    const { whyStopWaits } = this.host;
    const hint = setTimeout(() => whyStopWaits && this.update({ problem: whyStopWaits }), 1000);
    await this.inOrder(async () => {
      const running = this.state.turns.filter(turn => turn.status === 'running');
      await Promise.all(running.map(turn => this.host.client.cancel(turn.id)));
    });
    clearTimeout(hint);
    if (this.state.problem === whyStopWaits) this.dismiss();
  }

  /** Set the title or a picker. It shows at once, and goes back if the engine refuses. */
  async choose(change: api.SessionChange): Promise<void> {
    const { settings } = this.state;
    const { signal } = this.opened;
    this.update({ settings: { ...settings, ...change } });
    const saved = await this.inOrder(async () => {
      if (this.state.sessionId) await this.host.client.change(this.state.sessionId, change);
    });
    if (!saved && !signal.aborted) this.update({ settings });
  }
}
