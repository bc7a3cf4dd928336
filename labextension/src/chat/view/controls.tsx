import { mdiAlertCircleOutline, mdiCheck, mdiChevronRight, mdiContentCopy } from '@mdi/js';
import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import type { Image } from '../api';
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
  document.addEventListener('copy', fill, { once: true, capture: true });
  document.execCommand('copy');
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

export function Problem({ text, children }: { text?: string; children?: ComponentChildren }) {
  return text ? (
    <div class="agent-problem" role="alert">
      <Icon path={mdiAlertCircleOutline} />
      <span>{text}</span>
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

export function Figures({ images, alt }: { images?: Image[]; alt: string }) {
  return images?.length ? (
    <div class="agent-figures">
      {images.map(({ media_type, data }) => (
        <img src={`data:${media_type};base64,${data}`} alt={alt} />
      ))}
    </div>
  ) : null;
}

/** The key belongs to an input method. Safari ends the composition first, and leaves only the key code. */
const isComposing = (event: KeyboardEvent) => event.isComposing || event.keyCode === 229;

/** Handles the keys that `actions` names, when pressed with no Shift, and keeps them from the page. */
export const onKeys =
  (actions: Record<string, (() => unknown) | false | undefined>) => (event: KeyboardEvent) => {
    const action = !isComposing(event) && !event.shiftKey && actions[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
