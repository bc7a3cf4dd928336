import { mdiArrowLeft, mdiClose, mdiCreationOutline, mdiHistory, mdiPlus } from '@mdi/js';
import { useCallback, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { Composer } from './composer';
import { Icon, IconButton, onKeys, Problem } from './controls';
import { useConversation, usePacedState } from './hooks';
import { Log } from './log';
import { SentRequests } from './sent';
import { Sessions } from './sessions';
import { Setup } from './setup';
import { Announcer, Meters } from './status';

type Screen = { name: 'sessions' | 'setup' } | { name: 'sent'; turnId: string };
const TITLES = { sessions: 'Sessions', setup: 'Add a provider', sent: 'What the model saw' };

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
  const inspect = useCallback((turnId: string) => setScreen({ name: 'sent', turnId }), []);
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
      onKeyDown={onKeys({ Escape: screen && back })}
      onFocusIn={event => root.current.contains(event.relatedTarget as Node) || conversation.refresh()}
    >
      <div class="agent-header">
        {screen && <IconButton icon={mdiArrowLeft} label="Back to the conversation" onClick={back} />}
        <h2 title={title}>{title}</h2>
        <IconButton icon={mdiPlus} label="New conversation" onClick={() => open(null)} />
        <IconButton
          icon={mdiHistory}
          label="Sessions"
          onClick={() => (screen?.name === 'sessions' ? back() : setScreen({ name: 'sessions' }))}
        />
      </div>
      <Problem text={state.problem}>
        <IconButton icon={mdiClose} label="Dismiss" onClick={conversation.dismiss} />
      </Problem>
      <div class="agent-body">
        <div class="agent-main" inert={!!screen}>
          {!empty && <Log key={sessionId} state={state} onInspect={inspect} />}
          {empty &&
            (firstRun ? (
              <Setup providers={providers} onDone={back} />
            ) : providers && !state.loading ? (
              <Welcome />
            ) : (
              <div class="agent-welcome" />
            ))}
          <div class="agent-footer agent-column">
            <Composer state={state} onSetUp={() => setScreen({ name: 'setup' })} />
            <Meters state={state} />
          </div>
        </div>
        {screen && (
          <div class="agent-screen">
            {screen.name === 'sessions' && <Sessions onOpen={open} />}
            {screen.name === 'setup' && <Setup providers={providers!} onDone={back} />}
            {screen.name === 'sent' && sessionId && (
              <SentRequests sessionId={sessionId} turnId={screen.turnId} />
            )}
          </div>
        )}
      </div>
      <Announcer state={state} />
    </div>
  );
}
