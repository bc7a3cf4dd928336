import { mdiPlus } from '@mdi/js';
import { useEffect, useState } from 'preact/hooks';
import type { McpEntry } from '../api';
import { counted } from '../format';
import { Confirm, Fold, Form, Icon, Problem } from './controls';
import { useAnswer, useConversation, useFocus } from './hooks';
import { Tabs, useEdits } from './screen';

const POLL = 1000;
const lines = (text: string) =>
  text
    .split('\n')
    .map(line => line.trim())
    .filter(Boolean);

function pairs(text: string, mark: string): Record<string, string> {
  return Object.fromEntries(
    lines(text).map((line, index) => {
      const [name, ...value] = line.split(mark);
      if (!name || !value.length) throw new Error(`Write line ${index + 1} as NAME${mark}value.`);
      return [name.trim(), value.join(mark).trim()];
    }),
  );
}

function pasted(text: string): Record<string, McpEntry> | undefined {
  try {
    return JSON.parse(text)?.mcpServers;
  } catch (cause) {
    throw new Error(`That is not JSON: ${(cause as Error).message}`, { cause });
  }
}

function Add({ onEnd }: { onEnd(): void }) {
  const { client } = useConversation().host;
  const [kind, setKind] = useState<'Command' | 'URL' | 'JSON'>('Command');
  const first = useFocus<HTMLInputElement>();
  async function submit(text: (name: string) => string) {
    const entry =
      kind === 'URL'
        ? { url: text('url'), headers: pairs(text('headers'), ':') }
        : { command: text('command'), args: lines(text('args')), env: pairs(text('env'), '=') };
    const mcpServers = kind === 'JSON' ? pasted(text('json')) : { [text('name')]: entry };
    if (!mcpServers) throw new Error('The JSON needs the key "mcpServers", with the servers by name.');
    await client.call('POST mcp/servers', { body: { mcpServers } });
  }
  const field = (name: string, label: string, placeholder: string, rows = 0) => {
    const props = { name, placeholder, class: 'agent-field', autocomplete: 'off', spellcheck: false };
    return (
      <label key={name}>
        {label}
        {rows ? (
          <textarea {...props} rows={rows} />
        ) : (
          <input {...props} required ref={name === 'name' ? first : null} />
        )}
      </label>
    );
  };
  return (
    <Form name="Add a server" action="Add" submit={submit} onEnd={onEnd}>
      <Tabs names={['Command', 'URL', 'JSON']} chosen={kind} onPick={setKind} />
      {kind === 'JSON'
        ? field('json', 'Servers as JSON', '{"mcpServers": {…}}', 8)
        : field('name', 'Name', 'time')}
      {kind === 'Command' && [
        field('command', 'Program', 'mcp-server-time'),
        field('args', 'Arguments, one a line', '', 2),
        field('env', 'Variables, one a line', 'NAME=value', 2),
      ]}
      {kind === 'URL' && [
        field('url', 'Address', 'https://example.org/mcp'),
        field('headers', 'Headers, one a line', 'Authorization: Bearer …', 2),
      ]}
      <small>
        {kind !== 'URL' && 'A program starts now, with your rights. '}A server of the same name is replaced.
      </small>
    </Form>
  );
}

export default function Servers() {
  const conversation = useConversation();
  const { client } = conversation.host;
  const { edits, edit, busy, frame } = useEdits();
  const [mode, setMode] = useState<'add' | { remove: string }>();
  const [polls, setPolls] = useState(0);
  const answer = useAnswer(() => client.call('GET mcp/servers'), [edits, polls]);
  const servers = answer.value?.servers;
  const lock = conversation.state.catalogue?.locks.mcp_servers;
  useEffect(() => {
    const timer = setTimeout(() => setPolls(polls + 1), POLL);
    return () => clearTimeout(timer);
  }, [answer]);
  useEffect(() => void conversation.locate(), [JSON.stringify(servers)]);
  const end = (action = () => {}) => (setMode(undefined), edit(action));
  return (
    <div {...frame}>
      <Problem text={answer.error} />
      {servers?.length === 0 && (
        <p class="agent-notice">
          No servers yet. A server's tools join the tool picker, and ask before each call.
        </p>
      )}
      <ul aria-label="MCP servers">
        {servers?.map(({ name, target, state, error, tools, set_in }) => (
          <li key={name} class="agent-record">
            <b>{name}</b>
            <small role="status" data-outcome={state}>
              {state}
            </small>
            <code>{target}</code>
            <Problem text={error} />
            {tools.length > 0 && (
              <Fold summary={counted(tools.length, 'tool')}>
                {() =>
                  tools.map(tool => (
                    <p>
                      {tool.name}
                      <small class="agent-clamp" title={tool.description}>
                        {tool.description}
                      </small>
                    </p>
                  ))
                }
              </Fold>
            )}
            {set_in && <small>Set in {set_in}</small>}
            {mode !== 'add' && mode?.remove === name ? (
              <Confirm
                action="Remove"
                onEnd={yes => end(() => yes && client.call('DELETE mcp/servers/{name}', { name }))}
              >
                Remove “{name}”, with its keys and lasting approvals?
              </Confirm>
            ) : (
              <div class="agent-buttons">
                {state !== 'disabled' && (
                  <button
                    class="agent-button"
                    aria-label={`Reconnect ${name}`}
                    disabled={busy}
                    onClick={() => edit(() => client.call('POST mcp/servers/{name}/reconnect', { name }))}
                  >
                    Reconnect
                  </button>
                )}
                {!set_in && (
                  <button
                    class="agent-button"
                    aria-label={`Remove ${name}`}
                    onClick={() => setMode({ remove: name })}
                  >
                    Remove
                  </button>
                )}
              </div>
            )}
          </li>
        ))}
      </ul>
      {lock ? (
        <p class="agent-notice">{lock}</p>
      ) : mode === 'add' ? (
        <Add onEnd={() => end()} />
      ) : (
        <button class="agent-button" onClick={() => setMode('add')}>
          <Icon path={mdiPlus} />
          Add a server
        </button>
      )}
    </div>
  );
}
