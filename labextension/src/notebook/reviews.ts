import { showErrorMessage } from '@jupyterlab/apputils';
import type { Cell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { type PanelLayout, Widget } from '@lumino/widgets';
import type { Review, Verdict } from '../chat/api';
import type { Client } from '../chat/client';
import { button } from '../dom';
import { diffView } from './diff';
import type { OpenNotebook } from './open';

type Decision = Verdict['decision'];

const TITLES = { added: 'Added', replaced: 'Changed', deleted: 'A cell was deleted here', moved: 'Moved' };

/** One change. Its diff is against the cell as it stands, so it shows all that Revert would take away. */
class Card extends Widget {
  private shown?: string;

  constructor(
    readonly review: Review,
    readonly cell: Cell,
    private readonly decide: (decision: Decision) => void,
  ) {
    super();
    this.addClass('agent-review');
    cell.model.contentChanged.connect(() => this.update(), this);
    this.onUpdateRequest();
  }

  protected onUpdateRequest(): void {
    const { kind, before, model } = this.review;
    const now =
      kind === 'deleted' ? '' : kind === 'moved' ? before : this.cell.model?.sharedModel.getSource();
    if (now === this.shown || now === undefined) return;
    this.shown = now;
    const buttons = [
      button('Keep', () => this.decide('keep'), true),
      button('Revert', () => this.decide('revert')),
    ];
    const typed = kind === 'added' && now !== before ? ', and edited since' : '';
    this.node.replaceChildren(diffView(before, now, buttons, `${TITLES[kind]} by ${model}${typed}`));
  }

  attach(): void {
    if (this.isDisposed || this.cell.isDisposed) return;
    const layout = this.cell.layout as PanelLayout;
    const input = layout.widgets.findIndex(child => child.hasClass('jp-Cell-inputWrapper'));
    const end = this.review.index < 0 ? input : layout.widgets.length;
    layout.insertWidget(this.review.kind === 'deleted' ? end : input + 1, this);
  }
}

/** The Keep and Revert cards of one notebook. The server has the list, so it outlasts this page. */
export class Reviews {
  private cards: Card[] = [];
  private reviews: Review[] = [];
  private latest = 0;
  private timer?: number;

  constructor(
    private readonly notebook: OpenNotebook,
    private readonly client: Client,
  ) {
    // A cell that is moved or reloaded is made anew.
    notebook.context.model.cells.changed.connect(() => {
      clearTimeout(this.timer);
      if (this.reviews.length) this.timer = window.setTimeout(() => void this.refresh(), 100);
    });
  }

  async refresh(): Promise<void> {
    const { context } = this.notebook;
    const turn = ++this.latest;
    if (context.isDisposed) return;
    const answer = await this.client.call('GET reviews', { notebook: context.localPath }).catch(() => null);
    if (!answer || turn !== this.latest) return;
    this.reviews = answer.reviews;
    const old = new Set(this.cards);
    this.cards = [...this.notebook.panels].flatMap(panel =>
      this.reviews.flatMap(review => this.card(panel, review, old) ?? []),
    );
    for (const card of old) card.dispose();
  }

  /** One that is already right stays, so that no button goes away under the pointer. */
  private card(panel: NotebookPanel, review: Review, old: Set<Card>): Card | undefined {
    const cells = panel.content.widgets;
    const cell = cells.find(cell => cell.model.id === review.key) ?? cells[Math.max(review.index, 0)];
    const same = (card: Card) =>
      (['id', 'kind', 'before', 'key', 'model'] as const).every(name => card.review[name] === review[name]);
    const kept = [...old].find(card => !card.isDisposed && card.cell === cell && same(card));
    if (kept) old.delete(kept);
    if (kept || !cell) return kept;
    const card = new Card(review, cell, decision => void this.send(decision, [review]));
    void cell.ready.then(() => card.attach());
    return card;
  }

  /** Every change, or those shown in one cell. */
  waiting(cell?: Cell | null): Review[] {
    return cell === undefined
      ? this.reviews
      : this.cards.filter(card => card.cell === cell).map(card => card.review);
  }

  async send(decision: Decision, reviews: Review[]): Promise<void> {
    const body = { notebook: this.notebook.context.localPath, decision, cells: reviews.map(({ id }) => id) };
    this.notebook.panel.activate();
    await this.client
      .call('POST reviews', { body })
      .catch(error => showErrorMessage(`Couldn't ${decision} that`, error));
  }
}
