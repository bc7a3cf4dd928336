import { useEffect, useRef } from 'preact/hooks';
import type { State } from '../conversation';
import { useConversation } from './hooks';

/** What a JupyterHub gateway says: the budget that is left, and whether it keeps transcripts. */
export function HubNotices({ state }: { state: State }) {
  const conversation = useConversation();
  const notices = state.providers?.notices ?? [];
  const ended = state.turns.filter(turn => turn.status !== 'running').length;
  const counted = useRef(ended);
  useEffect(() => {
    if (notices.length && ended > counted.current) void conversation.loadCatalogues();
    counted.current = ended;
  }, [ended]);
  if (!notices.length) return null;
  return (
    <div class="agent-hub-notices" role="note" aria-label="From your Hub">
      {notices.map(notice => (
        <div key={notice}>{notice}</div>
      ))}
    </div>
  );
}
