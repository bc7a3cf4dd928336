import type { SkillChange } from '../api';
import type { State } from '../conversation';
import { Code } from '../markdown/code';
import { Fold, Problem } from './controls';
import { useAnswer, useConversation } from './hooks';
import { useEdits, whereOf } from './screen';

const ACTIONS = {
  proposed: ['Accept', 'Reject'],
  untrusted: [],
  active: ['Archive'],
  stale: ['Restore', 'Archive'],
  archived: ['Restore'],
};
const ACTIVATES_FROM = 0.3;

export default function Skills({ state }: { state: State }) {
  const { client } = useConversation().host;
  const { edits, edit, busy, frame } = useEdits();
  const where = whereOf(state);
  const { value, error } = useAnswer(
    () => client.call('GET skills', where),
    [where.session, where.workspace, edits],
  );
  const button = (label: string, name = '') => (
    <button
      class="agent-button"
      aria-label={`${label} ${name}`.trim()}
      disabled={busy}
      onClick={() =>
        edit(() =>
          client.call('POST skills', {
            body: { ...where, name, action: label.toLowerCase() as SkillChange['action'] },
          }),
        )
      }
    >
      {label}
    </button>
  );
  const skills = value?.skills.toSorted((a, b) => +(b.state === 'proposed') - +(a.state === 'proposed'));
  return (
    <div {...frame}>
      <Problem text={error ?? value?.problems.join('\n')} />
      {(value?.trusted || skills?.some(skill => skill.state === 'untrusted')) && (
        <div class="agent-card">
          {value?.trusted
            ? "This project's skills are trusted, and so are any that it gets later."
            : 'This project has skills of its own. They instruct the agent, so read them first. Trust also covers later ones.'}
          <div class="agent-buttons">{button(value?.trusted ? 'Untrust' : 'Trust')}</div>
        </div>
      )}
      {skills?.length === 0 && (
        <p class="agent-notice">No skills yet. Put a folder with a SKILL.md in .agent/skills.</p>
      )}
      <ul aria-label="Skills">
        {skills?.map(({ name, description, body, path, state, confidence, kept, lost }) => {
          const weak = state === 'active' && confidence < ACTIVATES_FROM;
          return (
            <li key={`${path} ${name}`} class="agent-record">
              <b>{name}</b>
              <small data-outcome={state}>{state}</small>
              <span>{description}</span>
              {ACTIONS[state].length > 0 && state !== 'proposed' && (
                <small>
                  {Math.round(confidence * 100)}% confidence · {kept} kept, {lost} lost
                  {weak && ' · too low to activate'}
                </small>
              )}
              <Fold summary="Instructions" open={state === 'proposed'}>
                {() => (
                  <>
                    <Code code={body} />
                    <small>{path || 'Once accepted, it is used in all your workspaces.'}</small>
                  </>
                )}
              </Fold>
              <div class="agent-buttons">
                {ACTIONS[weak ? 'stale' : state].map(label => button(label, name))}
              </div>
            </li>
          );
        })}
      </ul>
    </div>
  );
}
