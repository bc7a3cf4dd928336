import type { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { IRenderMime } from '@jupyterlab/rendermime';
import { Signal } from '@lumino/signaling';
import { Widget } from '@lumino/widgets';
import type { Answer, Decision, RequestEvent } from '../chat/api';
import type { Client } from '../chat/client';
import { DECISIONS } from '../chat/decisions';
import { REQUESTS_WAIT } from '../notebook/socket';
import { button, card, element, field, row } from './dom';

export const REQUEST = 'application/vnd.agent-ext.request+json';
const POLL = 2000;

/** What busy cells wait on, as the server tells it. An output only names a request, as anyone can write one. */
export class Requests {
  waiting: { kernel_id: string; request: RequestEvent; client?: string }[] = [];
  readonly changed = new Signal<this, void>(this);
  private timer?: number;
  private queue = Promise.resolve();

  constructor(
    private readonly client: Client,
    private readonly languages: IEditorLanguageRegistry,
  ) {}

  /** It goes on asking while something waits, or while it could not find out. */
  refresh(again = false): Promise<void> {
    return (this.queue = this.queue.then(async () => {
      clearTimeout(this.timer);
      try {
        this.waiting = (
          await this.client.call<{ requests: Requests['waiting'] }>('GET', 'requests')
        ).requests;
        this.changed.emit();
        again = false;
      } catch {
        // Lab itself says when the server is out of reach.
      }
      if (again || this.waiting.length) this.timer = setTimeout(() => this.refresh(again), POLL);
    }));
  }

  /** It never takes the focus: a key meant for a cell must not answer it. */
  card(request: RequestEvent): HTMLElement {
    const approval = request.kind === 'approval';
    const problem = element('p', { className: 'agent-assist-problem', role: 'alert' });
    const answer = async (answer: Answer) => {
      node.closest<HTMLElement>('.jp-Cell')?.focus({ preventScroll: true });
      node.disabled = true;
      await this.client.answer(request.id, answer).catch(error => {
        problem.textContent = error.message;
        node.disabled = false;
      });
      await this.refresh();
    };
    const submit = () =>
      input.value.trim() && answer({ decision: approval ? 'deny' : 'once', text: input.value });
    const input = field(approval ? 'Or say what to do instead' : 'Your answer', submit);
    const buttons = request.options.map((option, index) => {
      if (!approval) return button(option, () => answer({ decision: 'once', text: option }));
      const decide = () =>
        answer({ decision: option as Decision, text: option === 'deny' ? input.value : '' });
      return Object.assign(button(DECISIONS[option as Decision], decide, !index), { value: option });
    });
    const node = card(
      approval ? 'Approval' : 'Question',
      element('p', { role: 'status' }, request.text),
      request.preview && this.preview(request),
      row(...buttons, input, approval ? '' : button('Answer', submit, true)),
      problem,
    );
    node.dataset.agentRequest = request.id;
    return node;
  }

  private preview({ preview, language }: RequestEvent): HTMLElement {
    if (language === 'diff') {
      const line = (text: string) =>
        element(text[0] === '+' ? 'ins' : text[0] === '-' ? 'del' : 'span', {}, text);
      const lines = element('pre', {});
      for (const text of preview.split(/(?<=\n)/)) lines.append(line(text));
      return lines;
    }
    const [plain, coloured] = [element('pre', {}, preview), element('pre', {})];
    void this.languages
      .highlight(preview, this.languages.findBest(language), coloured)
      .then(() => coloured.textContent === preview && plain.replaceWith(coloured));
    return plain;
  }
}

export class RequestRenderer extends Widget implements IRenderMime.IRenderer {
  private requestId: unknown;

  constructor(private readonly requests: Requests) {
    super();
    requests.changed.connect(this.draw, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.requestId = (model.data[REQUEST] as { id?: unknown } | null)?.id;
    await this.requests.refresh(true);
  }

  private draw(): void {
    const request = this.requests.waiting.find(({ request }) => request.id === this.requestId)?.request;
    if (!request) {
      const text = 'The agent is no longer waiting for an answer here.';
      this.node.replaceChildren(element('p', { className: 'agent-assist-note' }, text));
    } else if (!cardsIn(this.node).has(request.id)) {
      this.node.replaceChildren(this.requests.card(request));
    }
  }
}

function cardsIn(...nodes: HTMLElement[]): Map<string | undefined, HTMLElement> {
  const cards = nodes.flatMap(node => [...node.querySelectorAll<HTMLElement>('[data-agent-request]')]);
  return new Map(cards.map(card => [card.dataset.agentRequest, card]));
}

/** Shows over the notebook what no cell shows: after a reload, a cleared output, or from another tab. */
export function showStrayRequests(panel: NotebookPanel, requests: Requests): void {
  const banner = new Widget();
  banner.addClass('agent-assist-banner');
  const draw = () => {
    const inCells = cardsIn(...panel.content.widgets.map(cell => cell.node));
    const shown = cardsIn(banner.node);
    const kernel = panel.sessionContext.session?.kernel?.id;
    for (const { kernel_id, request } of requests.waiting) {
      if (kernel_id !== kernel || inCells.has(request.id) || shown.delete(request.id)) continue;
      banner.node.append(requests.card(request));
    }
    shown.forEach(card => card.remove());
  };
  // The cells' own cards hear the same signal, and must draw first.
  requests.changed.connect(() => queueMicrotask(draw), banner);
  panel.node.append(banner.node);
  panel.disposed.connect(() => banner.dispose());
  panel.sessionContext.kernelChanged.connect(
    (_, { newValue }) => newValue && void requests.refresh(),
    banner,
  );
  panel.sessionContext.iopubMessage.connect((_, { content }) => {
    if ((content as { data?: Record<string, unknown> }).data?.[REQUEST]) void requests.refresh(true);
  }, banner);
}

/** What outside agents wait on floats over everything, as neither a notebook nor the panel need be in view. */
export function showOutsideRequests(requests: Requests): void {
  const banner = element('div', { className: 'agent-assist-banner agent-assist-outside jp-ThemedContainer' });
  requests.changed.connect(() => {
    const shown = cardsIn(banner);
    for (const { client, request } of requests.waiting) {
      if (!client || shown.delete(request.id)) continue;
      const text = `${client.replace(/^mcp:/, '')} (over MCP) calls ${request.name}. ${request.text}`;
      document.body.append(...(banner.isConnected ? [] : [banner]));
      banner.append(requests.card({ ...request, text }));
    }
    shown.forEach(card => card.remove());
  });
  document.addEventListener(REQUESTS_WAIT, () => void requests.refresh());
}

/** A key approves only what is on screen: otherwise its first press scrolls there. */
export function answerByKey(panel: NotebookPanel, allow: boolean): void {
  const [card] = cardsIn(panel.node).values();
  const choice = card?.querySelector<HTMLElement>(allow ? '.agent-assist-primary[value]' : '[value=deny]');
  if (!choice) return card?.querySelector('input')?.focus();
  const { x, y, width, height } = choice.getBoundingClientRect();
  const onScreen = document.elementsFromPoint(x + width / 2, y + height / 2).includes(choice);
  if (!allow || onScreen) choice.click();
  else choice.scrollIntoView({ block: 'center' });
}
