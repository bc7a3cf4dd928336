import { mdiDeleteOutline, mdiPencilOutline } from '@mdi/js';
import { useLayoutEffect, useState } from 'preact/hooks';
import type { Session } from '../api';
import { onKeys } from '../keys';
import { Confirm, IconButton, Problem } from './controls';
import { ago } from '../format';
import { useAnswer, useConversation, useFocus } from './hooks';

/** Empty where nothing has been said yet. */
const titleOf = (session: Session) => session.title || session.name;

interface RenameProps {
  title: string;
  onEnd(title: string): void;
  leave(): void;
}

/** It ends when it loses the focus, whether to a key or to wherever the user clicked. */
function Rename({ title, onEnd, leave }: RenameProps) {
  const input = useFocus<HTMLInputElement>();
  useLayoutEffect(() => input.current!.select(), []);
  return (
    <input
      ref={input}
      class="agent-field"
      aria-label="Title"
      defaultValue={title}
      onBlur={event => onEnd(event.currentTarget.value.trim())}
      onKeyDown={onKeys({ Enter: leave, Escape: () => ((input.current!.value = title), leave()) })}
    />
  );
}

interface RowProps {
  session: Session;
  onEdited(): void;
  /** Moves the focus out of the row, whose controls are about to go. */
  leave(): void;
}

function Row({ session, onEdited, leave }: RowProps) {
  const conversation = useConversation();
  const { client } = conversation.host;
  const [mode, setMode] = useState<'rename' | 'delete'>();
  const { id } = session;
  const title = titleOf(session);
  // An outputs folder is named after its session.
  const folder = session.workspace.split(/[/\\]/).at(-1)!.replace(id, '');
  const current = id === conversation.state.sessionId;

  async function renamed(next: string) {
    if (next && next !== title) {
      await (current
        ? conversation.choose({ title: next })
        : conversation.attempt(() => client.call('PATCH sessions/{id}', { id, body: { title: next } })));
    }
    setMode(undefined);
    onEdited();
  }
  async function deleted(confirmed: boolean) {
    leave();
    if (
      confirmed &&
      (await conversation.attempt(() => client.call('DELETE sessions/{id}', { id }))) &&
      current
    )
      void conversation.open(null);
    setMode(undefined);
    onEdited();
  }

  return (
    <li class="agent-session" aria-current={current}>
      {mode === 'rename' && <Rename title={title} onEnd={renamed} leave={leave} />}
      {mode === 'delete' && (
        <Confirm action="Delete" onEnd={deleted}>
          Delete “{title}” for good?
        </Confirm>
      )}
      {!mode && (
        <>
          <button
            class="agent-session-open"
            title={`${title}\n${session.workspace}`}
            onClick={() => (conversation.open(id), conversation.focus())}
          >
            <span>{title}</span>
            <small>{[ago(session.updated), folder].filter(Boolean).join(' · ')}</small>
          </button>
          <IconButton icon={mdiPencilOutline} label="Rename" onClick={() => setMode('rename')} />
          <IconButton icon={mdiDeleteOutline} label="Delete" onClick={() => setMode('delete')} />
        </>
      )}
    </li>
  );
}

export default function Sessions() {
  const { client } = useConversation().host;
  const search = useFocus<HTMLInputElement>();
  const [query, setQuery] = useState('');
  const [edits, setEdits] = useState(0);
  const { value, error } = useAnswer(
    () => client.call('GET sessions', { q: query }),
    [query, edits],
    query ? 100 : 0,
  );
  const sessions = value?.sessions.filter(titleOf);
  const onEdited = () => setEdits(edits => edits + 1);
  const leave = () => search.current!.focus();
  return (
    <div class="agent-sessions">
      <input
        ref={search}
        type="search"
        class="agent-field"
        aria-label="Search sessions"
        placeholder="Search titles and messages"
        onInput={event => setQuery(event.currentTarget.value.trim())}
      />
      <Problem text={error} />
      {sessions?.length === 0 && (
        <p class="agent-notice">{query ? 'No session matches.' : 'No sessions yet.'}</p>
      )}
      <ul aria-label="Sessions">
        {sessions?.map(session => (
          <Row key={session.id} session={session} onEdited={onEdited} leave={leave} />
        ))}
      </ul>
    </div>
  );
}
