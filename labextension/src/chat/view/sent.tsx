import { mdiChevronLeft, mdiChevronRight } from '@mdi/js';
import { useMemo, useState } from 'preact/hooks';
import type { State } from '../conversation';
import { Code } from '../markdown/code';
import { CopyButton, Fold, IconButton, Problem } from './controls';
import { count, counted } from '../format';
import { useAnswer, useConversation } from './hooks';

type Json = Record<string, unknown>;
const SHORT = 60;

/** What tells one item of a list from the next: a message's role and first words, a tool's name. */
function caption(value: object): string {
  if (Array.isArray(value)) return counted(value.length, 'item');
  const { role, name, type, content, text, function: tool } = value as Json;
  const words = [role ?? name ?? (tool as Json | undefined)?.name ?? type, content ?? text];
  return words
    .filter(word => typeof word === 'string')
    .join(': ')
    .slice(0, 200);
}

function Field({ name, value }: { name: string; value: unknown }) {
  const nested = typeof value === 'object' && value !== null;
  const text = nested ? caption(value) : String(value);
  const summary = (
    <>
      <b>{name}</b> <span>{text.slice(0, 200)}</span>
    </>
  );
  if (!nested && text.length <= SHORT && !text.includes('\n')) return <div class="agent-leaf">{summary}</div>;
  return (
    <Fold summary={summary} open={['messages', 'input', 'content'].includes(name)}>
      {() => (nested ? <Fields value={value} /> : <Code code={text} />)}
    </Fold>
  );
}

function Fields({ value }: { value: object }) {
  return (
    <>
      {Object.entries(value).map(([name, value]) => (
        <Field key={name} name={name} value={value} />
      ))}
    </>
  );
}

/** The requests that a turn sent to its provider, one a round. */
export default function SentRequests({ state, turnId }: { state: State; turnId?: string }) {
  const { client } = useConversation().host;
  const [round, setRound] = useState<number>();
  const [raw, setRaw] = useState(false);
  const { value: sent, error } = useAnswer(
    () =>
      client.call('GET sessions/{id}/turns/{turn}/request', { id: state.sessionId!, turn: turnId!, round }),
    [round],
  );
  const request = useMemo(() => sent && JSON.parse(sent.body), [sent]);
  if (!sent) return <Problem text={error} />;
  return (
    <div class="agent-sent">
      <div class="agent-sent-bar">
        <IconButton
          icon={mdiChevronLeft}
          label="Previous round"
          disabled={sent.round <= 1}
          onClick={() => setRound(sent.round - 1)}
        />
        <span>
          Round {sent.round} of {sent.rounds}
        </span>
        <IconButton
          icon={mdiChevronRight}
          label="Next round"
          disabled={sent.round >= sent.rounds}
          onClick={() => setRound(sent.round + 1)}
        />
        <button
          class="agent-quiet"
          aria-pressed={raw}
          title={`The exact text: ${count(sent.body.length)} characters`}
          onClick={() => setRaw(!raw)}
        >
          Raw
        </button>
        <CopyButton label="Copy the request" text={() => sent.body} />
      </div>
      <div class="agent-sent-body" key={sent.round}>
        {raw ? <Code code={sent.body} language="json" /> : <Fields value={request} />}
      </div>
    </div>
  );
}
