import { type ChangeObject, diffArrays, diffWordsWithSpace } from 'diff';
import { element } from '../dom';

const CONTEXT_LINES = 2;
/** Past this, the two texts are shown whole, one after the other. */
const MILLISECONDS = 50;

type Tag = 'div' | 'ins' | 'del';

const lines = (text: string) => (text ? text.split('\n') : []);
const row = (tag: Tag, ...parts: (Node | string)[]) =>
  element(tag, { className: 'agent-diff-line' }, ...parts);

function unchanged(text: string[], first: boolean, last: boolean): HTMLElement[] {
  const [head, tail] = [first ? 0 : CONTEXT_LINES, last ? 0 : CONTEXT_LINES];
  const rows = (some: string[]) => some.map(line => row('div', line));
  const hidden = text.length - head - tail;
  if (hidden < 2) return rows(text);
  const gap = element('div', { className: 'agent-diff-gap' }, `${hidden} unchanged lines`);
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
  const side = (tag: Tag, text: string[], own: 'added' | 'removed') =>
    text.map((line, index) => {
      const parts = words[index]?.filter(part => part[own] || !(part.added || part.removed));
      const marked = parts?.map(part => (part[own] ? element('mark', {}, part.value) : part.value));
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
export function diffView(before: string, after: string, buttons: HTMLElement[], title: string): HTMLElement {
  const bar = element(
    'div',
    { className: 'agent-diff-bar' },
    element('span', { className: 'agent-diff-title' }, title),
    ...buttons,
  );
  const view = element('div', { className: 'agent-diff', role: 'group', ariaLabel: title }, bar);
  if (before !== after) {
    const body = view.appendChild(element('div', { className: 'agent-diff-lines' }));
    for (const line of rows(lines(before), lines(after))) body.append(line);
  }
  return view;
}
