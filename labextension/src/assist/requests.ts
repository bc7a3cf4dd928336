import type { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { IRenderMime } from '@jupyterlab/rendermime';
import { Signal } from '@lumino/signaling';
import { Widget } from '@lumino/widgets';
import type { Answer, RequestEvent, Waiting } from '../chat/api';
import { asking } from '../chat/asking';
import type { Client } from '../chat/client';
import { REQUESTS_WAIT } from '../notebook/socket';
import { button, card, element, field, row } from '../dom';

export const REQUEST = 'application/vnd.agent-ext.request+json';
const POLL = 2000;
/** The server knows of a request a moment before its cell shows it. */
const CELLS_HEAD_START = 1000;

/** What busy cells wait on, as the server tells it. An output only names a request, as anyone can write one. */
export class Requests {
  waiting: Waiting[] = [];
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
        this.waiting = (await this.client.call('GET requests')).requests;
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
    const { approval, title, hint, choices, inWords } = asking(request);
    const problem = element('p', { className: 'agent-assist-problem', role: 'alert' });
    const answer = async (body: Answer) => {
      node.closest<HTMLElement>('.jp-Cell')?.focus({ preventScroll: true });
      node.disabled = true;
      await this.client.call('POST requests/{id}', { id: request.id, body }).catch(error => {
        problem.textContent = error.message;
        node.disabled = false;
      });
      await this.refresh();
    };
    const submit = () => input.value.trim() && answer(inWords(input.value));
    const input = field(hint, submit);
    const buttons = choices.map(choice =>
      button(choice.label, () => answer(choice.answer(input.value)), choice.primary),
    );
    if (approval) buttons.forEach((button, index) => (button.value = request.options[index]));
    const node = card(
      title,
      element('p', { role: 'status' }, request.text),
      request.preview && this.preview(request),
      row(...buttons, input, approval ? '' : button('Answer', submit, true)),
      problem,
    );
    node.dataset.agentRequest = request.id;
    node.dataset.dangerous = String(request.dangerous);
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
    } else if (!cardsIn(this.node.closest('.jp-NotebookPanel') ?? this.node).has(request.id)) {
      this.node.replaceChildren(this.requests.card(request));
    }
  }
}

function cardsIn(...nodes: Element[]): Map<string | undefined, HTMLElement> {
  const cards = nodes.flatMap(node => [...node.querySelectorAll<HTMLElement>('[data-agent-request]')]);
  return new Map(cards.map(card => [card.dataset.agentRequest, card]));
}

/** A card stays until its request ends, as the user may be typing in it or about to click it. */
function removeEnded(banner: HTMLElement, { waiting }: Requests): void {
  for (const [id, card] of cardsIn(banner))
    if (!waiting.some(({ request }) => request.id === id)) card.remove();
}

/** Shows over the notebook what no cell shows: after a reload, a cleared output, or from another tab. */
export function showStrayRequests(panel: NotebookPanel, requests: Requests): void {
  const banner = new Widget();
  banner.addClass('agent-assist-banner');
  function showIfStray(id: string): void {
    const waiting = requests.waiting.find(({ request }) => request.id === id);
    if (panel.isDisposed || !waiting || waiting.kernel_id !== panel.sessionContext.session?.kernel?.id)
      return;
    const shown = cardsIn(banner.node, ...panel.content.widgets.map(cell => cell.node));
    if (!shown.has(id)) banner.node.append(requests.card(waiting.request));
  }
  requests.changed.connect(() => {
    removeEnded(banner.node, requests);
    for (const { request } of requests.waiting) setTimeout(showIfStray, CELLS_HEAD_START, request.id);
  }, banner);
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
    removeEnded(banner, requests);
    for (const { client, request } of requests.waiting) {
      if (!client || cardsIn(banner).has(request.id)) continue;
      const text = `${client.replace(/^mcp:/, '')} (over MCP) calls ${request.name}. ${request.text}`;
      if (!banner.isConnected) document.body.append(banner);
      banner.append(requests.card({ ...request, text }));
    }
  });
  document.addEventListener(REQUESTS_WAIT, () => void requests.refresh());
}

/** A key approves only what is on screen: otherwise its first press scrolls there. */
export function answerByKey(panel: NotebookPanel, allow: boolean): void {
  const [card] = cardsIn(panel.node).values();
  const choice = card?.querySelector<HTMLElement>(allow ? 'button[value]' : '[value=deny]');
  if (!choice) return card?.querySelector('input')?.focus();
  const { x, y, width, height } = choice.getBoundingClientRect();
  const onScreen = document.elementsFromPoint(x + width / 2, y + height / 2).includes(choice);
  if (!allow || onScreen) choice.click();
  else choice.scrollIntoView({ block: 'center' });
}
