import { mdiArrowDown } from '@mdi/js';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { runningTurn, scopeOf, type State } from '../conversation';
import { IconButton } from './controls';
import { type Props, TurnView } from './turn';

/** A long session opens with this many turns drawn, and the others follow as the user scrolls to them. */
const PAGE = 10;
const NEAR_MORE = 200;
const NEAR_END = 8;

export function Log({ state, onInspect }: { state: State } & Pick<Props, 'onInspect'>) {
  const { turns, queued } = state;
  const scroller = useRef<HTMLDivElement>(null!);
  const position = useRef({ top: 0, fromEnd: 0, following: true, opened: false }).current;
  const [away, setAway] = useState(false);
  const openedAt = turns.findIndex(turn => turn.id === state.openedAt);
  const [wanted, setFirst] = useState(openedAt < 0 ? turns.length - PAGE : openedAt);
  const first = Math.max(0, Math.min(wanted, turns.length - PAGE));
  const upTo = (index: number) => (index < turns.length ? index : Infinity);
  const [end, setEnd] = useState(openedAt < 0 ? Infinity : upTo(openedAt + PAGE));
  const later = end < Infinity;

  function toEnd() {
    position.following = true;
    scroller.current.scrollTop = scroller.current.scrollHeight;
    position.top = scroller.current.scrollTop;
  }

  function toLatest() {
    if (later) {
      position.fromEnd = 0;
      setFirst(turns.length - PAGE);
      setEnd(Infinity);
    }
    toEnd();
  }

  const showLater = () => setEnd(upTo(end + PAGE));
  function showEarlier() {
    position.fromEnd = scroller.current.scrollHeight - scroller.current.scrollTop;
    setFirst(first - PAGE);
  }

  function onScroll() {
    // A scroll event can arrive after the log was replaced.
    if (!scroller.current) return;
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const below = scrollHeight - scrollTop - clientHeight;
    if (later && below < NEAR_MORE) showLater();
    if (!later && below < NEAR_END) position.following = true;
    else if (scrollTop < position.top) position.following = false;
    position.top = scrollTop;
    setAway(!position.following);
    if (first && scrollTop < NEAR_MORE && !position.following) showEarlier();
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => position.following && toEnd());
    observer.observe(scroller.current);
    observer.observe(scroller.current.firstElementChild!);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    scroller.current.scrollTop = scroller.current.scrollHeight - position.fromEnd;
  }, [wanted]);
  useLayoutEffect(() => {
    const turn = !position.opened && scroller.current.querySelectorAll('article')[openedAt - first];
    position.opened = true;
    if (!turn) return toLatest();
    position.following = false;
    position.top = scroller.current.scrollTop = turn.offsetTop;
  }, [turns.at(-1)?.id]);

  const idle = !runningTurn(state);
  return (
    <div class="agent-log-frame">
      {/* A live log would read out every token; the chat announces whole answers instead. */}
      <div
        ref={scroller}
        class="agent-log"
        role="log"
        aria-live="off"
        aria-label="Conversation"
        tabIndex={0}
        onScroll={onScroll}
      >
        <div class="agent-column">
          {first > 0 && (
            <button class="agent-quiet agent-earlier" onClick={showEarlier}>
              Show earlier messages
            </button>
          )}
          {turns.slice(first, end).map(turn => (
            <TurnView
              key={turn.id}
              turn={turn}
              last={turn === turns.at(-1)}
              idle={idle}
              planning={scopeOf(state) === 'plan'}
              onInspect={onInspect}
            />
          ))}
          {later && (
            <button class="agent-quiet agent-earlier" onClick={showLater}>
              Show later messages
            </button>
          )}
          {queued.map(message => (
            <div class="agent-user agent-queued">{message}</div>
          ))}
        </div>
      </div>
      {(away || later) && (
        <IconButton class="agent-to-end" icon={mdiArrowDown} label="Go to the latest" onClick={toLatest} />
      )}
    </div>
  );
}
