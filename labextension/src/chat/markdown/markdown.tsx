/** Markdown becomes elements, never an HTML string, so nothing that a model writes can run or fetch. */

import { type ComponentChild, h } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { pure, useExtra } from '../view/hooks';
import { CodeBlock } from './code';
import { type Node, parse } from './parse';

const WEB_LINK = /^(https?:\/\/|mailto:)/i;
const TASK = /^\[([ x])\] /;

function Maths({ tex, display }: { tex: string; display: boolean }) {
  const maths = useExtra('maths');
  const element = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    if (maths) maths.typeset(tex, element.current!, display);
    else element.current!.textContent = tex;
  }, [maths, tex, display]);
  return <span ref={element} class={display ? 'agent-display-maths' : undefined} />;
}

function tickTask(item: Node): void {
  const first = item.children[0]?.children[0]?.children[0]?.token;
  if (first?.type === 'text')
    first.content = first.content.replace(TASK, (_, x) => (x === 'x' ? '☑ ' : '☐ '));
}

function draw(node: Node, streaming: boolean): ComponentChild {
  const { token } = node;
  if (token.type === 'list_item_open') tickTask(node);
  const children = node.children.map(child => draw(child, streaming));
  switch (token.type) {
    case 'text':
      return token.content;
    case 'inline':
      return children;
    case 'code_inline':
      return <code>{token.content}</code>;
    case 'fence':
    case 'code_block': {
      const language = token.info.trim().split(/\s/)[0];
      return <CodeBlock code={token.content.replace(/\n$/, '')} language={language} streaming={streaming} />;
    }
    case 'maths':
    case 'display_maths':
      return <Maths tex={token.content} display={token.type === 'display_maths'} />;
    case 'image':
      return `![${token.content}](${token.attrGet('src')})`;
    case 'link_open': {
      const href = token.attrGet('href') ?? '';
      if (!WEB_LINK.test(href)) return children;
      return h('a', { href, title: href, target: '_blank', rel: 'noopener noreferrer' }, children);
    }
    case 'table_open':
      return (
        <div class="agent-table">
          <table>{children}</table>
        </div>
      );
    case 'ordered_list_open':
      return <ol start={Number(token.attrGet('start') ?? 1)}>{children}</ol>;
    case 'th_open':
    case 'td_open':
      return h(token.tag, { 'data-align': token.attrGet('style')?.split(':')[1] }, children);
    default:
      return token.hidden ? children : h(token.tag, null, children);
  }
}

/** More text can still join the last block to the one before it, as when a list goes on. */
const OPEN_BLOCKS = 2;

/** While text streams, only its last blocks are parsed again, so a long answer costs no more a token. */
export const Markdown = pure(({ text, streaming = false }: { text: string; streaming?: boolean }) => {
  const settled = useRef({ source: '', blocks: [] as ComponentChild[] });
  const source = text.replace(/\r\n?/g, '\n');
  // The finished text is parsed whole, since a link may be defined far from its use.
  if (!streaming || !source.startsWith(settled.current.source)) settled.current = { source: '', blocks: [] };

  const tail = source.slice(settled.current.source.length);
  const open = parse(tail);
  if (streaming && open.length > OPEN_BLOCKS) {
    settled.current.blocks.push(...open.splice(0, open.length - OPEN_BLOCKS).map(node => draw(node, false)));
    settled.current.source += `${tail.split('\n', open[0].token.map![0]).join('\n')}\n`;
  }
  return (
    <div class="agent-markdown">
      {[...settled.current.blocks, ...open.map(node => draw(node, streaming))]}
    </div>
  );
});
