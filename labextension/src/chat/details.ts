import type { Attachment, Image } from './api';

/** What the chat reads of a message's `details`, for which the server has no type. */
export interface Details {
  diff?: string;
  path?: string;
  seconds?: number;
  undoable?: boolean;
  /** On the stored message `/undo`: the turn that it undid. */
  undo?: string;
  /** On the stored messages `/compact` and `/merge`. */
  compact?: boolean;
  merge?: boolean;
  /** On a first message: the notice of the wiki's pages that went with it. */
  recalled?: string;
  /** On the result of `delegate`. */
  child?: { name: string; turn: string };
  todo?: { text: string; status: 'pending' | 'doing' | 'done' }[];
  attachments?: Attachment[];
  /** In privacy mode: the result, of which the model got only an outline. */
  withheld?: { text: string; images: Image[] };
  /** The call wasn't approved. This is the reason that was given, if any. */
  declined?: string;
  replayed?: { date: string; model: string };
}
