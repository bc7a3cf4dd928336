import { mdiAlert } from '@mdi/js';
import { useState } from 'preact/hooks';
import type { Answer, Decision, RequestEvent } from '../api';
import { DECISIONS } from '../decisions';
import { Code } from '../markdown/code';
import { Markdown } from '../markdown/markdown';
import { Arguments } from './call';
import { Icon, onKeys } from './controls';
import { useConversation } from './hooks';

/** An approval or a question. It never takes the focus: a key meant for a cell must not answer it. */
export function RequestCard({ request }: { request: RequestEvent }) {
  const conversation = useConversation();
  const [text, setText] = useState('');
  const [sent, setSent] = useState(false);
  const approval = request.kind === 'approval';

  async function answer(answer: Answer) {
    setSent(true);
    conversation.focus();
    setSent(await conversation.attempt(() => conversation.host.client.answer(request.id, answer)));
  }
  const submitText = () => text.trim() && answer({ decision: approval ? 'deny' : 'once', text });
  const hint = approval ? 'Or say what to do instead' : 'Your answer';

  return (
    <fieldset
      class="agent-request"
      data-dangerous={request.dangerous}
      disabled={sent}
      aria-label={approval ? 'Approval' : 'Question'}
    >
      {approval ? (
        <>
          <p>
            {request.dangerous && <Icon path={mdiAlert} />}
            {request.text}
          </p>
          {request.preview ? (
            <Code code={request.preview} language={request.language} />
          ) : (
            <Arguments values={request.arguments} />
          )}
        </>
      ) : (
        <Markdown text={request.text} />
      )}
      <div class="agent-buttons">
        {request.options.map((option, index) => (
          <button
            class={`agent-button ${approval && !index && !request.dangerous ? 'agent-primary' : ''}`}
            onClick={() =>
              answer(
                approval
                  ? { decision: option as Decision, text: option === 'deny' ? text : '' }
                  : { decision: 'once', text: option },
              )
            }
          >
            {approval ? DECISIONS[option as Decision] : option}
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
