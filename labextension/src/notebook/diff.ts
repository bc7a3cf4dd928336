import { type ChangeObject, diffArrays, diffWordsWithSpace } from 'diff';

export interface DiffButton {
  label: string;
  onClick(): void;
  primary?: boolean;
}

const CONTEXT_LINES = 2;
/** Past this, the two texts are shown whole, one after the other. */
const MILLISECONDS = 50;

function element(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
  const node = Object.assign(document.createElement(tag), { className });
  for (const child of children) node.append(child);
  return node;
}

const lines = (text: string) => (text ? text.split('\n') : []);
const row = (tag: string, ...parts: (Node | string)[]) => element(tag, 'agent-diff-line', ...parts);

function unchanged(text: string[], first: boolean, last: boolean): HTMLElement[] {
  const [head, tail] = [first ? 0 : CONTEXT_LINES, last ? 0 : CONTEXT_LINES];
  const rows = (some: string[]) => some.map(line => row('div', line));
  const hidden = text.length - head - tail;
  if (hidden < 2) return rows(text);
  const gap = element('div', 'agent-diff-gap', `${hidden} unchanged lines`);
  return [...rows(text.slice(0, head)), gap, ...rows(text.slice(head + hidden))];
}

/** Where a line was only touched up, the words that differ are marked. */
function changed(removed: string[], added: string[]): HTMLElement[] {
  const words = removed.slice(0, 100).map((line, index) => {
    const parts = diffWordsWithSpace(line, added[index] ?? '', { maxEditLength: 20 });
    const shared = parts?.reduce(
      (sum, part) => sum + (part.added || part.removed ? 0 : part.value.length),
      0,
    );
    return shared && shared > line.length / 2 ? parts : undefined;
  });
  const side = (tag: string, text: string[], own: 'added' | 'removed') =>
    text.map((line, index) => {
      const parts = words[index]?.filter(part => part[own] || !(part.added || part.removed));
      const marked = parts?.map(part => (part[own] ? element('mark', '', part.value) : part.value));
      return row(tag, ...(marked ?? [line]));
    });
  return [...side('del', removed, 'removed'), ...side('ins', added, 'added')];
}

function rows(before: string[], after: string[]): HTMLElement[] {
  const parts: ChangeObject<string[]>[] | undefined = diffArrays(before, after, { timeout: MILLISECONDS });
  if (!parts) return changed(before, after);
  return parts.flatMap((part, index) => {
    if (part.removed) return changed(part.value, parts[index + 1]?.added ? parts[index + 1].value : []);
    if (part.added) return parts[index - 1]?.removed ? [] : changed([], part.value);
    return unchanged(part.value, index === 0, index === parts.length - 1);
  });
}

/** A title and buttons over the lines that differ. Where the texts are the same, only that bar. */
export function diffView(before: string, after: string, buttons: DiffButton[], title = ''): HTMLElement {
  const bar = element('div', 'agent-diff-bar', element('span', 'agent-diff-title', title));
  for (const { label, onClick, primary } of buttons) {
    const button = element('button', primary ? 'agent-diff-primary' : '', label);
    button.addEventListener('click', () => onClick());
    // Or the notebook takes Enter for its own shortcut.
    button.dataset.lmSuppressShortcuts = 'true';
    bar.append(button);
  }
  const view = element('div', 'agent-diff', bar);
  view.role = 'group';
  view.ariaLabel = title || 'Changes';
  if (before !== after) {
    const body = view.appendChild(element('div', 'agent-diff-lines'));
    for (const line of rows(lines(before), lines(after))) body.append(line);
  }
  return view;
}
