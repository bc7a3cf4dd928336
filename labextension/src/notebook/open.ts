import type { ICellModel } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { Contents } from '@jupyterlab/services';
import { apply, type Batch, hasIds, read } from './cells';

/** Far more than the model is shown, so that no secret is cut in two within that part. */
const TOLD_CHARACTERS = 20_000;
/** A change follows its read at once. If this tab slept in between, the server has gone on without it. */
const FRESH_MILLISECONDS = 50_000;

export interface Question {
  whole?: string[];
  batch?: Batch;
}

/** A notebook that this tab has open. All that touches it or its file takes turns. */
export class OpenNotebook {
  /** Every panel that shows it. */
  readonly panels = new Set<NotebookPanel>();
  readonly context: NotebookPanel['context'];
  private touched = false;
  private applying = false;
  private readAt = 0;
  private saving?: Promise<void>;
  private queue: Promise<unknown> = Promise.resolve();

  constructor(
    public panel: NotebookPanel,
    private readonly contents: Contents.IManager,
    onChange: () => void,
    private readonly onReload: () => void,
  ) {
    const { model } = (this.context = panel.context);
    const touch = () => {
      this.touched ||= !this.applying;
      onChange();
    };
    const watch = (cell: ICellModel) => cell.contentChanged.connect(touch);
    [...model.cells].forEach(watch);
    model.cells.changed.connect((_, change) => {
      change.newValues.forEach(watch);
      touch();
    });
    model.stateChanged.connect((_, { name }) => {
      if (name === 'dirty' && !model.dirty) this.touched = false;
      onChange();
    });
    this.context.pathChanged.connect(onChange);
    let saved = () => {};
    this.context.saveState.connect((_, state) => {
      saved();
      // A save that the user cancels in a dialog never reports its end.
      const wait = (resolve: () => void) => setTimeout((saved = resolve), 20_000);
      this.saving = state === 'started' ? new Promise<void>(wait) : undefined;
    });
  }

  /** Whether reloading the file would lose something of the user's. */
  private get unsaved(): boolean {
    return this.touched && this.context.model.dirty && !this.context.model.collaborative;
  }

  get state() {
    const notebook = this.panel.content;
    const cell = notebook.activeCell;
    const source = cell?.model.sharedModel.getSource() ?? '';
    const range = cell?.editor?.getSelection();
    const [from, to] = range ? [range.start, range.end].map(end => cell!.editor!.getOffsetAt(end)) : [0, 0];
    const selected = notebook.widgets.filter(other => notebook.isSelected(other));
    const focus = cell?.model && {
      cell: { key: cell.model.id, type: cell.model.type, source: source.slice(0, TOLD_CHARACTERS) },
      has_ids: hasIds(notebook),
      selected: selected.slice(0, 100).map(other => other.model.id),
      text: source.substring(from, to).slice(0, TOLD_CHARACTERS),
      unsaved: this.unsaved,
    };
    return { path: this.context.localPath, unsaved: this.unsaved, focus: focus ?? null };
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result.catch(() => {});
    return result;
  }

  /** Reloads a file that was written elsewhere. False if that would lose the user's edits. */
  private async current(): Promise<boolean> {
    const { context } = this;
    if (context.model.collaborative) return true;
    await this.saving;
    const known = context.contentsModel!;
    const look = (hash: boolean) =>
      this.contents.get(context.path, { content: false, hash }).catch(() => known);
    if ((await look(false)).last_modified === known.last_modified) return true;
    const { hash } = await look(true);
    await this.saving;
    if (context.isDisposed || (hash && hash === context.contentsModel!.hash)) return true;
    if (this.unsaved) return false;
    // What the user typed while the file was on its way would be replaced unseen.
    const panels = [...this.panels];
    for (const { node } of panels) node.inert = true;
    const focused = panels.find(({ node }) => node.contains(document.activeElement));
    const place = this.panel.content.activeCellIndex;
    await context.revert().finally(() => panels.forEach(({ node }) => (node.inert = false)));
    this.touched = false;
    this.panel.content.activeCellIndex = place;
    focused?.activate();
    this.onReload();
    return true;
  }

  catchUp(): Promise<boolean> {
    return this.inTurn(() => this.current());
  }

  answer({ whole = [], batch }: Question): Promise<object> {
    return this.inTurn(async () => {
      const current = Boolean(batch) || (await this.current());
      if (this.context.isDisposed) return { stale: true };
      if (batch) return this.change(batch);
      this.readAt = Date.now();
      const obstacle =
        this.context.contentsModel?.writable === false || this.context.model.readOnly
          ? 'It is read-only'
          : current
            ? ''
            : 'Its tab has unsaved edits, and its file has changed too. Ask the user to save or reload it';
      return { notebook: { ...read(this.panel.content, whole), obstacle } };
    });
  }

  private async save(): Promise<void> {
    const { context } = this;
    await this.saving;
    if (!context.model.collaborative) return context.save();
    // That server also saves by itself, which `context.save` would take for a conflict. This only hurries it.
    const content = context.model.toJSON();
    const options = { type: 'notebook', format: 'json', content, contentProviderId: 'rtc' } as const;
    await this.contents.save(context.path, options).catch(() => {});
  }

  private async change(batch: Batch): Promise<object> {
    this.applying = true;
    try {
      if (Date.now() - this.readAt > FRESH_MILLISECONDS || !apply(this.panel.content, batch)) {
        return { stale: true };
      }
    } finally {
      this.applying = false;
    }
    try {
      if (batch.save) await this.save();
    } catch (error) {
      if (!this.context.isDisposed) return { error: `The change is in its tab, but wasn't saved: ${error}` };
    }
    // Closed in mid-save: the server looks in the file for whether the change is there.
    return { stale: this.context.isDisposed };
  }
}
