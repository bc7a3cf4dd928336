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
import { Icon, IconButton, onKeys, Problem } from './controls';
import { useFileTarget } from './files';
import { HubNotices } from './hub';
import { useAnswer, useConversation, usePacedState } from './hooks';
import { Log } from './log';
import { Option, Picker } from './pickers';
import { SentRequests } from './sent';
import { Sessions } from './sessions';
import { Setup } from './setup';
import { Announcer, Meters } from './status';
import { Terms } from './terms';

type Screen = { name: keyof typeof TITLES; turnId?: string };
const TITLES = {
  sessions: 'Sessions',
  setup: 'Add a provider',
  sent: 'What the model saw',
  workspaces: 'Workspaces',
  memory: 'Memory',
  skills: 'Skills',
  branches: 'Branches',
  transfer: 'Export, import',
  usage: 'Usage',
  servers: 'MCP servers',
  permissions: 'Permissions',
};
const RARE = {
  workspaces: () => import('./workspaces'),
  memory: () => import('./memory'),
  skills: () => import('./skills'),
  branches: () => import('./branches'),
  transfer: () => import('./transfer'),
  usage: () => import('./usage'),
  servers: () => import('./servers'),
  permissions: () => import('./permissions'),
};
const MENU = [
  ['memory', mdiBookOpenOutline],
  ['skills', mdiSchoolOutline],
  ['branches', mdiSourceBranch],
  ['transfer', mdiSwapVertical],
  ['usage', mdiChartBar],
  ['servers', mdiPowerPlugOutline],
  ['permissions', mdiShieldCheckOutline],
] as const;
const isRare = (name: string): name is keyof typeof RARE => name in RARE;

/** A screen whose code loads when it is first opened. */
function Rare({ name, ...props }: { name: keyof typeof RARE; state: State; turnId?: string }) {
  const { value: View, error } = useAnswer(async () => (await RARE[name]()).default, []);
  return View ? <View {...props} /> : <Problem text={error} />;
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
    if (screen && screen.name !== 'sessions') root.current.querySelector('button')?.focus();
  }, [screen]);

  const back = () => conversation.focus();
  const toggleSessions = () => (screen?.name === 'sessions' ? back() : setScreen({ name: 'sessions' }));
  const inspect = useCallback((turnId: string, name: Screen['name']) => setScreen({ name, turnId }), []);
  function open(id: string | null) {
    void conversation.open(id);
    back();
  }

  const empty = !state.turns.length && !state.queued.length;
  const firstRun = providers && !providers.model && !settings.model;
  const title = screen
    ? TITLES[screen.name]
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
        <IconButton icon={mdiPlus} label="New conversation" onClick={() => open(null)} />
        <IconButton icon={mdiHistory} label="Sessions" onClick={toggleSessions} />
        <Picker name="More" icon={mdiDotsHorizontal}>
          {close => (
            <div role="menu">
              {MENU.map(([name, icon]) => (
                <Option name={TITLES[name]} icon={icon} onClick={() => (close(), setScreen({ name }))} />
              ))}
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
              <Setup providers={providers} lock={state.catalogue?.locks.providers} onDone={back} />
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
        {screen && (
          <div class="agent-screen">
            {screen.name === 'sessions' && <Sessions onOpen={open} />}
            {screen.name === 'setup' && <Setup providers={providers!} onDone={back} />}
            {isRare(screen.name) && (
              <Rare key={screen.name} name={screen.name} state={state} turnId={screen.turnId} />
            )}
            {screen.name === 'sent' && sessionId && (
              <SentRequests sessionId={sessionId} turnId={screen.turnId!} />
            )}
          </div>
        )}
      </div>
      <Announcer state={state} />
    </div>
  );
}
