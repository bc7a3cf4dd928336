import {
  mdiArrowLeft,
  mdiBookOpenOutline,
  mdiChartBar,
  mdiClose,
  mdiCreationOutline,
  mdiDotsHorizontal,
  mdiHistory,
  mdiPlus,
  mdiPowerPlugOutline,
  mdiSchoolOutline,
  mdiShieldCheckOutline,
  mdiSourceBranch,
  mdiSwapVertical,
} from '@mdi/js';
import { useCallback, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { State } from '../conversation';
import { Composer } from './composer';
import { onKeys } from '../keys';
import { Icon, IconButton, Problem } from './controls';
import { useFileTarget } from './files';
import { useAnswer, useConversation, usePacedState } from './hooks';
import { Log } from './log';
import { Option, Picker } from './pickers';
import { Announcer, HubNotices, Meters } from './status';
import { Terms } from './terms';

/** Those with an icon are in the menu. */
const SCREENS = {
  sessions: { title: 'Sessions', load: () => import('./sessions') },
  setup: { title: 'Add a provider', load: () => import('./setup') },
  sent: { title: 'What the model saw', load: () => import('./sent') },
  workspaces: { title: 'Workspaces', load: () => import('./workspaces') },
  memory: { title: 'Memory', icon: mdiBookOpenOutline, load: () => import('./memory') },
  skills: { title: 'Skills', icon: mdiSchoolOutline, load: () => import('./skills') },
  branches: { title: 'Branches', icon: mdiSourceBranch, load: () => import('./branches') },
  transfer: { title: 'Export, import', icon: mdiSwapVertical, load: () => import('./transfer') },
  usage: { title: 'Usage', icon: mdiChartBar, load: () => import('./usage') },
  servers: { title: 'MCP servers', icon: mdiPowerPlugOutline, load: () => import('./servers') },
  permissions: { title: 'Permissions', icon: mdiShieldCheckOutline, load: () => import('./permissions') },
};
type Screen = { name: keyof typeof SCREENS; turnId?: string };

/** A screen's code loads when it is first opened. */
function ScreenView({ name, ...props }: Screen & { state: State }) {
  const { value: View, error } = useAnswer(async () => (await SCREENS[name].load()).default, []);
  return <div class="agent-screen">{View ? <View {...props} /> : <Problem text={error} />}</div>;
}

function Welcome() {
  return (
    <div class="agent-welcome">
      <Icon path={mdiCreationOutline} />
      <h2>What shall we work on?</h2>
      <p>The agent can read your files, write code and run it.</p>
      <p>
        Type <kbd>@</kbd> to point at a variable, cell or file, and <kbd>/</kbd> for commands.
      </p>
    </div>
  );
}

export function Chat() {
  const conversation = useConversation();
  const state = usePacedState(conversation);
  const { providers, sessionId, settings } = state;
  const root = useRef<HTMLDivElement>(null!);
  const [screen, setScreen] = useState<Screen>();
  const [focusRequests, setFocusRequests] = useState(0);

  conversation.focus = () => {
    setScreen(undefined);
    setFocusRequests(n => n + 1);
  };
  useLayoutEffect(() => {
    if (focusRequests) root.current.querySelector<HTMLElement>('.agent-composer textarea')?.focus();
  }, [focusRequests]);
  useLayoutEffect(() => {
    // What had the focus is now inert.
    if (screen) root.current.querySelector('button')?.focus();
  }, [screen]);

  const back = () => conversation.focus();
  const toggleSessions = () => (screen?.name === 'sessions' ? back() : setScreen({ name: 'sessions' }));
  const inspect = useCallback((turnId: string, name: Screen['name']) => setScreen({ name, turnId }), []);

  const empty = !state.turns.length && !state.queued.length;
  const firstRun = providers && !providers.model && !settings.model;
  const title = screen
    ? SCREENS[screen.name].title
    : settings.title || state.turns.find(turn => !turn.command)?.message.slice(0, 80) || 'Agent';
  return (
    <div
      ref={root}
      class="agent-chat"
      {...useFileTarget()}
      onKeyDown={onKeys({ Escape: screen && back })}
      onFocusIn={event => root.current.contains(event.relatedTarget as Node) || conversation.refresh()}
    >
      <div class="agent-header">
        {screen && <IconButton icon={mdiArrowLeft} label="Back to the conversation" onClick={back} />}
        <h2 title={title}>{title}</h2>
        <IconButton
          icon={mdiPlus}
          label="New conversation"
          onClick={() => (conversation.open(null), back())}
        />
        <IconButton icon={mdiHistory} label="Sessions" onClick={toggleSessions} />
        <Picker name="More" icon={mdiDotsHorizontal}>
          {close => (
            <div role="menu">
              {Object.entries(SCREENS).map(
                ([name, entry]) =>
                  'icon' in entry && (
                    <Option
                      name={entry.title}
                      icon={entry.icon}
                      onClick={() => (close(), setScreen({ name } as Screen))}
                    />
                  ),
              )}
            </div>
          )}
        </Picker>
      </div>
      <Problem text={state.problem}>
        <IconButton icon={mdiClose} label="Dismiss" onClick={conversation.dismiss} />
      </Problem>
      <div class="agent-body">
        <div class="agent-main" inert={!!screen}>
          {!empty && <Log key={`${sessionId} ${state.openedAt}`} state={state} onInspect={inspect} />}
          {empty &&
            (firstRun ? (
              <ScreenView name="setup" state={state} />
            ) : providers && !state.loading ? (
              <Welcome />
            ) : (
              <div class="agent-welcome" />
            ))}
          <div class="agent-footer agent-column">
            <Terms state={state} onWorkspaces={() => setScreen({ name: 'workspaces' })} />
            <Composer state={state} onSetUp={() => setScreen({ name: 'setup' })} />
            <Meters state={state} />
            <HubNotices state={state} />
          </div>
        </div>
        {screen && <ScreenView key={screen.name} {...screen} state={state} />}
      </div>
      <Announcer state={state} />
    </div>
  );
}
