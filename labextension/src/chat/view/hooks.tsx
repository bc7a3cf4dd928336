import { createContext, type FunctionComponent } from 'preact';
import { useContext, useEffect, useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { type Conversation, runningTurn, type State } from '../conversation';
import type { Extras } from '../host';

export const ConversationContext = createContext<Conversation>(null!);
export const useConversation = () => useContext(ConversationContext);

/** Draws again only when a prop changes. Each use must always pass the same props. */
export function pure<Props extends object>(View: FunctionComponent<Props>): FunctionComponent<Props> {
  return props => useMemo(() => <View {...props} />, Object.values(props));
}

const FIRST_DELAY = 25;
const LONGEST_REST = 1000;

/** The conversation's state. During a run it rests twice as long as each draw took, for the user's sake. */
export function usePacedState(conversation: Conversation): State {
  const [state, setState] = useState(conversation.state);
  useLayoutEffect(() => {
    let resting = false;
    function draw() {
      const [drawn, start] = [conversation.state, performance.now()];
      setState(drawn);
      const wake = () => (drawn === conversation.state ? (resting = false) : draw());
      const rest = () => setTimeout(wake, Math.min(2 * (performance.now() - start), LONGEST_REST));
      requestAnimationFrame(() => setTimeout(rest));
    }
    conversation.onChange = () => {
      const { state } = conversation;
      if (!state.queued.length && !runningTurn(state)) return setState(state);
      // A message that was just sent gets to the model before the page is busy drawing it.
      if (!resting) setTimeout(draw, FIRST_DELAY);
      resting = true;
    };
  }, [conversation]);
  return state;
}

const extras: Partial<Extras> = {};

/** A heavy library, once it has loaded. Until then, or if it can't load, the caller shows plain text. */
export function useExtra<Name extends keyof Extras>(name: Name): Extras[Name] | undefined {
  const { host } = useConversation();
  const [extra, setExtra] = useState<Extras[Name] | undefined>(extras[name]);
  useEffect(() => {
    if (!extra) host.load(name).then(module => setExtra((extras[name] = module)), console.warn);
  }, [name]);
  return extra;
}

/** The answer to the latest `ask`; an earlier one that arrives late is dropped. */
export function useAnswer<T>(ask: () => Promise<T> | undefined, inputs: unknown[], delay = 0) {
  const [answer, setAnswer] = useState<{ value?: T; error?: string }>({});
  useEffect(() => {
    let latest = true;
    const timer = setTimeout(async () => {
      const next = await Promise.resolve(ask()).then(
        value => ({ value }),
        error => ({ error: error.message }),
      );
      if (latest) setAnswer(next);
    }, delay);
    return () => {
      latest = false;
      clearTimeout(timer);
    };
  }, inputs);
  return answer;
}

/** A ref whose element takes the focus when it appears. */
export function useFocus<Target extends HTMLElement>() {
  const ref = useRef<Target>(null);
  useLayoutEffect(() => ref.current?.focus(), []);
  return ref;
}
