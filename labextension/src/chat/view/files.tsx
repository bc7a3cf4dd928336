/** Files on their way to the agent, and from it. */

import {
  mdiAlertCircleOutline,
  mdiAlertOutline,
  mdiClose,
  mdiDownload,
  mdiFileDocumentOutline,
  mdiImageOutline,
  mdiPaperclip,
} from '@mdi/js';
import { useRef, useState } from 'preact/hooks';
import type { Attachment } from '../api';
import { type Draft, fromFile } from '../attachments';
import { urlOf } from '../pictures';
import { Icon, IconButton } from './controls';
import { useConversation } from './hooks';

const iconOf = (kind?: string) => (kind === 'image' ? mdiImageOutline : mdiFileDocumentOutline);

export function AttachButton() {
  const conversation = useConversation();
  const input = useRef<HTMLInputElement>(null!);
  function onChange() {
    conversation.attachments.add([...input.current.files!].map(fromFile));
    input.current.value = '';
    conversation.focus();
  }
  return (
    <>
      <input ref={input} type="file" multiple hidden onChange={onChange} />
      <IconButton icon={mdiPaperclip} label="Attach files" onClick={() => input.current.click()} />
    </>
  );
}

/** Props for the element that takes dropped and pasted files. The notebook around a widget gets neither. */
export function useFileTarget() {
  const conversation = useConversation();
  const [over, setOver] = useState(false);
  function claim(event: Event, data: DataTransfer | null): boolean {
    if (!data?.types.includes('Files')) return false;
    event.preventDefault();
    event.stopPropagation();
    return true;
  }
  function take(event: Event, data: DataTransfer | null) {
    setOver(false);
    if (!claim(event, data)) return;
    conversation.attachments.add([...data!.files].map(fromFile));
    conversation.focus();
  }
  return {
    'data-dropping': over || undefined,
    onDragOver: (event: DragEvent) => setOver(claim(event, event.dataTransfer)),
    onDragLeave: () => setOver(false),
    onDrop: (event: DragEvent) => take(event, event.dataTransfer),
    onPaste(event: ClipboardEvent) {
      // Office programs copy a picture of the text along with the text.
      const types = event.clipboardData?.types ?? [];
      if (!(types.includes('text/plain') && types.includes('text/html'))) take(event, event.clipboardData);
    },
  };
}

function DraftChip({ draft }: { draft: Draft }) {
  const conversation = useConversation();
  const { name, upload, preview, error, fraction } = draft;
  const note = error ?? upload?.warning;
  return (
    <li class="agent-chip" data-state={error ? 'failed' : !upload ? 'sending' : note ? 'warned' : 'ready'}>
      {preview && !note ? (
        <img src={urlOf(preview)} alt="" />
      ) : (
        <Icon path={error ? mdiAlertCircleOutline : note ? mdiAlertOutline : iconOf(upload?.kind)} />
      )}
      <span title={name}>{name}</span>
      <IconButton
        icon={mdiClose}
        label={`Remove ${name}`}
        onClick={() => (conversation.attachments.remove(draft), conversation.focus())}
      />
      {!upload && !error && <progress value={fraction} aria-label={`Uploading ${name}`} />}
      {note && <small role="alert">{note}</small>}
    </li>
  );
}

export function Drafts({ drafts }: { drafts: Draft[] }) {
  return drafts.length ? (
    <ul class="agent-chips" aria-label="Files to attach">
      {drafts.map(draft => (
        <DraftChip key={draft.abort} draft={draft} />
      ))}
    </ul>
  ) : null;
}

export function Attached({ attachments }: { attachments?: Attachment[] }) {
  return attachments?.length ? (
    <ul class="agent-chips" aria-label="Attachments">
      {attachments.map(({ name, kind }) => (
        <li class="agent-chip">
          <Icon path={iconOf(kind)} />
          <span title={name}>{name}</span>
        </li>
      ))}
    </ul>
  ) : null;
}

export function save(blob: Blob, name: string): void {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function Download({ file }: { file: string }) {
  const conversation = useConversation();
  const [busy, setBusy] = useState(false);
  const [, ...path] = file.split('/');
  async function onClick() {
    if (busy) return;
    setBusy(true);
    const blob = conversation.host.client.download('GET files/{name}', { name: file });
    await conversation.attempt(async () => save(await blob, path.at(-1)!));
    setBusy(false);
  }
  const label = `Download ${path.join('/')}`;
  return (
    <button class="agent-button" title={label} aria-label={label} aria-busy={busy} onClick={onClick}>
      <Icon path={mdiDownload} />
      <span>{path.join('/')}</span>
    </button>
  );
}

export function Downloads({ files }: { files?: string[] }) {
  return files?.length ? (
    <div class="agent-buttons agent-downloads">
      {files.map(file => (
        <Download key={file} file={file} />
      ))}
    </div>
  ) : null;
}
