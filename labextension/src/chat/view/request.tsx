import { mdiAlert } from '@mdi/js';
import { useState } from 'preact/hooks';
import type { Answer, RequestEvent } from '../api';
import { asking } from '../asking';
import { Code } from '../markdown/code';
import { Markdown } from '../markdown/markdown';
import { onKeys } from '../keys';
import { Icon } from './controls';
import { useConversation } from './hooks';

/** An approval or a question. It never takes the focus: a key meant for a cell must not answer it. */
export function RequestCard({ request }: { request: RequestEvent }) {
  const conversation = useConversation();
  const [text, setText] = useState('');
  const [sent, setSent] = useState(false);
  const { approval, title, hint, choices, inWords } = asking(request);

  async function answer(body: Answer) {
    setSent(true);
    conversation.focus();
    setSent(
      await conversation.attempt(() =>
        conversation.host.client.call('POST requests/{id}', { id: request.id, body }),
      ),
    );
  }
  const submitText = () => text.trim() && answer(inWords(text));

  return (
    <fieldset class="agent-request" data-dangerous={request.dangerous} disabled={sent} aria-label={title}>
      {approval ? (
        <>
          <p>
            {request.dangerous && <Icon path={mdiAlert} />}
            {request.text}
          </p>
          <Code code={request.preview} language={request.language} />
        </>
      ) : (
        <Markdown text={request.text} />
      )}
      <div class="agent-buttons">
        {choices.map(choice => (
          <button
            class={`agent-button ${choice.primary ? 'agent-primary' : ''}`}
            onClick={() => answer(choice.answer(text))}
          >
            {choice.label}
          </button>
        ))}
      </div>
      <div class="agent-row">
        <input
          class="agent-field"
          aria-label={hint}
          placeholder={hint}
          value={text}
          onInput={event => setText(event.currentTarget.value)}
          onKeyDown={onKeys({ Enter: submitText })}
        />
        {!approval && (
          <button class="agent-button agent-primary" disabled={!text.trim()} onClick={submitText}>
            Answer
          </button>
        )}
      </div>
    </fieldset>
  );
}
