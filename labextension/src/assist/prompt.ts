import type { JupyterFrontEnd } from '@jupyterlab/application';
import { type Cell, MarkdownCell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { type PanelLayout, Widget } from '@lumino/widgets';
import { onKeys } from '../chat/keys';
import { diffView } from '../notebook/diff';
import { button, card, element, field, row } from '../dom';
import { askOnce, surroundings } from './once';

const HINT = 'Say what to change in this cell';

type Rewrite = (source: string, instruction: string, signal: AbortSignal) => Promise<string>;

/** The box under a cell's input. The cell itself is untouched until the user accepts. */
class Prompt extends Widget {
  readonly input = field(HINT, () => (this.input.value.trim() ? this.send() : this.accept()));
  private readonly result = element('div', {});
  private readonly status = element('p', { role: 'status' });
  private asking = new AbortController();
  private proposal?: { before: string; after: string; instructions: string[] };

  constructor(
    private readonly cell: Cell,
    private readonly rewrite: Rewrite,
    private readonly leave: () => void,
  ) {
    super();
    this.addClass('agent-assist-prompt');
    const [send, close] = [button('Send', () => this.send()), button('Close', leave)];
    this.node.append(card('Inline prompt', row(this.input, send, close), this.status, this.result));
    this.node.onkeydown = onKeys({ Escape: leave });
    this.disposed.connect(() => this.asking.abort());
  }

  private get source(): string {
    return this.cell.model.sharedModel.getSource();
  }

  private say(text: string, kind: 'note' | 'problem' = 'note'): void {
    this.status.textContent = text;
    this.status.className = `agent-assist-${kind}`;
  }

  /** A further instruction refines the proposal, unless the cell has moved on from under it. */
  private send(): void {
    const { proposal, source, input } = this;
    if (!input.value.trim()) return;
    const instructions = [...(proposal?.instructions ?? []), input.value];
    if (proposal?.before === source) void this.propose(proposal.after, input.value, instructions);
    else this.startOver(instructions);
  }

  private startOver(instructions: string[]): void {
    void this.propose(this.source, instructions.join('\nThen: '), instructions);
  }

  private async propose(from: string, instruction: string, instructions: string[]): Promise<void> {
    const [before, typed] = [this.source, this.input.value];
    this.asking.abort();
    const { signal } = (this.asking = new AbortController());
    this.input.focus();
    this.result.inert = true;
    this.say('Writing…');
    try {
      const after = await this.rewrite(from, instruction, signal);
      if (this.input.value === typed) this.input.value = '';
      this.present(after === before ? undefined : { before, after, instructions });
    } catch (error) {
      if (signal.aborted) return;
      this.say((error as Error).message, 'problem');
    }
    this.result.inert = false;
  }

  /** A proposal for a source that has since changed can only be asked for again. */
  private present(proposal: Prompt['proposal']): void {
    this.proposal = proposal;
    const current = proposal?.before === this.source;
    this.input.placeholder = current ? 'Enter to accept, or say what else to change' : HINT;
    this.result.replaceChildren();
    if (!proposal) return this.say('The model changed nothing.');
    this.say(
      current ? '' : 'The cell was edited since you asked, so this would overwrite the edit.',
      'problem',
    );
    const first = current
      ? button('Accept', () => this.accept(), true)
      : button('Try again on the edited cell', () => this.startOver(proposal.instructions), true);
    const choices = [first, button('Discard', this.leave)];
    this.result.append(diffView(proposal.before, proposal.after, choices, 'Proposed change'));
    if (this.node.contains(document.activeElement)) this.node.scrollIntoView({ block: 'nearest' });
  }

  private accept(): void {
    const { proposal } = this;
    if (!proposal || this.result.inert) return;
    if (proposal.before !== this.source) return this.present(proposal);
    const shared = this.cell.model.sharedModel;
    // One step of undo, apart from whatever is typed just before and after.
    const history = (shared as { undoManager?: { stopCapturing(): void } }).undoManager;
    history?.stopCapturing();
    shared.updateSource(0, proposal.before.length, proposal.after);
    history?.stopCapturing();
    this.leave();
  }
}

export function openPrompt(
  app: JupyterFrontEnd,
  panel: NotebookPanel,
  cell: Cell,
  model: () => string,
): void {
  const layout = cell.layout as PanelLayout;
  const open = layout.widgets.find(widget => widget instanceof Prompt);
  if (open) return open.input.focus();
  const rewrite: Rewrite = (source, instruction, signal) => {
    const body = { ...surroundings(panel, cell.model), source, instruction, model: model() || undefined };
    return askOnce(app, 'rewrite', body, signal);
  };
  const prompt = new Prompt(cell, rewrite, () => {
    prompt.dispose();
    if (cell instanceof MarkdownCell) cell.rendered = false;
    panel.content.activeCellIndex = panel.content.widgets.indexOf(cell);
    panel.content.mode = 'edit';
    cell.editor?.focus();
  });
  layout.insertWidget(
    layout.widgets.findIndex(widget => widget.hasClass('jp-Cell-inputWrapper')) + 1,
    prompt,
  );
  void panel.content.scrollToCell(cell).then(() => prompt.input.focus());
  prompt.input.focus();
}
