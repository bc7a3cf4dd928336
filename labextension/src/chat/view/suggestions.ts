import { mdiCardTextOutline, mdiFileOutline, mdiSlashForward, mdiVariable } from '@mdi/js';
import type { State } from '../conversation';
import { useAnswer, useConversation } from './hooks';

export interface Suggestion {
  name: string;
  description: string;
  icon: string;
  /** The text before the caret, once this is accepted. */
  completed: string;
}

const KIND_ICONS = { variable: mdiVariable, cell: mdiCardTextOutline, file: mdiFileOutline };
const MENTION = /(?<=^|[\s(])@(?:"([^"\n]*)|([^\s"@]*))$/;
const TYPING_PAUSE = 60;

/** Completions of the `/command` or `@name` that ends at the caret. */
export function useSuggestions(before: string, { catalogue, sessionId }: State): Suggestion[] {
  const { host } = useConversation();
  const mention = MENTION.exec(before);
  const typed = mention ? (mention[1] ?? mention[2]) : undefined;
  const { value } = useAnswer(
    () =>
      typed === undefined
        ? undefined
        : host.client.call('GET mentions', { q: typed, ...host.place(), session: sessionId }),
    [typed],
    TYPING_PAUSE,
  );

  if (/^\/\S*$/.test(before)) {
    return (catalogue?.commands ?? [])
      .toSorted((a, b) => a.name.localeCompare(b.name))
      .map(({ name, description }) => ({ name, description, icon: mdiSlashForward, completed: `/${name} ` }))
      .filter(({ completed }) => completed.startsWith(before));
  }
  if (!mention || typed === undefined) return [];
  // The list may still answer what was typed a moment ago.
  return (value?.mentions ?? [])
    .filter(({ name, description }) => `${name} ${description}`.toLowerCase().includes(typed.toLowerCase()))
    .map(({ name, description, kind }) => {
      const quote = /\s/.test(name) ? '"' : '';
      const end = name.endsWith('/') ? '' : `${quote} `;
      const completed = `${before.slice(0, mention.index)}@${quote}${name}${end}`;
      return { name, description, icon: KIND_ICONS[kind], completed };
    });
}
