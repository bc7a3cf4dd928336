import {
  mdiCodeJson,
  mdiPencilOutline,
  mdiPlay,
  mdiRefresh,
  mdiReplay,
  mdiSourceBranch,
  mdiUndo,
} from '@mdi/js';
import { createContext } from 'preact';
import { useContext, useState } from 'preact/hooks';
import { Code } from '../markdown/code';
import { Markdown } from '../markdown/markdown';
import { answerOf, type Call, NO_MODEL, type Part, type Reply, storedTurns, type Turn } from '../transcript';
import { CallCard } from './call';
import { onKeys } from '../keys';
import { CopyButton, Figures, Fold, Icon, IconButton, Problem, withCode } from './controls';
import { Attached, Downloads } from './files';
import { spent, spentInFull, terminal } from '../format';
import { pure, useAnswer, useConversation, useFocus } from './hooks';
import { RequestCard } from './request';

const STOPS: Record<string, string> = {
  length: 'The answer reached its length limit.',
  refusal: 'The model declined to go on.',
};

function Editor({ turn, onClose }: { turn: Turn; onClose(): void }) {
  const conversation = useConversation();
  const [message, setMessage] = useState(turn.message);
  const send = () =>
    message.trim() && conversation.send({ message, replaces: turn.id }).then(sent => sent && onClose());
  return (
    <div class="agent-editor">
      <textarea
        ref={useFocus<HTMLTextAreaElement>()}
        class="agent-field"
        aria-label="Edit the message"
        value={message}
        onInput={event => setMessage(event.currentTarget.value)}
        onKeyDown={onKeys({ Enter: send, Escape: onClose })}
      />
      <div class="agent-buttons">
        <button class="agent-button agent-primary" onClick={send}>
          Send from here
        </button>
        <button class="agent-button" onClick={onClose}>
          Cancel
        </button>
      </div>
    </div>
  );
}

function UserMessage({ turn, editable }: { turn: Turn; editable: boolean }) {
  const conversation = useConversation();
  const [editing, setEditing] = useState(false);
  function close() {
    setEditing(false);
    conversation.focus();
  }
  if (editing && editable) return <Editor turn={turn} onClose={close} />;
  return (
    <div class="agent-user">
      <span class="agent-unseen">You: </span>
      <div dir="auto">{turn.message}</div>
      <Attached attachments={turn.attachments} />
      <Figures images={turn.images} alt="An attached image" />
      {editable && (
        <IconButton icon={mdiPencilOutline} label="Edit this message" onClick={() => setEditing(true)} />
      )}
    </div>
  );
}

function ReplyView({ reply: { text, reasoning, streaming, stop = '' } }: { reply: Reply }) {
  return (
    <>
      {reasoning && (
        <Fold class="agent-reasoning" summary={streaming && !text ? 'Thinking…' : 'Reasoning'}>
          {() => <Markdown text={reasoning} streaming={streaming} />}
        </Fold>
      )}
      {text && <Markdown text={text} streaming={streaming} />}
      {STOPS[stop] && <div class="agent-notice">{STOPS[stop]}</div>}
    </>
  );
}

/** A turn to read only: a sub-agent's, or a fact's source. */
function Retold({ turn }: { turn: Turn }) {
  return (
    <div class="agent-retold">
      <div class="agent-user" dir="auto">
        {turn.message}
      </div>
      {turn.parts.map(part => (
        <PartView part={part} />
      ))}
      {turn.status === 'running' && <div class="agent-working" role="img" aria-label="Working" />}
      {turn.status === 'cancelled' ? <div class="agent-notice">Stopped.</div> : <Problem text={turn.error} />}
    </div>
  );
}

/** The session of a stored turn, which need not be the open one. */
const Within = createContext<string | undefined>(undefined);

/** Any turn of any session, on whichever branch. */
export function StoredTurn({ sessionId, turnId }: { sessionId: string; turnId: string }) {
  const { client } = useConversation().host;
  const { value, error } = useAnswer(
    async () => storedTurns(await client.call('GET sessions/{id}', { id: sessionId, head: turnId })),
    [turnId],
  );
  const turn = value?.find(({ id }) => id === turnId);
  if (turn)
    return (
      <Within.Provider value={sessionId}>
        <Retold turn={turn} />
      </Within.Provider>
    );
  return value ? (
    <p class="agent-notice">This session has no finished turn to show for that.</p>
  ) : (
    <Problem text={error} />
  );
}

function Child({ call: { child, details, arguments: given } }: { call: Call }) {
  const { state } = useConversation();
  const sessionId = useContext(Within) ?? state.sessionId;
  // A call that only collects an answer names the turn of an earlier one.
  const stored = given.task ? details?.child : undefined;
  const name = (child ?? stored)?.name;
  return name ? (
    <Fold key={!child} class="agent-child" summary={`Sub-agent ${name}`} open={!!child}>
      {() =>
        child ? <Retold turn={child.turn} /> : <StoredTurn sessionId={sessionId!} turnId={stored!.turn} />
      }
    </Fold>
  ) : null;
}

const PartView = pure(({ part }: { part: Part }) => {
  switch (part.kind) {
    case 'reply':
      return <ReplyView reply={part} />;
    case 'call':
      return <CallCard call={part}>{part.name === 'delegate' && <Child call={part} />}</CallCard>;
    case 'request':
      return <RequestCard request={part.request} />;
    case 'steer':
      return (
        <div class="agent-user">
          {part.text}
          <Attached attachments={part.attachments} />
        </div>
      );
    case 'notice':
      return <div class="agent-notice">{withCode(part.text)}</div>;
  }
});

function Replayed({ parts }: { parts: Part[] }) {
  const replies = parts.filter(part => part.kind === 'reply');
  const origin = replies.findLast(reply => reply.replayed)?.replayed;
  return origin ? (
    <div class="agent-notice agent-replayed">
      <Icon path={mdiReplay} />
      {replies.every(reply => reply.replayed) ? 'Replayed' : 'Partly replayed'} from {origin.date},{' '}
      {origin.model}
    </div>
  ) : null;
}

/** With no model, the answer is the call's result: a sentence, and then any code and traceback. */
function Report({ call }: { call: Call }) {
  const [first, ...rest] = terminal((call.details?.withheld ?? call).text)
    .trimEnd()
    .split('\n');
  return (
    <>
      <div>{first}</div>
      {rest.length > 0 && <Code code={rest.join('\n')} />}
    </>
  );
}

function CarryOut() {
  const conversation = useConversation();
  const [sent, setSent] = useState(false);
  async function go() {
    setSent(true);
    conversation.focus();
    setSent(await conversation.send({ message: '/go' }));
  }
  return (
    <div class="agent-buttons">
      <button
        class="agent-button agent-primary"
        title="Go on in the coding scope"
        disabled={sent}
        onClick={go}
      >
        <Icon path={mdiPlay} />
        Carry out the plan
      </button>
    </div>
  );
}

export interface Props {
  turn: Turn;
  last: boolean;
  /** No run is in progress, so the conversation may fork. */
  idle: boolean;
  planning: boolean;
  onInspect(turnId: string, screen: 'sent' | 'branches'): void;
}

function Actions({ turn, last, idle, onInspect }: Props) {
  const conversation = useConversation();
  const { id, message, usage, parts } = turn;
  const asked = turn.model !== NO_MODEL && parts.some(part => part.kind === 'reply' && !part.replayed);
  function send(message: string, replaces?: string) {
    conversation.focus();
    void conversation.send({ message, replaces });
  }
  return (
    <div class="agent-actions">
      {answerOf(turn) && <CopyButton label="Copy the answer" text={() => answerOf(turn)} />}
      {last && idle && <IconButton icon={mdiRefresh} label="Regenerate" onClick={() => send(message, id)} />}
      {asked && (
        <IconButton icon={mdiCodeJson} label="What the model saw" onClick={() => onInspect(id, 'sent')} />
      )}
      {idle && (
        <IconButton icon={mdiSourceBranch} label="Fork from here" onClick={() => onInspect(id, 'branches')} />
      )}
      {last && idle && parts.some(part => part.kind === 'call' && part.details?.undoable) && (
        <button class="agent-quiet" onClick={() => send('/undo')}>
          <Icon path={mdiUndo} />
          Undo this turn
        </button>
      )}
      {!!usage?.input_tokens && (
        <span class="agent-spent" title={`${turn.model ?? ''}\n${spentInFull(usage)}`.trim()}>
          {spent(usage)}
        </span>
      )}
    </div>
  );
}

export const TurnView = pure((props: Props) => {
  const { turn, last, idle, planning } = props;
  const unasked = turn.model === NO_MODEL;
  const running = turn.status === 'running';
  const asking = turn.parts.some(part => part.kind === 'request');
  const planned = planning && last && turn.status === 'done' && !turn.command && !unasked && answerOf(turn);
  const reported = unasked && turn.status !== 'cancelled' && turn.parts.find(part => part.kind === 'call');
  // Requests come and go between the other parts, which must keep their keys to stay unfolded.
  let position = 0;
  return (
    <article class="agent-turn" aria-busy={running && !asking} data-status={turn.status}>
      {turn.message && <UserMessage turn={turn} editable={idle && !turn.command} />}
      <span class="agent-unseen">Agent: </span>
      {turn.parts
        .filter(part => !unasked || part.kind !== 'reply')
        .map(part => (
          <PartView key={part.kind === 'request' ? part.request.id : position++} part={part} />
        ))}
      {running && !asking && <div class="agent-working" role="img" aria-label="Working" />}
      {turn.status === 'cancelled' && <div class="agent-notice">Stopped.</div>}
      {!running &&
        turn.status !== 'cancelled' &&
        (reported && reported.text ? <Report call={reported} /> : <Problem text={turn.error} />)}
      <Replayed parts={turn.parts} />
      <Downloads files={turn.files} />
      {planned && <CarryOut />}
      {!running && !turn.command && <Actions {...props} />}
    </article>
  );
});
