import { mdiDeleteOutline, mdiPencilOutline } from '@mdi/js';
import { useState } from 'preact/hooks';
import type { Fact, Graph, Page, Routes } from '../api';
import { Confirm, Fold, Form, IconButton, Problem } from './controls';
import { ago } from '../format';
import { useAnswer, useConversation, useFocus } from './hooks';

export type Source = Pick<Fact, 'session_id' | 'turn_id'>;
type Address = Routes['GET wiki/pages/{id}']['given'];
export const LINK = /\[\[([^[\]\n]+)\]\]/g;
const UNFOLDED = 10;
const folded = (title: string) => title.trim().replace(/\s+/g, ' ').toLowerCase();

function Editor({ page, at, onEnd }: { page: Page; at: Address; onEnd(): void }) {
  const { client } = useConversation().host;
  const all = [...page.facts, ...page.retired];
  const submit = (text: (name: string) => string) =>
    client.call('PATCH wiki/pages/{id}', {
      ...at,
      body: {
        title: text('title'),
        kind: text('kind') as Page['kind'],
        facts: [
          ...all.filter(fact => text(fact.id) !== fact.text).map(({ id }) => ({ id, text: text(id) })),
          { text: text('new') },
        ].filter(fact => fact.text),
        remove: all.map(fact => fact.id).filter(id => !text(id)),
      },
    });
  return (
    <Form name="Edit the page" action="Save" submit={submit} onEnd={onEnd}>
      <label>
        Title
        <input
          ref={useFocus<HTMLInputElement>()}
          name="title"
          class="agent-field"
          required
          maxLength={80}
          defaultValue={page.title}
        />
      </label>
      <label>
        Kind
        <select name="kind" class="agent-field">
          {['fact', 'decision', 'dataset', 'note'].map(kind => (
            <option selected={kind === page.kind}>{kind}</option>
          ))}
        </select>
      </label>
      {[...all, { id: 'new', text: '' }].map(({ id, text }, index) => (
        <label key={id}>
          {id === 'new' ? 'A new fact' : `Fact ${index + 1}${index < page.facts.length ? '' : ' (retired)'}`}
          <textarea name={id} class="agent-field" maxLength={2000} defaultValue={text} />
        </label>
      ))}
      <small>Empty a fact to erase it. [[Title]] links to a page.</small>
    </Form>
  );
}

interface Props {
  at: Address;
  graph?: Graph;
  edits: number;
  edit(action: () => unknown): void;
  onGo(to: { page: string } | Source): void;
  onGone(): void;
}

export function PageView({ at, graph, edits, edit, onGo, onGone }: Props) {
  const { client } = useConversation().host;
  const [mode, setMode] = useState<'edit' | 'delete'>();
  const { value: page, error } = useAnswer(() => client.call('GET wiki/pages/{id}', at), [edits]);
  const end = (action = () => {}) => (setMode(undefined), edit(action));
  if (!page) return <Problem text={error} />;
  if (mode === 'edit') return <Editor page={page} at={at} onEnd={() => end()} />;

  const link = (text: string, id?: string) =>
    id ? (
      <button class="agent-link" onClick={() => onGo({ page: id })}>
        {text}
      </button>
    ) : (
      text
    );
  const named = (title: string) => graph?.nodes.find(node => folded(node.title) === folded(title))?.id;
  const list = (label: string, facts: Fact[]) => (
    <ul aria-label={label}>
      {facts.map(fact => (
        <li key={fact.id} class="agent-fact">
          <div dir="auto">
            {fact.text.split(LINK).map((text, index) => (index % 2 ? link(text, named(text)) : text))}
          </div>
          <small>
            {ago(fact.created)} ·{' '}
            {fact.turn_id ? (
              <button class="agent-link" onClick={() => onGo(fact)}>
                Source
              </button>
            ) : (
              'added by you'
            )}
          </small>
        </li>
      ))}
    </ul>
  );
  function neighbours(label: string, own: 'source' | 'target', other: 'source' | 'target') {
    const ids = new Set(graph?.edges.filter(edge => edge[own] === page!.id).map(edge => edge[other]));
    const links = () => (
      <div class="agent-links">
        {graph!.nodes.filter(({ id }) => ids.has(id)).map(({ id, title }) => link(title, id))}
      </div>
    );
    return (
      ids.size > 0 && (
        <Fold summary={`${label} (${ids.size})`} open={ids.size <= UNFOLDED}>
          {links}
        </Fold>
      )
    );
  }
  return (
    <>
      <div class="agent-row">
        <h3>
          {page.title} <small>{page.kind}</small>
        </h3>
        <IconButton icon={mdiPencilOutline} label="Edit the page" onClick={() => setMode('edit')} />
        <IconButton icon={mdiDeleteOutline} label="Delete the page" onClick={() => setMode('delete')} />
      </div>
      {mode === 'delete' && (
        <Confirm
          action="Delete"
          onEnd={yes => end(() => yes && client.call('DELETE wiki/pages/{id}', at).then(onGone))}
        >
          Delete this page for good? The conversations that it came from stay.
        </Confirm>
      )}
      {list('Facts', page.facts)}
      {page.retired.length > 0 && (
        <Fold summary={`Retired (${page.retired.length})`}>{() => list('Retired facts', page.retired)}</Fold>
      )}
      {neighbours('Links to', 'source', 'target')}
      {neighbours('Linked from', 'target', 'source')}
    </>
  );
}
