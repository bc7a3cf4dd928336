import { mdiTableRowPlusAfter } from '@mdi/js';
import { CopyButton, IconButton } from '../view/controls';
import { pure, useConversation, useExtra } from '../view/hooks';

/** Highlighting takes the whole text each time; past these lengths it would hold up typing. */
const HIGHLIGHTED = { streaming: 4_000, finished: 50_000 };
const DIFF_LINES = /(?<=^|\n)(--- .*\n\+\+\+ .*\n@@.*\n|(?:\+[^\n]*\n?)+|(?:-[^\n]*\n?)+|@@[^\n]*\n?)/;

interface Props {
  code: string;
  language?: string;
  streaming?: boolean;
}

function diffClass(lines: string): string {
  if (/(^|\n)@@/.test(lines)) return 'agent-hunk';
  return lines.startsWith('+') ? 'agent-added' : 'agent-removed';
}

function Diff({ code }: Props) {
  const runs = code.split(DIFF_LINES);
  return (
    <code class="agent-patch">
      {runs.map((lines, i) => lines && <span class={i % 2 ? diffClass(lines) : ''}>{lines}</span>)}
    </code>
  );
}

function Highlighted({ code, language = '' }: Props) {
  const html = useExtra('highlight')?.highlight(code, language);
  // highlight.js escapes the text, and adds only spans.
  return html ? <code dangerouslySetInnerHTML={{ __html: html }} /> : <code>{code}</code>;
}

export const Code = pure((props: Props) => {
  const { code, language, streaming } = props;
  const highlighted = language && code.length <= HIGHLIGHTED[streaming ? 'streaming' : 'finished'];
  return (
    <pre class="agent-code" tabIndex={0}>
      {language === 'diff' ? (
        <Diff {...props} />
      ) : highlighted ? (
        <Highlighted {...props} />
      ) : (
        <code>{code}</code>
      )}
    </pre>
  );
});

export const CodeBlock = pure(({ label, ...props }: Props & { label?: string }) => {
  const conversation = useConversation();
  const { insertCell } = conversation.host;
  const { code, language = '' } = props;
  const type = ['markdown', 'md'].includes(language) ? 'markdown' : 'code';
  return (
    <div class="agent-block">
      <div class="agent-block-bar">
        <span>{label ?? language}</span>
        {insertCell && language !== 'diff' && (
          <IconButton
            icon={mdiTableRowPlusAfter}
            label="Insert as a cell"
            onClick={() => conversation.attempt(() => insertCell(code, type))}
          />
        )}
        <CopyButton label="Copy the code" text={() => code} />
      </div>
      <Code {...props} />
    </div>
  );
});
