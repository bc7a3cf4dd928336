import { mdiSourceMerge } from '@mdi/js';
import type { Session } from '../api';
import { runningTurn, type State } from '../conversation';
import { IconButton, Problem } from './controls';
import { ago, counted } from '../format';
import { useAnswer, useConversation } from './hooks';
import { Choice, useEdits } from './screen';

/** With `turnId`, it first offers to fork there. */
export default function Branches({ state, turnId }: { state: State; turnId?: string }) {
  const conversation = useConversation();
  const { client } = conversation.host;
  const { edit, busy, frame } = useEdits();
  const id = state.sessionId ?? '';
  const running = !!runningTurn(state);
  const { value, error } = useAnswer(
    () => (id ? client.call('GET sessions/{id}/branches', { id }) : undefined),
    [id, running],
  );
  const disabled = busy || running;
  const from = state.turns.find(turn => turn.id === turnId);
  const go = (to: () => Promise<Session>) => () =>
    edit(async () => {
      await conversation.open((await to()).id);
      conversation.focus();
    });
  const fork = (new_session: boolean) =>
    go(() => client.call('POST sessions/{id}/fork', { id, body: { turn: turnId, new_session } }));
  const switchTo = (turn: string) =>
    go(() => client.call('POST sessions/{id}/switch', { id, body: { turn } }));
  const merge = (head: string) => () => (
    conversation.focus(),
    conversation.send({ message: `/merge ${head}` })
  );
  return (
    <div {...frame}>
      {from && (
        <div class="agent-card">
          <h3 class="agent-clamp">Fork after “{from.message.slice(0, 200)}”</h3>
          <div class="agent-buttons">
            {['In this session', 'In a new session'].map((label, isNew) => (
              <button class="agent-button" disabled={disabled} onClick={fork(!!isNew)}>
                {label}
              </button>
            ))}
          </div>
        </div>
      )}
      <Problem text={error} />
      <ul aria-label="Branches">
        {value?.branches.map(
          ({ head, prompt, last_message, turns, shared_turns, updated, current }, index) => (
            <li key={head}>
              <Choice
                name={`${index + 1}. ${prompt}`}
                notes={[last_message, `${counted(turns, 'turn')}, ${shared_turns} shared · ${ago(updated)}`]}
                chosen={current}
                disabled={disabled}
                onClick={current ? () => conversation.focus() : switchTo(head)}
              />
              {!current && (
                <IconButton
                  icon={mdiSourceMerge}
                  label={`Merge branch ${index + 1} into the current one`}
                  disabled={disabled}
                  onClick={merge(head)}
                />
              )}
            </li>
          ),
        )}
      </ul>
      <p class="agent-notice">
        {running && 'Stop the run to change branches. '}
        Editing a message, or “Fork from here” under an answer, begins a branch. Merging adds a branch's
        summary to the current one. Files and variables stay as they are.
      </p>
    </div>
  );
}
