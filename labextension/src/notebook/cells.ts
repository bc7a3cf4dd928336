// Reads a notebook's cells and applies primitive operations. What to apply is decided in the server.
import type { ICellModel, ICodeCellModel } from '@jupyterlab/cells';
import type { ICodeCell, IOutput } from '@jupyterlab/nbformat';
import type { Notebook } from '@jupyterlab/notebook';
import { JSONExt, type PartialJSONObject } from '@lumino/coreutils';

const MARK = 'agent';

interface Op {
  do: 'insert' | 'delete' | 'move' | 'write' | 'show';
  key: string;
  after?: string;
  source?: string;
  mark?: PartialJSONObject;
  whole?: string;
  running?: boolean;
}

export interface Batch {
  ops: Op[];
  expect: Record<string, string | null>;
  save: boolean;
}

const asCode = (cell: ICellModel) => (cell.type === 'code' ? (cell as ICodeCellModel) : undefined);
const models = (notebook: Notebook) => [...notebook.model!.cells];
export const hasIds = (notebook: Notebook) => notebook.model!.nbformatMinor >= 5;

function describe(cell: ICellModel, withId: boolean, whole: boolean) {
  const code = asCode(cell);
  const outputs = Array.from({ length: code?.outputs.length ?? 0 }, (_, index) => code!.outputs.get(index));
  const failure = outputs.find(output => output.type === 'error')?.toJSON();
  const kinds = outputs.flatMap(({ type, data }) =>
    type === 'error' ? [] : type === 'stream' ? ['text/plain'] : Object.keys(data),
  );
  const { [MARK]: mark, editable, deletable } = cell.metadata;
  return {
    key: cell.id,
    id: withId ? cell.id : '',
    type: cell.type,
    source: cell.sharedModel.getSource(),
    count: code?.executionCount,
    shows: [...new Set(kinds)],
    error: failure && `${failure.ename}: ${failure.evalue}`,
    mark: mark && JSONExt.isObject(mark) ? mark : null,
    edited: code?.isDirty,
    running: code?.executionState === 'running',
    editable: editable !== false,
    deletable: deletable !== false,
    whole: whole ? JSON.stringify(cell.toJSON()) : '',
  };
}

export function read(notebook: Notebook, whole: string[]) {
  const model = notebook.model!;
  const has_ids = hasIds(notebook);
  return {
    cells: models(notebook).map(cell => describe(cell, has_ids, whole.includes(cell.id))),
    language: model.getMetadata('kernelspec')?.language || model.defaultKernelLanguage || '',
    kernel: model.defaultKernelName,
    has_ids,
  };
}

/** The text by which a stream has grown, if that is all that has changed. */
function growth(was: IOutput, now?: IOutput): string {
  const grown = was.output_type === 'stream' && was.name === now?.name && typeof now?.text === 'string';
  const [before, after] = [String(was.text), String(now?.text)];
  return grown && after.startsWith(before) ? after.slice(before.length) : '';
}

/** Only by clearing and adding, as a kernel does: Lab doubles a stream that is replaced in the shared model. */
function setOutputs(area: ICodeCellModel['outputs'], outputs: IOutput[]): void {
  const shown = area.toJSON();
  const differs = shown.findIndex((output, at) => !JSONExt.deepEqual(output, outputs[at] ?? null));
  const text = differs >= 0 && differs === shown.length - 1 && growth(shown[differs], outputs[differs]);
  if (text) area.add({ ...outputs[differs], text });
  else if (differs >= 0) area.clear();
  for (const output of outputs.slice(text || differs < 0 ? shown.length : 0)) area.add(output);
}

function show(cell: ICodeCellModel, from: ICodeCell | undefined, running: boolean): void {
  if (from) {
    const trusted = from.metadata.trusted === true;
    // Trust changes only while the cell is empty, so that no output is ever rendered with another's.
    if (trusted !== cell.trusted) cell.outputs.clear();
    cell.trusted = trusted;
    if (!trusted) cell.deleteMetadata('trusted');
    setOutputs(cell.outputs, from.outputs);
    cell.executionCount = from.execution_count;
    // Passing through this state is how Lab learns that the outputs belong to the present source.
    cell.executionState = 'running';
  }
  cell.executionState = running ? 'running' : 'idle';
}

/** All or nothing, in one task, so no key press comes between the check and the change. */
export function apply(notebook: Notebook, { ops, expect }: Batch): boolean {
  const shared = notebook.model!.sharedModel;
  const place = (key?: string) => shared.cells.findIndex(cell => cell.id === key);
  const before = new Map(shared.cells.map(cell => [cell.id, cell]));
  const holds = ([key, source]: [string, string | null]) =>
    before.has(key) && (source === null || before.get(key)!.getSource().toWellFormed() === source);
  if (!Object.entries(expect).every(holds)) return false;
  const wholes = ops.map(op => op.whole && JSON.parse(op.whole));
  const { activeCell, activeCellIndex } = notebook;
  const active = activeCell?.model.id;

  ops.forEach(({ do: action, key, after, source = '', mark, running = false }, index) => {
    const at = place(key);
    const below = place(after) + 1;
    if (action === 'insert') shared.insertCell(below, { ...wholes[index], id: key, source });
    if (action === 'delete') shared.deleteCell(at);
    if (action === 'move') notebook.moveCell(at, below > at ? below - 1 : below);
    if (action === 'show') show(notebook.model!.cells.get(at) as ICodeCellModel, wholes[index], running);
    if (action === 'insert' || action === 'write') {
      const cell = shared.cells[place(key)];
      if (cell.getSource() !== source) cell.setSource(source);
      if (mark) cell.setMetadata(MARK, mark);
      else cell.deleteMetadata(MARK);
    }
  });
  const index = place(active) < 0 ? activeCellIndex : place(active);
  if (index !== notebook.activeCellIndex) notebook.activeCellIndex = index;
  return true;
}

/** For the user: the new cell becomes the active one. */
export function insertCell(notebook: Notebook, index: number, source: string, cell_type = 'code'): void {
  notebook.model?.sharedModel.insertCell(index, { cell_type, source, metadata: {} });
  notebook.activeCellIndex = index;
  notebook.deselectAll();
  void notebook.scrollToItem(index);
}
