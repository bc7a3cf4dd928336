import { URLExt } from '@jupyterlab/coreutils';
import type { ServerConnection } from '@jupyterlab/services';
import { UUID } from '@lumino/coreutils';
import { toJson } from '../chat/client';
import type { Question } from './open';

const REMEMBERED = 50;
/** An event on the document: the server says that an outside agent waits for the user. */
export const REQUESTS_WAIT = 'agent-ext:requests-wait';

interface Listener {
  state(): object;
  answer(path: string, question: Question): Promise<object>;
  news(path: string, news: 'saved' | 'reviews' | 'requests'): void;
}

/** This tab's standing connection to the server. Its other end, agent_ext/server/tabs.py, has the protocol. */
export class TabSocket {
  private readonly id = UUID.uuid4();
  private readonly changes = new Map<string, Promise<object>>();
  private socket?: WebSocket;
  private failures = 0;
  private told = '';
  private timer?: number;

  constructor(
    private readonly settings: ServerConnection.ISettings,
    private readonly listener: Listener,
  ) {}

  private connect(): void {
    const { wsUrl, token, appendToken, WebSocket } = this.settings;
    const query = appendToken && token ? `?token=${encodeURIComponent(token)}` : '';
    const socket = (this.socket = new WebSocket(URLExt.join(wsUrl, 'agent/tabs', this.id) + query));
    socket.onopen = () => {
      this.failures = 0;
      this.told = '';
      this.announce();
    };
    socket.onmessage = ({ data }) => void this.hear(socket, JSON.parse(data));
    // The server waits ten seconds for a tab to return, so the first tries come quickly.
    socket.onclose = () =>
      setTimeout(() => this.connect(), ++this.failures < 30 ? this.failures * 100 : 15_000);
  }

  private async hear(
    socket: WebSocket,
    { id, path, news, ...question }: Record<string, never>,
  ): Promise<void> {
    if (news) return this.listener.news(path, news);
    const answer =
      this.changes.get(id) ?? this.listener.answer(path, question).catch(error => ({ error: String(error) }));
    if (question.batch) this.changes.set(id, answer);
    if (this.changes.size > REMEMBERED) this.changes.delete(this.changes.keys().next().value!);
    const text = toJson(await answer);
    this.announce();
    if (socket.readyState === socket.OPEN) socket.send(`${id}\n${text}`);
  }

  /** Tell the server what is open, if that has changed. The first call connects. */
  announce(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (!this.socket) return this.connect();
    if (this.socket.readyState !== this.socket.OPEN) return;
    const state = toJson(this.listener.state());
    if (state !== this.told) this.socket.send(`state\n${(this.told = state)}`);
  }

  announceSoon(): void {
    this.timer ??= window.setTimeout(() => this.announce(), 100);
  }
}
