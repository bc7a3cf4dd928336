/** What the screens that load on demand share. */

import { mdiRadioboxBlank, mdiRadioboxMarked } from '@mdi/js';
import type { ComponentChildren } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { State } from '../conversation';
import { Icon, onKeys, Problem } from './controls';
import { useConversation } from './hooks';

const HUES = ['#3b82d6', '#e07b1a', '#2a9d6f', '#c9508f', '#8a6be0', '#a88c00', '#1aa3b8', '#d9534a'];
export const hue = (index: number) => HUES[index % HUES.length];
export const counted = (n: number, noun: string) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;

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
  return { edits, edit, busy, refocus, frame: { ref, class: 'agent-settings agent-stack', tabIndex: -1 } };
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

interface FormProps {
  name: string;
  action: string;
  submit(field: (name: string) => string, fields: FormData): Promise<unknown>;
  onEnd(): void;
  children: ComponentChildren;
}

/** It stays open, with what was typed, if `submit` fails. */
export function Form({ name, action, submit, onEnd, children }: FormProps) {
  const [{ busy, error }, setState] = useState<{ busy?: boolean; error?: string }>({});
  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    if (busy) return;
    const fields = new FormData(event.target as HTMLFormElement);
    setState({ busy: true });
    submit(name => String(fields.get(name) ?? '').trim(), fields).then(onEnd, error =>
      setState({ error: error.message }),
    );
  }
  return (
    <form class="agent-card" aria-label={name} onSubmit={onSubmit} onKeyDown={onKeys({ Escape: onEnd })}>
      {children}
      <Problem text={error} />
      <div class="agent-buttons">
        <button class="agent-button agent-primary">{action}</button>
        <button type="button" class="agent-button" onClick={onEnd}>
          Cancel
        </button>
      </div>
    </form>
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
