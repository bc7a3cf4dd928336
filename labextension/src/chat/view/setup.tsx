import { useEffect, useState } from 'preact/hooks';
import type { ProviderSetup, ProviderView } from '../api';
import type { State } from '../conversation';
import { Form } from './controls';
import { useConversation } from './hooks';

type Save = (setup: ProviderSetup) => Promise<void>;

function LocalServer({
  provider: { name, label, models, default_model },
  save,
}: {
  provider: ProviderView;
  save: Save;
}) {
  return (
    <Form
      name={`${label} is running`}
      action="Use this model"
      busyAction="Testing…"
      submit={text => save({ name, model: text('model') })}
    >
      <h3>{label} is running</h3>
      <label>
        Model
        <select name="model" class="agent-field">
          {models.map(({ id, display_name }) => (
            <option value={id} selected={id === default_model}>
              {display_name || id}
            </option>
          ))}
        </select>
      </label>
    </Form>
  );
}

const CUSTOM: ProviderView = {
  name: 'custom',
  label: 'Another OpenAI-compatible server',
  ready: false,
  local: false,
  needs_base_url: true,
  key_variable: '',
  default_model: '',
  models: [],
};

/** How some services' keys begin. A pasted one picks its service, and so isn't sent to the first listed. */
const KEYS: Record<string, RegExp | undefined> = {
  anthropic: /^sk-ant-/,
  openai: /^sk-(proj|svcacct)-/,
  gemini: /^AIza/,
  openrouter: /^sk-or-/,
  groq: /^gsk_/,
};

function Service({ providers, save }: { providers: ProviderView[]; save: Save }) {
  const [picked, setPicked] = useState<string>();
  const [key, setKey] = useState('');
  const name = picked ?? (providers.find(({ name }) => KEYS[name]?.test(key)) ?? providers[0]).name;
  const { local, needs_base_url, ready, key_variable, default_model } =
    providers.find(p => p.name === name) ?? providers[0];
  const optional = local || needs_base_url || ready;
  return (
    <Form
      name="Use a provider"
      action="Connect"
      busyAction="Testing…"
      submit={text =>
        save({ name, base_url: text('base_url'), api_key: text('api_key'), model: text('model') })
      }
    >
      <h3>Use a provider</h3>
      <label>
        Provider
        <select class="agent-field" value={name} onChange={event => setPicked(event.currentTarget.value)}>
          {providers.map(({ name, label }) => (
            <option value={name}>{label}</option>
          ))}
        </select>
      </label>
      {/* Keyed, so that one provider's key is never sent to another. */}
      <fieldset key={picked}>
        {(needs_base_url || local || name === CUSTOM.name) && (
          <label>
            Base URL
            <input
              name="base_url"
              type="url"
              class="agent-field"
              required={needs_base_url && !ready}
              placeholder={needs_base_url ? 'https://host/v1' : 'The usual address'}
            />
          </label>
        )}
        <label>
          API key
          <input
            name="api_key"
            type="password"
            class="agent-field"
            autocomplete="off"
            required={!optional}
            onInput={event => setKey(event.currentTarget.value.trim())}
            placeholder={
              ready && !local ? 'Keep the current key' : optional ? 'If it needs one' : key_variable
            }
          />
        </label>
        <label>
          Model
          <input
            name="model"
            class="agent-field"
            autocomplete="off"
            placeholder={default_model || 'The first that it offers'}
          />
        </label>
      </fieldset>
      <small>The key is tested now, and kept on the Jupyter server where only you can read it.</small>
    </Form>
  );
}

function Pull({ suggested, save }: { suggested: string; save: Save }) {
  const { client } = useConversation().host;
  const [progress, setProgress] = useState<{ runId: string; text?: string; fraction?: number | null }>();
  const [left] = useState(() => new AbortController());
  useEffect(() => () => left.abort(), []);

  async function pull(model: string) {
    const { run_id: runId } = await client.call('POST providers/ollama/pull', { body: { model } });
    setProgress({ runId });
    for await (const events of client.follow(runId, left.signal)) {
      for (const event of events) {
        if (event.type === 'tool_progress') setProgress({ runId, ...event });
        if (event.type !== 'agent_end' || event.status === 'cancelled') continue;
        if (event.status !== 'done') throw new Error(event.error);
        await save({ name: 'ollama', model });
      }
    }
  }

  return (
    <Form
      name="Download a model into Ollama"
      action="Download"
      busyAction="Downloading…"
      submit={text => pull(text('model')).finally(() => setProgress(undefined))}
    >
      <h3>Download a model into Ollama</h3>
      <label>
        Model to download
        <input name="model" class="agent-field" required defaultValue={suggested} readOnly={!!progress} />
      </label>
      {progress ? (
        <>
          <div class="agent-row">
            <progress aria-label="Download" value={progress.fraction ?? undefined} />
            <button
              type="button"
              class="agent-quiet"
              onClick={() => client.call('POST runs/{id}/cancel', { id: progress.runId })}
            >
              Cancel
            </button>
          </div>
          <small>{progress.text}</small>
        </>
      ) : (
        <small>It can use tools, and runs on your own hardware.</small>
      )}
    </Form>
  );
}

export default function Setup({ state }: { state: State }) {
  const conversation = useConversation();
  const { providers, suggested_pull, model } = state.providers!;
  const lock = state.catalogue?.locks.providers;
  const save: Save = setup => conversation.setUp(setup).then(() => conversation.focus());
  const running = providers.filter(({ local, ready }) => local && ready);
  const ollama = running.some(({ name }) => name === 'ollama');
  if (lock) {
    return (
      <div class="agent-setup">
        <div class="agent-column">
          <h2>No model is available</h2>
          <p>{lock}</p>
        </div>
      </div>
    );
  }
  return (
    <div class="agent-setup">
      <div class="agent-column">
        {!model && (
          <>
            <h2>Connect a model</h2>
            <p>The agent needs a model to think with. You can change it at any time.</p>
          </>
        )}
        {running.map(
          provider =>
            provider.models.length > 0 && <LocalServer key={provider.name} provider={provider} save={save} />,
        )}
        {ollama && <Pull suggested={suggested_pull} save={save} />}
        <Service
          providers={providers.some(({ name }) => name === CUSTOM.name) ? providers : [...providers, CUSTOM]}
          save={save}
        />
        {!ollama && (
          <p>
            No key? Start Ollama or another local model server, and{' '}
            <button class="agent-link" onClick={() => conversation.loadCatalogues()}>
              look again
            </button>
            .
          </p>
        )}
      </div>
    </div>
  );
}
