import { mdiChevronLeft } from '@mdi/js';
import { useState } from 'preact/hooks';
import type { State } from '../conversation';
import { onKeys } from '../keys';
import { Icon, Problem } from './controls';
import { ago, counted, spent } from '../format';
import { GraphView } from './graph';
import { useAnswer, useConversation } from './hooks';
import { LINK, PageView, type Source } from './page';
import { Tabs, useEdits, whereOf } from './screen';
import { StoredTurn } from './turn';

type Stop = { page: string } | Source;
const BATCH = 50;
const EVERY_PAGE = 1_000_000;

/** From a little before the first of the words that were looked for. */
function excerpt(text: string, q: string): string {
  const places = q
    .toLowerCase()
    .split(/\s+/)
    .map(word => text.toLowerCase().indexOf(word));
  const start = Math.max(0, (places.find(place => place >= 0) ?? 0) - 30);
  return `${start ? '…' : ''}${text.slice(start, start + 300)}`;
}

function Memory({ state }: { state: State }) {
  const conversation = useConversation();
  const { client } = conversation.host;
  const { edits, edit, busy, refocus, frame } = useEdits();
  const where = whereOf(state);
  const [tab, setTab] = useState<'Pages' | 'Messages' | 'Graph'>('Pages');
  const [q, setQ] = useState('');
  const [limit, setLimit] = useState(BATCH);
  const [trail, setTrail] = useState<Stop[]>([]);
  const [report, setReport] = useState('');
  const pause = q ? 150 : 0;
  const graph = useAnswer(() => client.call('GET wiki/graph', { ...where, limit: EVERY_PAGE }), [edits]);
  const pages = useAnswer(
    () => (tab === 'Pages' ? client.call('GET wiki/pages', { ...where, q, limit }) : undefined),
    [tab, q, limit, edits],
    pause,
  );
  const found = useAnswer(
    () => (tab === 'Messages' ? client.call('GET memory/search', { ...where, q, limit: BATCH }) : undefined),
    [tab, q],
    pause,
  );

  const stop = trail.at(-1);
  const walk = (trail: Stop[]) => (setTrail(trail), refocus(), frame.ref.current?.scrollTo(0, 0));
  const go = (to: Stop) => walk([...trail, to]);
  const back = () => walk(trail.slice(0, -1));
  async function consolidate() {
    setReport('Consolidating…');
    const done = await client.call('POST wiki/consolidate', where).finally(() => setReport(''));
    setReport(
      `Merged ${counted(done.merged, 'page')} and retired ${counted(done.retired, 'fact')}, for ${spent(done.usage)}.`,
    );
  }
  // Only a session tells the engine of privacy mode.
  const exposing = state.settings.private && !where.session;
  const row = (to: Stop, title: string, note: string) => (
    <li>
      <button class="agent-entry" onClick={() => go(to)}>
        <span class="agent-clamp" dir="auto">
          {title}
        </span>
        <small class="agent-clamp">{note}</small>
      </button>
    </li>
  );
  const blank = q
    ? 'Nothing matches.'
    : 'Nothing yet. /remember keeps a note, and /compact makes pages from a conversation.';
  return (
    <div {...frame} onKeyDown={onKeys({ Escape: stop && back })}>
      {stop && (
        <button class="agent-quiet" onClick={back}>
          <Icon path={mdiChevronLeft} />
          Back
        </button>
      )}
      {stop &&
        (!('turn_id' in stop) ? (
          <PageView
            key={stop.page}
            at={{ ...where, id: stop.page }}
            graph={graph.value}
            edits={edits}
            edit={edit}
            onGo={go}
            onGone={() => walk([])}
          />
        ) : (
          <>
            <StoredTurn sessionId={stop.session_id} turnId={stop.turn_id} />
            <button
              class="agent-button"
              onClick={() => (conversation.focus(), conversation.open(stop.session_id, stop.turn_id))}
            >
              Open the conversation
            </button>
          </>
        ))}
      <div class="agent-stack" hidden={!!stop}>
        <Tabs names={['Pages', 'Messages', 'Graph']} chosen={tab} onPick={setTab} />
        <input
          type="search"
          class="agent-field"
          hidden={tab === 'Graph'}
          aria-label="Search memory"
          placeholder={`Search ${tab.toLowerCase()}`}
          maxLength={200}
          onInput={event => setQ(event.currentTarget.value.trim())}
        />
        <Problem text={graph.error ?? pages.error ?? found.error} />
        {tab === 'Graph' ? (
          graph.value &&
          (graph.value.nodes.length ? (
            <GraphView graph={graph.value} onOpen={page => go({ page })} />
          ) : (
            <p class="agent-notice">No pages yet.</p>
          ))
        ) : (
          <ul aria-label={tab}>
            {pages.value?.pages.map(({ id, title, facts }) =>
              row(
                { page: id },
                title,
                excerpt(facts.map(fact => fact.text.replace(LINK, '$1')).join(' '), q),
              ),
            )}
            {found.value?.hits.map(hit =>
              row(
                hit,
                excerpt(hit.text || hit.calls, q),
                `${hit.tool || (hit.role === 'user' ? 'Prompt' : 'Answer')} · ${ago(hit.created)}`,
              ),
            )}
          </ul>
        )}
        {(pages.value?.pages ?? found.value?.hits)?.length === 0 && (
          <p class="agent-notice">{tab === 'Pages' || q ? blank : 'No messages yet.'}</p>
        )}
        {found.value?.notice && <p class="agent-notice">{found.value.notice}</p>}
        {!!pages.value && pages.value.total > limit && (
          <button class="agent-button" onClick={() => setLimit(limit + 4 * BATCH)}>
            Show more
          </button>
        )}
        <div class="agent-row agent-foot">
          <small role="status">
            {report ||
              `Kept for ${state.workplace?.kind === 'outputs' && where.session ? 'this session' : state.workplace?.name || "the server's root"}`}
          </small>
          <button
            class="agent-button"
            disabled={busy || exposing || !graph.value?.nodes.length}
            onClick={() => edit(consolidate)}
            title={
              exposing
                ? 'Privacy mode keeps pages from the model'
                : 'Have the model merge duplicates and retire contradicted facts. This spends tokens.'
            }
          >
            Consolidate
          </button>
        </div>
      </div>
    </div>
  );
}

/** Another workspace has other pages, so the view starts afresh. */
export default ({ state }: { state: State }) => <Memory key={JSON.stringify(whereOf(state))} state={state} />;
