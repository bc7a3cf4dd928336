import type { JupyterFrontEnd } from '@jupyterlab/application';
import type { ICellModel } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import type { Routes } from '../chat/api';
import { transport } from '../server';

const ABOVE = 20_000;

/** Whole cells only: the server can't recognise a key that was cut in two. */
export function surroundings(panel: NotebookPanel, cell: ICellModel) {
  const cells = [...(panel.model?.cells ?? [])];
  let above = '';
  for (const earlier of cells.slice(0, cells.indexOf(cell)).reverse()) {
    const source = earlier.sharedModel.getSource();
    if (above.length + source.length > ABOVE) break;
    above = `${source}\n\n${above}`;
  }
  const language = cell.type === 'code' ? panel.model?.defaultKernelLanguage || 'python' : cell.type;
  return { above: above.trimEnd(), language, notebook: panel.context.localPath };
}

/** Call a one-shot route, and give the text of its last event. Aborting stops the model. */
export async function askOnce<Name extends 'rewrite' | 'complete'>(
  app: JupyterFrontEnd,
  name: Name,
  body: Routes[`POST assist/${Name}`]['given']['body'],
  signal: AbortSignal,
): Promise<string> {
  let error = '';
  for await (const events of transport(app).run(`assist/${name}`, body, signal)) {
    const end = events.find(event => event.type === 'agent_end');
    if (end?.status === 'done') return end.text;
    error ||= end?.error ?? '';
  }
  throw new Error(error || 'The answer broke off. Try again.');
}
