import { render } from 'preact';
import type { Prompt } from './api';
import type { Source } from './attachments';
import { Conversation } from './conversation';
import type { Host } from './host';
import { Chat } from './view/chat';
import { ConversationContext } from './view/hooks';

/** Draw the chat in `element`, on a session or a new conversation. */
export function mount(element: HTMLElement, host: Host, sessionId: string | null) {
  const conversation = new Conversation(host);
  void conversation.open(sessionId);
  render(
    <ConversationContext.Provider value={conversation}>
      <Chat />
    </ConversationContext.Provider>,
    element,
  );
  return {
    focus: () => conversation.focus(),
    send: (prompt: Prompt) => conversation.send(prompt),
    attach: (sources: Source[]) => conversation.attachments.add(sources),
    /** The host's `place` has changed. */
    moved: () => conversation.locate(),
    dispose() {
      conversation.close();
      render(null, element);
    },
  };
}
