import MarkdownIt, { type StateBlock, type StateInline, type Token } from 'markdown-it';

/**
 * Models write all four kinds of delimiter, also in mid-line. A single dollar hugs its formula and has
 * no digit after it, so "$5 and $10" and "$HOME/$USER" are not maths; nor is an escaped citation, "\[1\]".
 */
const INLINE_MATHS =
  /\$\$([^]{1,4000}?)\$\$|\\\[(?![\d\s,]*\\\])([^]{1,4000}?)\\\]|\\\(([^]{1,4000}?)\\\)|\$(?!\s)((?:\\.|[^$\\`\n]){1,1000})(?<![\s(/:])\$(?!\d)/y;
const BLOCK_MATHS_LINES = 100;

function inlineMaths(state: StateInline, silent: boolean): boolean {
  INLINE_MATHS.lastIndex = state.pos;
  const match = INLINE_MATHS.exec(state.src);
  if (!match || INLINE_MATHS.lastIndex > state.posMax) return false;
  if (!silent) {
    const display = match[1] ?? match[2];
    state.push(display ? 'display_maths' : 'maths', '', 0).content = display ?? match[3] ?? match[4];
  }
  state.pos += match[0].length;
  return true;
}

/** Without this, a formula's line that begins with "-" or "=" would become a list or a heading. */
function blockMaths(state: StateBlock, start: number, end: number, silent: boolean): boolean {
  const line = (n: number) => state.src.slice(state.bMarks[n] + state.tShift[n], state.eMarks[n]).trimEnd();
  const closer = { $$: '$$', '\\[': '\\]' }[line(start).slice(0, 2)];
  if (!closer || line(start).includes(closer, 2)) return false;
  const lines = [line(start).slice(2)];
  for (let n = start + 1; n < Math.min(end, start + BLOCK_MATHS_LINES); n++) {
    const text = line(n);
    lines.push(text);
    if (!text.includes(closer)) continue;
    if (text.indexOf(closer) !== text.length - 2) return false;
    if (silent) return true;
    state.line = n + 1;
    const content = lines.join('\n').slice(0, -2);
    Object.assign(state.push('display_maths', '', 0), { content, map: [start, state.line] });
    return true;
  }
  return false;
}

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// File names such as train.py and README.md are also valid domains.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
parser.inline.ruler.before('escape', 'maths', inlineMaths);
parser.block.ruler.before('fence', 'maths', blockMaths, { alt: ['paragraph', 'list', 'blockquote'] });

export interface Node {
  token: Token;
  children: Node[];
}

function nest(tokens: Token[]): Node[] {
  const levels: Node[][] = [[]];
  for (const token of tokens) {
    if (token.nesting < 0) {
      levels.pop();
      continue;
    }
    const node = { token, children: nest(token.children ?? []) };
    levels.at(-1)!.push(node);
    if (token.nesting > 0) levels.push(node.children);
  }
  return levels[0];
}

/** The text's top-level blocks. */
export const parse = (text: string) => nest(parser.parse(text, {}));
