import { mdiArrowUp, mdiStop } from '@mdi/js';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Draft } from '../attachments';
import { COMMAND, runningTurn, type State } from '../conversation';
import { onKeys } from '../keys';
import { Icon, IconButton, withCode } from './controls';
import { AttachButton, Drafts } from './files';
import { useConversation } from './hooks';
import { Pickers } from './pickers';
import { type Suggestion, useSuggestions } from './suggestions';

export function Composer({ state, onSetUp }: { state: State; onSetUp(): void }) {
  const conversation = useConversation();
  const input = useRef<HTMLTextAreaElement>(null!);
  // A page may hold several chats, each from its own copy of the view library.
  const [listId] = useState(() => `agent-${Math.random().toString(36).slice(2)}`);
  const [draft, setDraft] = useState({ empty: true, beforeCaret: '' });
  const [index, setIndex] = useState(0);
  const suggestions = useSuggestions(draft.beforeCaret, state);
  const chosen: Suggestion | undefined = suggestions[index] ?? suggestions[0];
  const running = !!runningTurn(state);

  function read() {
    const { value, selectionStart } = input.current;
    if (draft.empty && value.trim()) conversation.prepare();
    setDraft({ empty: !value.trim(), beforeCaret: value.slice(0, selectionStart) });
    setIndex(0);
  }
  const closeList = () => setDraft(draft => ({ ...draft, beforeCaret: '' }));

  function accept({ completed }: Suggestion) {
    input.current.setRangeText(completed, 0, draft.beforeCaret.length, 'end');
    read();
  }

  async function send() {
    const message = input.current.value;
    if (!message.trim()) return;
    let drafts: Draft[] = [];
    try {
      // A command has no use for files, so they wait for the next message.
      if (!COMMAND.test(message)) drafts = conversation.attachments.take();
    } catch (error) {
      return conversation.complain(error);
    }
    const sent = conversation.send({ message }, drafts);
    input.current.value = '';
    input.current.focus();
    read();
    if ((await sent) || !input.current) return;
    conversation.attachments.putBack(drafts);
    input.current.value = [message, input.current.value].filter(Boolean).join('\n');
    read();
  }

  const move = (step: number) => () => setIndex((index + step + suggestions.length) % suggestions.length);
  const keys = chosen
    ? {
        ArrowDown: move(1),
        ArrowUp: move(-1),
        Tab: () => accept(chosen),
        Enter: chosen.completed.trim() === draft.beforeCaret ? send : () => accept(chosen),
        Escape: closeList,
      }
    : { Enter: send, Escape: running && (() => conversation.stop()) };

  useLayoutEffect(() => {
    document.getElementById(`${listId}-${index}`)?.scrollIntoView({ block: 'nearest' });
  }, [index]);

  return (
    <div class="agent-composer">
      {chosen && (
        <div
          id={listId}
          class="agent-popup"
          role="listbox"
          aria-label="Suggestions"
          onMouseDown={event => event.preventDefault()}
        >
          {suggestions.map((suggestion, i) => (
            <div
              id={`${listId}-${i}`}
              class="agent-option agent-suggestion"
              role="option"
              aria-selected={suggestion === chosen}
              onClick={() => accept(suggestion)}
            >
              <Icon path={suggestion.icon} />
              <span>{suggestion.name}</span>
              <small title={suggestion.description}>{withCode(suggestion.description)}</small>
            </div>
          ))}
        </div>
      )}
      <Drafts drafts={state.drafts} />
      <textarea
        ref={input}
        dir="auto"
        aria-label="Message the agent"
        aria-autocomplete="list"
        aria-controls={chosen && listId}
        aria-activedescendant={chosen && `${listId}-${suggestions.indexOf(chosen)}`}
        placeholder={running ? 'Add to the request…' : 'Ask, @mention or /command'}
        onInput={read}
        onBlur={closeList}
        onClick={closeList}
        onKeyUp={event => ['ArrowLeft', 'ArrowRight', 'Home', 'End'].includes(event.key) && closeList()}
        onKeyDown={onKeys(keys)}
      />
      <div class="agent-composer-bar">
        <Pickers state={state} onSetUp={onSetUp} />
        <AttachButton />
        {running && (
          <IconButton
            class="agent-stop"
            icon={mdiStop}
            label="Stop"
            onClick={() => (conversation.focus(), conversation.stop())}
          />
        )}
        {!(running && draft.empty) && (
          <IconButton
            class="agent-primary"
            icon={mdiArrowUp}
            label="Send"
            disabled={draft.empty}
            onClick={send}
          />
        )}
      </div>
    </div>
  );
}
