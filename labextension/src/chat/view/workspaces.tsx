import { mdiClose, mdiPlus, mdiWrenchOutline } from '@mdi/js';
import { useState } from 'preact/hooks';
import type { Item, NamedWorkspace } from '../api';
import { runningTurn, type State } from '../conversation';
import { Confirm, Form, Icon, IconButton, Problem } from './controls';
import { useAnswer, useConversation, useFocus } from './hooks';
import { Choice, useEdits } from './screen';

interface FormProps {
  /** Only its tools can change. */
  known?: NamedWorkspace;
  catalogue: Item[];
  onEnd(): void;
}

function WorkspaceForm({ known, catalogue, onEnd }: FormProps) {
  const { client } = useConversation().host;
  const first = useFocus<HTMLInputElement>();
  const [limited, setLimited] = useState(!!known?.tools);
  const title = known ? `Tools in ${known.name}` : 'Add a workspace';

  function submit(text: (name: string) => string, fields: FormData) {
    const tools = limited ? (fields.getAll('tools') as string[]) : null;
    return client.call('POST workspaces', {
      body: { ...(known ?? { path: text('path'), name: text('name') }), tools },
    });
  }
  return (
    <Form name={title} action={known ? 'Save' : 'Add'} submit={submit} onEnd={onEnd}>
      <h3>{title}</h3>
      {!known && (
        <>
          <label>
            Directory on the server
            <input ref={first} name="path" class="agent-field" required placeholder="data/sales or ~/sales" />
          </label>
          <label>
            Name
            <input name="name" class="agent-field" maxLength={100} placeholder="The directory's own" />
          </label>
        </>
      )}
      <label class="agent-check">
        <input
          ref={known && first}
          type="checkbox"
          checked={limited}
          onChange={event => setLimited(event.currentTarget.checked)}
        />
        Allow only some tools
      </label>
      {limited && (
        <div class="agent-checks" role="group" aria-label="Allowed tools">
          {catalogue.map(({ name, description }) => (
            <label class="agent-check" title={description}>
              <input
                type="checkbox"
                name="tools"
                value={name}
                defaultChecked={known?.tools?.includes(name)}
              />
              {name}
            </label>
          ))}
        </div>
      )}
    </Form>
  );
}

const toolsOf = ({ tools }: NamedWorkspace) =>
  !tools ? 'All tools' : tools.length ? `Only ${tools.join(', ')}` : 'No tools';

export default function Workspaces({ state }: { state: State }) {
  const conversation = useConversation();
  const { client, directory, insertCell } = conversation.host;
  const [mode, setMode] = useState<{ name: 'edit' | 'remove'; known?: NamedWorkspace }>();
  const { edits, edit, frame } = useEdits();
  const { value, error } = useAnswer(() => client.call('GET workspaces'), [edits]);
  const { workplace, catalogue } = state;
  const picked = state.settings.workspace === null ? undefined : (state.settings.workspace ?? directory);
  const running = !!runningTurn(state);
  const pick = (path?: string) => path === picked || conversation.choose({ workspace: path ?? null });
  const pickAndLeave = (path?: string) => () => (pick(path), conversation.focus());

  function done(action = () => {}) {
    setMode(undefined);
    void edit(action).then(() => conversation.locate());
  }
  async function remove({ name = '', path }: NamedWorkspace) {
    // Its limits go with its name, so the conversation must not stay behind in it.
    if (path !== picked || (await pick(directory))) await client.call('DELETE workspaces/{name}', { name });
  }

  const form = (known?: NamedWorkspace) => (
    <WorkspaceForm known={known} catalogue={catalogue?.tools ?? []} onEnd={() => done()} />
  );
  const row = (workspace: NamedWorkspace) => (
    <>
      <Choice
        name={workspace.name!}
        notes={[workspace.path, toolsOf(workspace)]}
        chosen={workspace.path === picked}
        disabled={running}
        onClick={pickAndLeave(workspace.path)}
      />
      <IconButton
        icon={mdiWrenchOutline}
        label={`Set the tools of ${workspace.name}`}
        onClick={() => setMode({ name: 'edit', known: workspace })}
      />
      <IconButton
        icon={mdiClose}
        label={`Remove ${workspace.name} from the list`}
        onClick={() => setMode({ name: 'remove', known: workspace })}
      />
    </>
  );
  const [usual, explained] = directory
    ? ["The kernel's directory", directory]
    : insertCell || conversation.host.place().kernel_id
      ? ["The notebook's directory", 'With no notebook, an outputs folder to download from']
      : ['An outputs folder', "The session's own, to download from"];
  return (
    <div {...frame}>
      {workplace && (
        <p>
          The agent works in{' '}
          {workplace.kind === 'outputs' ? "this session's outputs folder" : <code>{workplace.path}</code>}.
          {running && ' Stop the run to move it.'}
        </p>
      )}
      <Problem text={error} />
      <ul aria-label="Workspaces">
        <li>
          <Choice
            name={usual}
            notes={[explained]}
            chosen={picked === directory}
            disabled={running}
            onClick={pickAndLeave(directory)}
          />
        </li>
        {value?.workspaces.map(workspace => (
          <li key={workspace.name}>
            {!mode?.known || mode.known.name !== workspace.name ? (
              row(workspace)
            ) : mode.name === 'edit' ? (
              form(workspace)
            ) : (
              <Confirm action="Remove" onEnd={yes => done(() => yes && remove(workspace))}>
                Remove “{workspace.name}” from the list? No file is deleted.
              </Confirm>
            )}
          </li>
        ))}
      </ul>
      {mode && !mode.known ? (
        form()
      ) : (
        <button class="agent-button" onClick={() => setMode({ name: 'edit' })}>
          <Icon path={mdiPlus} />
          Add a workspace
        </button>
      )}
      {value?.outside_allowed === false && (
        <p class="agent-notice">This server allows only directories under its root.</p>
      )}
    </div>
  );
}
