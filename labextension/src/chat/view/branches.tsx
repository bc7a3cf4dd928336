import { mdiSourceMerge } from '@mdi/js';
import type { Session } from '../api';
import { runningTurn, type State } from '../conversation';
import { IconButton, Problem } from './controls';
import { ago } from './format';
import { useAnswer, useConversation } from './hooks';
import { Choice, counted, useEdits } from './screen';

type Branch = Record<'head' | 'prompt' | 'last_message', string> &
  Record<'turns' | 'shared_turns' | 'updated', number> & { current: boolean };

/** With `turnId`, it first offers to fork there. */
export default function Branches({ state, turnId }: { state: State; turnId?: string }) {
  const conversation = useConversation();
  const { client } = conversation.host;
  const { edit, busy, frame } = useEdits();
  const path = `sessions/${state.sessionId}`;
  const running = !!runningTurn(state);
  const { value, error } = useAnswer(
    async () =>
      state.sessionId ? (await client.call<{ branches: Branch[] }>('GET', `${path}/branches`)).branches : [],
    [path, running],
  );
  const disabled = busy || running;
  const from = state.turns.find(turn => turn.id === turnId);
  const go = (verb: string, body: object) => () =>
    edit(async () => {
      await conversation.open((await client.call<Session>('POST', `${path}/${verb}`, body)).id);
      conversation.focus();
    });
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
              <button
                class="agent-button"
                disabled={disabled}
                onClick={go('fork', { turn: turnId, new_session: !!isNew })}
              >
                {label}
              </button>
            ))}
          </div>
        </div>
      )}
      <Problem text={error} />
      <ul aria-label="Branches">
        {value?.map(({ head, prompt, last_message, turns, shared_turns, updated, current }, index) => (
          <li key={head}>
            <Choice
              name={`${index + 1}. ${prompt}`}
              notes={[last_message, `${counted(turns, 'turn')}, ${shared_turns} shared · ${ago(updated)}`]}
              chosen={current}
              disabled={disabled}
              onClick={current ? () => conversation.focus() : go('switch', { turn: head })}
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
        ))}
      </ul>
      <p class="agent-notice">
        {running && 'Stop the run to change branches. '}
        Editing a message, or “Fork from here” under an answer, begins a branch. Merging adds a branch's
        summary to the current one. Files and variables stay as they are.
      </p>
    </div>
  );
}
