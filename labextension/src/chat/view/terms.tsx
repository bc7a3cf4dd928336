import { mdiFolderDownloadOutline, mdiFolderOutline, mdiLockOutline, mdiNotebookOutline } from '@mdi/js';
import { runningTurn, type State } from '../conversation';
import { Icon } from './controls';
import { useConversation } from './hooks';

const ICONS = { picked: mdiFolderOutline, notebook: mdiNotebookOutline, outputs: mdiFolderDownloadOutline };
const PRIVATE = 'The model gets code, names, types and shapes, and no output, value or file content.';

function PrivacySwitch({ state }: { state: State }) {
  const conversation = useConversation();
  const locked = state.catalogue?.always_private;
  const on = locked || !!state.settings.private;
  const obstacle = locked
    ? (state.catalogue?.locks.privacy ?? 'The setting `privacy` keeps privacy mode on for every session.')
    : runningTurn(state) && "Privacy mode can't be switched during a run.";
  return (
    <button
      class="agent-quiet agent-privacy"
      role="switch"
      aria-checked={on}
      aria-disabled={!!obstacle}
      title={`Privacy mode: ${PRIVATE} ${obstacle ?? ''}`.trim()}
      onClick={() => obstacle || conversation.choose({ private: !on })}
    >
      {locked ? 'Always private' : 'Private'}
      {locked ? <Icon path={mdiLockOutline} /> : <span class="agent-switch" />}
    </button>
  );
}

/** On what terms the next message is sent: where the agent works, and whether the model gets data. */
export function Terms({ state, onWorkspaces }: { state: State; onWorkspaces(): void }) {
  const { workplace } = state;
  const name = !workplace ? 'Workspace' : workplace.kind === 'outputs' ? 'Outputs folder' : workplace.name;
  return (
    <div class="agent-terms">
      <button
        class="agent-quiet agent-workplace"
        aria-label={`Workspace: ${name}`}
        title={`The agent works in ${workplace?.path || 'a folder of its own'}`}
        onClick={onWorkspaces}
      >
        <Icon path={ICONS[workplace?.kind ?? 'picked']} />
        <span>{name}</span>
      </button>
      {state.catalogue && <PrivacySwitch state={state} />}
    </div>
  );
}
