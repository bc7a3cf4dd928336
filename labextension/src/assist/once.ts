import { ServerConnection } from '@jupyterlab/services';
import type { ICellModel } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { rest } from '../chat/rest';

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
export async function askOnce(
  settings: ServerConnection.ISettings,
  route: 'rewrite' | 'complete',
  body: object,
  signal: AbortSignal,
): Promise<string> {
  const lastEvent = rest(settings.baseUrl, async (url, init) => {
    const response = await ServerConnection.makeRequest(url, { ...init, signal }, settings);
    if (!response.ok) return response;
    const lines = (await response.text()).split('\n');
    return new Response(lines.findLast(line => line.startsWith('data: '))?.slice('data: '.length));
  });
  const end = (await lastEvent.call('POST', `assist/${route}`, body)) as Record<string, string> | null;
  if (end?.status !== 'done') throw new Error(end?.error || 'The answer broke off. Try again.');
  return end.text;
}
