import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, InputDialog } from '@jupyterlab/apputils';
import { type Cell, CodeCell } from '@jupyterlab/cells';
import { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { ICompletionProviderManager } from '@jupyterlab/completer';
import type { IOutput } from '@jupyterlab/nbformat';
import { INotebookTracker, type NotebookPanel } from '@jupyterlab/notebook';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import type { Client } from '../chat/client';
import { listModels } from '../chat/models';
import { connect } from '../server';
import { completionProvider } from './completion';
import { installOffer } from './install';
import { decorateOutputs, isFixable } from './outputs';
import {
  answerByKey,
  REQUEST,
  RequestRenderer,
  Requests,
  showOutsideRequests,
  showStrayRequests,
} from './requests';

const ID = 'agent-ext:assist';
const OFF = 'Off';

const outputsOf = (cell: Cell): IOutput[] => (cell instanceof CodeCell ? cell.model.outputs.toJSON() : []);
const hasFailed = (cell: Cell) =>
  cell instanceof CodeCell && cell.model.sharedModel.getOutputs().some(isFixable);

/** Running a cell moves on to the next, so the error that the user means is often just above. */
const failedCell = ({ content }: NotebookPanel) =>
  content.widgets
    .slice(Math.max(0, content.activeCellIndex - 1), content.activeCellIndex + 1)
    .findLast(hasFailed);

async function pickCompletionModel(client: Client, settings: ISettingRegistry.ISettings): Promise<void> {
  const chosen = settings.composite.completionModel as string;
  const items = [OFF, ...listModels(await client.call('GET providers'), chosen).map(({ id }) => id)];
  const current = chosen || OFF;
  const label = 'As you type, this model gets the cell and those above it. A small, quick one is best.';
  const { value } = await InputDialog.getItem({ title: 'Inline completion', label, items, current });
  if (value) await settings.set('completionModel', value === OFF ? '' : value);
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  rendermime: IRenderMimeRegistry,
  languages: IEditorLanguageRegistry,
  registry: ISettingRegistry,
  completer: ICompletionProviderManager | null,
  palette: ICommandPalette | null,
): void {
  const client = connect(app);
  const requests = new Requests(client, languages);
  showOutsideRequests(requests);
  let settings: ISettingRegistry.ISettings | undefined;
  const loaded = registry.load(ID).then(values => (settings = values));
  const setting = (name: string) => String(settings?.composite[name] ?? '').trim();

  const createRenderer = () => new RequestRenderer(requests);
  rendermime.addFactory({ safe: true, mimeTypes: [REQUEST], createRenderer }, 0);
  completer?.registerInlineProvider(completionProvider(app, () => setting('completionModel')));

  async function ask(panel: NotebookPanel, intent: 'fix' | 'explain', cell: Cell, outputs: IOutput[]) {
    const { describe } = await import('./describe');
    const name = `cell ${panel.content.widgets.indexOf(cell) + 1}`;
    const what = outputs.some(isFixable) ? 'the error in ' : outputs.length ? 'the output of ' : '';
    await app.commands.execute('agent:ask', {
      message: `${intent === 'fix' ? 'Fix' : 'Explain'} ${what}${name}.`,
      notebook: panel.context.localPath,
      ...((await describe(cell.model.id, cell.model.sharedModel.getSource(), outputs)) as object),
    });
  }

  function attend(panel: NotebookPanel): void {
    const seen = new WeakSet<Cell>();
    const decorate = () => {
      for (const cell of panel.content.widgets) {
        if (seen.has(cell) || !(cell instanceof CodeCell)) continue;
        seen.add(cell);
        decorateOutputs(cell, {
          ask: (intent, outputs) => void ask(panel, intent, cell, outputs),
          installOffer: () => installOffer(client, panel.content, cell),
        });
      }
    };
    panel.model?.cells.changed.connect(decorate, panel);
    decorate();
    showStrayRequests(panel, requests);
  }
  notebooks.forEach(attend);
  notebooks.widgetAdded.connect((_, panel) => attend(panel));

  function command(
    id: string,
    label: string,
    execute: (panel: NotebookPanel, cell: Cell) => unknown,
    applies: (panel: NotebookPanel, cell: Cell) => unknown = () => true,
  ): void {
    const on = (action: typeof execute) => {
      const panel = notebooks.currentWidget;
      const cell = panel?.content.activeCell;
      return (
        panel && cell && panel === app.shell.currentWidget && applies(panel, cell) && action(panel, cell)
      );
    };
    app.commands.addCommand(id, {
      label,
      describedBy: { args: { type: 'object', properties: {} } },
      isEnabled: () => !!on(() => true),
      execute: () => on(execute),
    });
    palette?.addItem({ command: id, category: 'Agent' });
  }

  const fix = (panel: NotebookPanel, cell: Cell) => ask(panel, 'fix', cell, outputsOf(cell));
  command('agent:fix', 'Fix the Error in This Cell', panel => fix(panel, failedCell(panel)!), failedCell);
  command('agent:explain', 'Explain This Cell', (panel, cell) =>
    ask(panel, 'explain', cell, outputsOf(cell)),
  );
  command(
    'agent:prompt',
    'Edit This Cell with a Prompt',
    async (panel, cell) =>
      (await import('./prompt')).openPrompt(app, panel, cell, () => setting('promptModel')),
    (_, cell) => cell.model.getMetadata('editable') !== false,
  );
  const waits = () => requests.waiting.length;
  command('agent:allow', "Allow the Waiting Cell's Request", panel => answerByKey(panel, true), waits);
  command('agent:decline', "Decline the Waiting Cell's Request", panel => answerByKey(panel, false), waits);
  command('agent:completion-model', 'Choose a Model for Inline Completion…', async () =>
    pickCompletionModel(client, await loaded),
  );
}

export const assistPlugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: 'Fix, Explain, the inline prompt, inline completion, and approvals under a busy cell.',
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry, IEditorLanguageRegistry, ISettingRegistry],
  optional: [ICompletionProviderManager, ICommandPalette],
  activate,
};
