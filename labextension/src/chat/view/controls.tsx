import { mdiAlertCircleOutline, mdiCheck, mdiChevronRight, mdiContentCopy } from '@mdi/js';
import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import type { Image } from '../api';
import { urlOf } from '../pictures';
import { onKeys } from '../keys';
import { useConversation, useFocus } from './hooks';

export function Icon({ path, class: name = '' }: { path: string; class?: string }) {
  return (
    <svg class={`agent-icon ${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={path} />
    </svg>
  );
}

interface IconButtonProps {
  icon: string;
  label: string;
  onClick(event: MouseEvent): unknown;
  disabled?: boolean;
  class?: string;
}

export function IconButton({ icon, label, class: name = '', ...rest }: IconButtonProps) {
  return (
    <button type="button" class={`agent-icon-button ${name}`} title={label} aria-label={label} {...rest}>
      <Icon path={icon} />
    </button>
  );
}

/** A server reached over plain HTTP gets no `navigator.clipboard`. */
async function copy(text: string): Promise<void> {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event: ClipboardEvent) => {
    event.clipboardData?.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill, true);
  const copied = document.execCommand('copy');
  document.removeEventListener('copy', fill, true);
  if (!copied) throw new Error('The browser refused to copy. Select the text, and copy it by hand.');
}

export function CopyButton({ label, text }: { label: string; text(): string }) {
  const conversation = useConversation();
  const [copied, setCopied] = useState(false);
  async function onClick() {
    setCopied(await conversation.attempt(() => copy(text())));
    setTimeout(() => setCopied(false), 1500);
  }
  return (
    <IconButton
      icon={copied ? mdiCheck : mdiContentCopy}
      label={copied ? 'Copied' : label}
      onClick={onClick}
    />
  );
}

interface FoldProps {
  summary: ComponentChildren;
  /** Called only while the fold is open. */
  children(): ComponentChildren;
  open?: boolean;
  class?: string;
}

export function Fold({ summary, children, open: initially = false, class: name = '' }: FoldProps) {
  const [open, setOpen] = useState(initially);
  return (
    <details class={`agent-fold ${name}`} open={open} onToggle={event => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon path={mdiChevronRight} class="agent-chevron" />
        {summary}
      </summary>
      {open && <div class="agent-fold-body">{children()}</div>}
    </details>
  );
}

/** The engine's own sentences put commands and settings in backticks. */
export const withCode = (text: string) =>
  text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code>{part}</code> : part));

export function Problem({ text, children }: { text?: string; children?: ComponentChildren }) {
  return text ? (
    <div class="agent-problem" role="alert">
      <Icon path={mdiAlertCircleOutline} />
      <span>{withCode(text)}</span>
      {children}
    </div>
  ) : null;
}

interface ConfirmProps {
  action: string;
  onEnd(confirmed: boolean): void;
  children: ComponentChildren;
}

export function Confirm({ action, onEnd, children }: ConfirmProps) {
  return (
    <div class="agent-confirm" onKeyDown={onKeys({ Escape: () => onEnd(false) })}>
      <p>{children}</p>
      <div class="agent-buttons">
        <button class="agent-button agent-danger" onClick={() => onEnd(true)}>
          {action}
        </button>
        <button ref={useFocus<HTMLButtonElement>()} class="agent-button" onClick={() => onEnd(false)}>
          Cancel
        </button>
      </div>
    </div>
  );
}

interface FormProps {
  name: string;
  action: string;
  busyAction?: string;
  submit(field: (name: string) => string, fields: FormData): Promise<unknown>;
  /** With this, the form can be cancelled. It is also called once `submit` has worked. */
  onEnd?(): void;
  children: ComponentChildren;
}

/** It keeps what was typed if `submit` fails. */
export function Form({ name, action, busyAction = action, submit, onEnd, children }: FormProps) {
  const [{ busy, error }, setState] = useState<{ busy?: boolean; error?: string }>({});
  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    if (busy) return;
    const fields = new FormData(event.target as HTMLFormElement);
    setState({ busy: true });
    submit(name => String(fields.get(name) ?? '').trim(), fields).then(
      () => (setState({}), onEnd?.()),
      error => setState({ error: error.message }),
    );
  }
  return (
    <form class="agent-card" aria-label={name} onSubmit={onSubmit} onKeyDown={onKeys({ Escape: onEnd })}>
      {children}
      <Problem text={error} />
      <div class="agent-buttons">
        <button class="agent-button agent-primary" aria-disabled={busy}>
          {busy ? busyAction : action}
        </button>
        {onEnd && (
          <button type="button" class="agent-button" onClick={onEnd}>
            Cancel
          </button>
        )}
      </div>
    </form>
  );
}

export function Figures({ images, alt }: { images?: Image[]; alt: string }) {
  return images?.length ? (
    <div class="agent-figures">
      {images.map(image => (
        <img src={urlOf(image)} alt={alt} />
      ))}
    </div>
  ) : null;
}
