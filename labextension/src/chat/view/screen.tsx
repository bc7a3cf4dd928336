/** What the screens share. */

import { mdiRadioboxBlank, mdiRadioboxMarked } from '@mdi/js';
import { useRef, useState } from 'preact/hooks';
import type { State } from '../conversation';
import { Icon } from './controls';
import { useConversation } from './hooks';

const HUES = ['#3b82d6', '#e07b1a', '#2a9d6f', '#c9508f', '#8a6be0', '#a88c00', '#1aa3b8', '#d9534a'];
export const hue = (index: number) => HUES[index % HUES.length];

/** The workspace of the next message. A session that follows the notebook may not have moved there yet. */
export const whereOf = ({ sessionId, workplace }: State) =>
  sessionId && workplace?.kind !== 'notebook'
    ? { session: sessionId }
    : { workspace: workplace?.path || undefined };

/** Changes made on a screen. `edits` counts them, and `frame` keeps the focus when a button goes. */
export function useEdits() {
  const conversation = useConversation();
  const ref = useRef<HTMLDivElement>(null);
  const [edits, setEdits] = useState(0);
  const [busy, setBusy] = useState(false);
  const refocus = () => ref.current?.focus({ preventScroll: true });
  async function edit(action: () => unknown) {
    refocus();
    setBusy(true);
    conversation.dismiss();
    await conversation.attempt(action);
    setBusy(false);
    setEdits(edits => edits + 1);
  }
  return { edits, edit, busy, refocus, frame: { ref, class: 'agent-sheet agent-stack', tabIndex: -1 } };
}

export function Tabs<Name extends string>(props: {
  names: Name[];
  chosen: Name;
  onPick(name: NoInfer<Name>): void;
}) {
  return (
    <div class="agent-tabs">
      {props.names.map(name => (
        <button type="button" aria-pressed={name === props.chosen} onClick={() => props.onPick(name)}>
          {name}
        </button>
      ))}
    </div>
  );
}

interface ChoiceProps {
  name: string;
  notes: string[];
  chosen: boolean;
  disabled: boolean;
  onClick(): void;
}

export function Choice({ name, notes, chosen, ...rest }: ChoiceProps) {
  return (
    <button class="agent-choice" aria-pressed={chosen} {...rest}>
      <Icon path={chosen ? mdiRadioboxMarked : mdiRadioboxBlank} />
      <span>{name}</span>
      {notes.map(note => (
        <small>{note}</small>
      ))}
    </button>
  );
}
