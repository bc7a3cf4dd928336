import { mdiTableRowPlusAfter } from '@mdi/js';
import { CopyButton, IconButton } from '../view/controls';
import { pure, useConversation, useExtra } from '../view/hooks';

/** Highlighting takes the whole text each time; past these lengths it would hold up typing. */
const HIGHLIGHTED = { streaming: 4_000, finished: 50_000 };
const DIFF_LINES = /(^(?:\+.*(?:\n|$))+|^(?:-.*(?:\n|$))+|^@@.*(?:\n|$))/m;
const DIFF_CLASSES: Record<string, string> = { '+': 'agent-added', '-': 'agent-removed', '@': 'agent-hunk' };

interface Props {
  code: string;
  language?: string;
  streaming?: boolean;
}

function Diff({ code }: Props) {
  return (
    <code class="agent-diff">
      {code
        .split(DIFF_LINES)
        .map((lines, i) => lines && <span class={i % 2 ? DIFF_CLASSES[lines[0]] : ''}>{lines}</span>)}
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
    <pre class="agent-code">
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
