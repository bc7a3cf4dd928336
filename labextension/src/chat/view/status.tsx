import { useEffect, useRef } from 'preact/hooks';
import { runningTurn, type State } from '../conversation';
import { answerOf } from '../transcript';
import { count, spent, spentInFull, total } from '../format';
import { useConversation } from './hooks';

/** What the conversation has cost, and how full the model's context is. */
export function Meters({ state: { turns, contextWindow, offline } }: { state: State }) {
  const usage = total(turns.flatMap(turn => turn.usage ?? []));
  const used = turns.findLast(turn => turn.context)?.context;
  const share = used && contextWindow ? Math.min(used / contextWindow, 1) : undefined;
  return (
    <div class="agent-meters">
      {offline ? (
        <span role="status">Reconnecting…</span>
      ) : (
        <span title={spentInFull(usage)}>{usage.input_tokens > 0 && spent(usage)}</span>
      )}
      {used && (
        <span
          title={`${count(used)}${contextWindow ? ` of ${count(contextWindow)}` : ''} tokens in the model's context`}
        >
          {share !== undefined && <progress value={share} aria-label="Context used" />}
          {share === undefined ? `${count(used)} in` : `${Math.ceil(share * 100)}%`} context
        </span>
      )}
    </div>
  );
}

/** What a JupyterHub gateway says: the budget that is left, and whether it keeps transcripts. */
export function HubNotices({ state }: { state: State }) {
  const conversation = useConversation();
  const notices = state.providers?.notices ?? [];
  const ended = state.turns.filter(turn => turn.status !== 'running').length;
  const counted = useRef(ended);
  useEffect(() => {
    if (notices.length && ended > counted.current) void conversation.loadCatalogues();
    counted.current = ended;
  }, [ended]);
  return notices.length ? (
    <div class="agent-hub-notices" role="note" aria-label="From your Hub">
      {notices.join('\n')}
    </div>
  ) : null;
}

const OUTCOMES = {
  running: 'is working',
  done: 'finished',
  cancelled: 'was stopped',
  limit: 'met a limit',
  failed: 'failed',
};

/** Tells a screen reader of each request and each whole answer, but not of a session's history. */
export function Announcer({ state }: { state: State }) {
  const turn = runningTurn(state) ?? state.turns.findLast(({ id }) => id === state.heard);
  const request = turn?.parts.find(part => part.kind === 'request')?.request;
  let text = '';
  if (request)
    text =
      request.kind === 'approval'
        ? `Approval needed for ${request.name}${request.child ? `, by ${request.child}` : ''}.${request.dangerous ? ' It is destructive.' : ''}`
        : 'The agent has a question.';
  else if (turn)
    text = `The agent ${OUTCOMES[turn.status]}. ${turn.status === 'running' ? '' : answerOf(turn)}`;
  return (
    <div class="agent-unseen" aria-live="polite">
      {text}
    </div>
  );
}
