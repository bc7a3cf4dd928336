import type { ComponentChildren } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Provider, Providers, ProviderSetup } from '../api';
import { Problem } from './controls';
import { useConversation } from './hooks';

interface CardProps {
  title: string;
  action: string;
  busyAction: string;
  /** Gets the card's named fields. */
  onSubmit(values: Record<string, string>): Promise<void>;
  children: ComponentChildren;
}

function Card({ title, action, busyAction, onSubmit, children }: CardProps) {
  const [status, setStatus] = useState<{ busy?: boolean; error?: string }>({});
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const fields = [...new FormData(event.target as HTMLFormElement)];
    setStatus({ busy: true });
    onSubmit(Object.fromEntries(fields.map(([name, value]) => [name, String(value).trim()]))).then(
      () => setStatus({}),
      error => setStatus({ error: error.message }),
    );
  }
  return (
    <form class="agent-card" aria-label={title} onSubmit={submit}>
      <h3>{title}</h3>
      {children}
      <Problem text={status.error} />
      <button class="agent-button agent-primary" disabled={status.busy}>
        {status.busy ? busyAction : action}
      </button>
    </form>
  );
}

type Save = (setup: ProviderSetup) => Promise<void>;

function LocalServer({
  provider: { name, label, models, default_model },
  save,
}: {
  provider: Provider;
  save: Save;
}) {
  return (
    <Card
      title={`${label} is running`}
      action="Use this model"
      busyAction="Testing…"
      onSubmit={({ model }) => save({ name, model })}
    >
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
    </Card>
  );
}

const CUSTOM: Provider = {
  name: 'custom',
  label: 'Another OpenAI-compatible server',
  ready: false,
  local: false,
  needs_base_url: true,
  key_variable: '',
  default_model: '',
  models: [],
};

function Service({ providers, save }: { providers: Provider[]; save: Save }) {
  const [name, setName] = useState(providers[0].name);
  const { local, needs_base_url, ready, key_variable, default_model } =
    providers.find(p => p.name === name) ?? providers[0];
  const optional = local || needs_base_url || ready;
  return (
    <Card
      title="Use a provider"
      action="Connect"
      busyAction="Testing…"
      onSubmit={values => save({ ...values, name })}
    >
      <label>
        Provider
        <select class="agent-field" value={name} onChange={event => setName(event.currentTarget.value)}>
          {providers.map(({ name, label }) => (
            <option value={name}>{label}</option>
          ))}
        </select>
      </label>
      {/* Keyed, so that one provider's key is never sent to another. */}
      <fieldset key={name}>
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
    </Card>
  );
}

function Pull({ suggested, save }: { suggested: string; save: Save }) {
  const { client } = useConversation().host;
  const [progress, setProgress] = useState<{ runId: string; text?: string; fraction?: number | null }>();
  const [left] = useState(() => new AbortController());
  useEffect(() => () => left.abort(), []);

  async function pull(model: string) {
    const { run_id: runId } = await client.pull(model);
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
    <Card
      title="Download a model into Ollama"
      action="Download"
      busyAction="Downloading…"
      onSubmit={({ model }) => pull(model).finally(() => setProgress(undefined))}
    >
      <label>
        Model to download
        <input name="model" class="agent-field" required defaultValue={suggested} readOnly={!!progress} />
      </label>
      {progress ? (
        <>
          <div class="agent-row">
            <progress aria-label="Download" value={progress.fraction ?? undefined} />
            <button type="button" class="agent-quiet" onClick={() => client.cancel(progress.runId)}>
              Cancel
            </button>
          </div>
          <small>{progress.text}</small>
        </>
      ) : (
        <small>It can use tools, and runs on your own hardware.</small>
      )}
    </Card>
  );
}

export function Setup({
  providers: { providers, suggested_pull, model },
  lock,
  onDone,
}: {
  providers: Providers;
  /** Why no provider can be added. */
  lock?: string;
  onDone(): void;
}) {
  const conversation = useConversation();
  const save: Save = setup => conversation.setUp(setup).then(onDone);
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
