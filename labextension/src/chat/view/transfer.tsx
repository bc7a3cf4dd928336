import { mdiDownload, mdiUpload } from '@mdi/js';
import { useRef } from 'preact/hooks';
import type { State } from '../conversation';
import { Icon } from './controls';
import { save } from './files';
import { useConversation } from './hooks';
import { useEdits } from './screen';

const MAX_MEGABYTES = 250;
const FORMATS = [
  ['agent', 'The whole session', 'Every branch, to import here again'],
  ['codex', 'For Codex', 'The current branch'],
  ['messages', 'Plain messages', 'The current branch, without images'],
] as const;

export default function Transfer({ state: { sessionId, workplace } }: { state: State }) {
  const conversation = useConversation();
  const { client } = conversation.host;
  const { edit, busy, frame } = useEdits();
  const input = useRef<HTMLInputElement>(null!);
  const home = workplace?.kind === 'outputs' ? undefined : workplace;
  const download = (format: (typeof FORMATS)[number][0]) => () =>
    edit(async () =>
      save(
        await client.download('GET sessions/{id}/export', { id: sessionId!, format }),
        `${format}-${sessionId!.slice(0, 8)}.jsonl`,
      ),
    );
  async function upload() {
    const [file] = input.current.files!;
    input.current.value = '';
    if (!file) return;
    if (file.size > MAX_MEGABYTES * 1e6)
      throw new Error(`A session's file may have ${MAX_MEGABYTES} MB at most.`);
    const { session, added } = await client.upload('POST sessions/import', { workspace: home?.path }, file);
    await conversation.open(session.id);
    conversation.focus();
    if (!added)
      throw new Error('That session was here already, and is unchanged. To replace it, delete it first.');
  }
  return (
    <div {...frame}>
      <h3>Export</h3>
      <p class="agent-notice">
        {sessionId
          ? 'The file holds all that tools returned, also in privacy mode.'
          : 'Nothing has been said yet.'}
      </p>
      {FORMATS.map(([format, name, note]) => (
        <button class="agent-choice" disabled={busy || !sessionId} onClick={download(format)}>
          <Icon path={mdiDownload} />
          <span>{name}</span>
          <small>{note}</small>
        </button>
      ))}
      <h3>Import</h3>
      <input ref={input} type="file" hidden onChange={() => edit(upload)} />
      <button class="agent-choice" disabled={busy} onClick={() => input.current.click()}>
        <Icon path={mdiUpload} />
        <span>Import a file…</span>
        <small>Any of these formats, into {home?.name ?? "the server's root"}</small>
      </button>
    </div>
  );
}
