import type { Decision } from './api';

/** What an approval's buttons say, in the chat and under a cell. */
export const DECISIONS: Record<Decision, string> = {
  once: 'Allow',
  session: 'Allow for this session',
  always: 'Always in this workspace',
  deny: 'Decline',
};
