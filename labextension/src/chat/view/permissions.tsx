import type { AuditEntry } from '../api';
import type { State } from '../conversation';
import { Problem } from './controls';
import { useAnswer, useConversation } from './hooks';
import { useEdits } from './screen';

const AUDITED = 200;

function Grants({ edits, edit }: ReturnType<typeof useEdits>) {
  const { client } = useConversation().host;
  const { value, error } = useAnswer(() => client.call('GET grants'), [edits]);
  return (
    <>
      <h3>Always allowed</h3>
      <Problem text={error} />
      {value?.grants.length === 0 && (
        <p class="agent-notice">Nothing. “Always in this workspace” on an approval adds to this list.</p>
      )}
      <ul aria-label="Always allowed">
        {value?.grants.map(grant => (
          <li key={JSON.stringify(grant)} class="agent-record">
            <b>{grant.tool}</b>
            <button
              class="agent-button"
              aria-label={`Revoke ${grant.tool} ${grant.target}`.trim()}
              onClick={() => edit(() => client.call('POST grants/revoke', { body: grant }))}
            >
              Revoke
            </button>
            {grant.target ? <code>{grant.target}</code> : <span>Any call</span>}
            <small>
              {grant.effects.replaceAll('+', ', ')} in {grant.workspace}
            </small>
          </li>
        ))}
      </ul>
    </>
  );
}

function Entry({ entry: { tool, target, decision, outcome, time, user } }: { entry: AuditEntry }) {
  const when = new Date(time * 1000).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' });
  return (
    <li class="agent-record">
      <b>{tool}</b>
      <small data-outcome={outcome}>{outcome}</small>
      {target && <code>{target}</code>}
      <small>{[decision, user, when].join(' · ')}</small>
    </li>
  );
}

function Audit({ state: { sessionId, turns } }: { state: State }) {
  const { client } = useConversation().host;
  const last = turns.at(-1);
  const { value, error } = useAnswer(
    async () =>
      sessionId
        ? (await client.call('GET audit', { session: sessionId, limit: AUDITED })).entries.toReversed()
        : [],
    [sessionId, last?.status, last?.parts.length],
  );
  return (
    <>
      <h3>This session's calls</h3>
      <Problem text={error} />
      {value?.length === 0 && <p class="agent-notice">No tool has been called.</p>}
      <ul aria-label="Audit">
        {value?.map(entry => (
          <Entry entry={entry} />
        ))}
      </ul>
      {value?.length === AUDITED && <p class="agent-notice">These are the latest {AUDITED}.</p>}
    </>
  );
}

/** What the user has allowed for good, and what was done in this session on whose word. */
export default function Permissions({ state }: { state: State }) {
  const edits = useEdits();
  return (
    <div {...edits.frame} tabIndex={0} role="group" aria-label="Grants and audit">
      <Grants {...edits} />
      <Audit state={state} />
    </div>
  );
}
