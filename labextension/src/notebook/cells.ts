// Reads a notebook's cells and applies primitive operations. What to apply is decided in the server.
import type { ICellModel, ICodeCellModel } from '@jupyterlab/cells';
import type { ICodeCell, IOutput } from '@jupyterlab/nbformat';
import type { Notebook } from '@jupyterlab/notebook';
import { JSONExt, type PartialJSONObject } from '@lumino/coreutils';

const MARK = 'agent';
/** Lab copies a stream's whole text for each backspace. */
const REDRAWN_CHARACTERS = 500;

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

type Area = ICodeCellModel['outputs'];

/** Changes one output and leaves the others alone, if Lab can: it doubles a stream that is replaced. */
function amend(area: Area, at: number, was: IOutput, now?: IOutput): boolean {
  if (!now || was.output_type !== now.output_type) return false;
  if (JSONExt.deepEqual(was, now)) return true;
  if (now.output_type !== 'stream') {
    area.set(at, now);
    return true;
  }
  if (at < area.length - 1 || was.name !== now.name) return false;
  const [before, after] = [String(was.text), String(now.text)];
  const kept = after.startsWith(before) ? before : before.slice(0, before.lastIndexOf('\n') + 1);
  const erased = before.length - kept.length;
  if (!after.startsWith(kept) || erased > REDRAWN_CHARACTERS) return false;
  // Apart, or Lab would keep the half that two emoji share, and save neither.
  area.add({ ...now, text: '\b'.repeat(erased) });
  area.add({ ...now, text: after.slice(kept.length) });
  return true;
}

/** What hasn't changed isn't drawn again, which would run its scripts again and reset its plots. */
function setOutputs(area: Area, outputs: IOutput[]): void {
  if (!area.toJSON().every((was, at) => amend(area, at, was, outputs[at]))) area.clear();
  for (const output of outputs.slice(area.length)) area.add(output);
}

function show(cell: ICodeCellModel, from: ICodeCell | undefined, running: boolean): void {
  if (from) {
    const trusted = from.metadata.trusted === true;
    // Trust changes only while the cell is empty, so that no output is ever rendered with another's.
    if (trusted !== cell.trusted || from.execution_count !== cell.executionCount) cell.outputs.clear();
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
