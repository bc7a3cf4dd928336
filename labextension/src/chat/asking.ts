import type { Answer, RequestEvent } from './api';

type Decision = NonNullable<Answer['decision']>;
const DECISIONS: Record<Decision, string> = {
  once: 'Allow',
  session: 'Allow for this session',
  always: 'Always in this workspace',
  deny: 'Decline',
};

/** How an approval or a question is put, in the chat and under a cell. `text` is what the user typed. */
export function asking({ kind, options, dangerous }: RequestEvent) {
  const approval = kind === 'approval';
  const inWords = (text: string): Answer => ({ decision: approval ? 'deny' : 'once', text });
  const suggestion = (label: string) => ({ label, primary: false, answer: () => inWords(label) });
  const verdict = (decision: Decision, index: number) => ({
    label: DECISIONS[decision],
    primary: !index && !dangerous,
    answer: (text: string) => (decision === 'deny' ? inWords(text) : { decision }),
  });
  return {
    approval,
    title: approval ? 'Approval' : 'Question',
    hint: approval ? 'Or say what to do instead' : 'Your answer',
    choices: approval ? (options as Decision[]).map(verdict) : options.map(suggestion),
    inWords,
  };
}
