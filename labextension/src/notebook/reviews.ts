import { showErrorMessage } from '@jupyterlab/apputils';
import type { Cell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { type PanelLayout, Widget } from '@lumino/widgets';
import type { Transport } from '../chat/client';
import { diffView } from './diff';
import type { OpenNotebook } from './open';

export type Decision = 'keep' | 'revert';

interface Review {
  id: string;
  kind: 'added' | 'replaced' | 'deleted' | 'moved';
  before: string;
  model: string;
  key: string;
  index: number;
}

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
      { label: 'Keep', primary: true, onClick: () => this.decide('keep') },
      { label: 'Revert', onClick: () => this.decide('revert') },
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
    private readonly server: Transport,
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
    const path = `reviews?notebook=${encodeURIComponent(context.localPath)}`;
    const answer = context.isDisposed ? null : await this.server.call('GET', path).catch(() => null);
    if (!answer || turn !== this.latest) return;
    this.reviews = (answer as { reviews: Review[] }).reviews;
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
    const same = (['id', 'kind', 'before', 'key', 'model'] as const).map(
      name => (card: Card) => card.review[name] === review[name],
    );
    const kept = [...old].find(
      card => !card.isDisposed && card.cell === cell && same.every(test => test(card)),
    );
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
    await this.server
      .call('POST', 'reviews', body)
      .catch(error => showErrorMessage(`Couldn't ${decision} that`, error));
  }
}
