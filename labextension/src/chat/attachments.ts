/** The files that wait in the message box. Each is uploaded as it arrives, so that its faults show early. */

import type * as api from './api';
import type { Client } from './client';
import { shrunk } from './pictures';

const MOST = 20;
const PREVIEW_PIXELS = 800;

/** A file, which is read only if its size is allowed. */
export interface Source {
  name: string;
  size: number;
  read(): Promise<Blob>;
}

export interface Draft {
  name: string;
  abort: AbortController;
  /** How much of it has been sent. */
  fraction: number;
  upload?: api.Upload;
  preview?: api.Image;
  error?: string;
}

export const fromFile = (file: File): Source => ({
  name: file.name,
  size: file.size,
  // A dropped folder passes for a file until it is read.
  read: () =>
    (file.size ? file.slice(0, 1) : file).arrayBuffer().then(
      () => file,
      () => Promise.reject(new Error("It is a folder, or can't be read.")),
    ),
});

const megabytes = (bytes: number, round: typeof Math.ceil) => `${round(bytes / 1e4) / 100} MB`;

const previewOf = async (blob: Blob) => shrunk(await createImageBitmap(blob), PREVIEW_PIXELS)();

export class Attachments {
  private drafts: Draft[] = [];

  constructor(
    private readonly client: Client,
    private readonly onChange: (drafts: Draft[]) => void,
  ) {}

  private set(drafts: Draft[]): void {
    this.onChange((this.drafts = drafts));
  }

  add = (sources: Source[]) => sources.forEach(source => void this.upload(source));

  remove({ abort }: Draft): void {
    abort.abort();
    this.set(this.drafts.filter(draft => draft.abort !== abort));
  }

  /** Hand them over to a message. A message never goes without a file that the user meant it to have. */
  take(): Draft[] {
    const { drafts } = this;
    const unready = drafts.find(draft => draft.error) ?? drafts.find(draft => !draft.upload);
    if (unready?.error) throw new Error(`${unready.name} can't be attached. Remove it, then send.`);
    if (unready) throw new Error(`${unready.name} is still being uploaded. Wait for it, or remove it.`);
    this.set([]);
    return drafts;
  }

  putBack = (drafts: Draft[]) => this.set([...drafts, ...this.drafts]);

  private async upload({ name, size, read }: Source): Promise<void> {
    const abort = new AbortController();
    const change = (change: Partial<Draft>) =>
      this.set(this.drafts.map(draft => (draft.abort === abort ? { ...draft, ...change } : draft)));
    this.set([...this.drafts, { name, abort, fraction: 0 }]);
    try {
      if (this.drafts.filter(draft => !draft.error).length > MOST)
        throw new Error(`A message takes at most ${MOST} files.`);
      const { max_bytes } = await this.client.call('GET uploads');
      if (size > max_bytes) {
        throw new Error(
          `It has ${megabytes(size, Math.ceil)}, and limits.attachment_bytes allows ` +
            `${megabytes(max_bytes, Math.floor)}. Attach a part of it, or put it in the workspace and name it.`,
        );
      }
      const blob = await read();
      const onProgress = (fraction: number) => change({ fraction });
      const upload = await this.client.upload('POST uploads', { name }, blob, onProgress, abort.signal);
      abort.signal.throwIfAborted();
      // The server reads formats that the browser can't.
      const preview = upload.kind === 'image' ? await previewOf(blob).catch(() => undefined) : undefined;
      change({ upload, preview });
    } catch (error) {
      change({ error: (error as Error).message });
    }
  }
}
