import {
  type ILabShell,
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { INotebookTracker } from '@jupyterlab/notebook';
import { type Contents, ServerConnection } from '@jupyterlab/services';
import { IStateDB } from '@jupyterlab/statedb';
import type { MimeData } from '@lumino/coreutils';
import { Widget } from '@lumino/widgets';
import type { Prompt } from './chat/api';
import type { Source } from './chat/attachments';
import { type Host, INSERT_CELL, loadFrom } from './chat/host';
import { agentIcon } from './icon';
import { insertCell } from './notebook/cells';
import { connect } from './server';

const DRAGGED_PATHS = 'application/x-jupyter-icontents';

async function onServer(contents: Contents.IManager, path: string): Promise<Source> {
  const model = await contents.get(path, { content: false }).catch(() => undefined);
  async function read() {
    if (model?.type === 'directory') throw new Error('It is a folder. Attach the files in it.');
    const url = await contents.getDownloadUrl(path);
    const response = await ServerConnection.makeRequest(url, {}, contents.serverSettings);
    if (!response.ok) throw new Error(`Jupyter can't read it (status ${response.status}).`);
    return response.blob();
  }
  return { name: path.split('/').at(-1)!, size: model?.size ?? 0, read };
}

/** Lab's file browser drags with events of its own. */
function acceptDrags(panel: Panel, contents: Contents.IManager): void {
  async function handle(event: Event) {
    const drag = event as Event & { mimeData: MimeData; proposedAction: string; dropAction: string };
    const paths: string[] | undefined = drag.mimeData.getData(DRAGGED_PATHS);
    if (!paths) return;
    event.preventDefault();
    event.stopPropagation();
    drag.dropAction = drag.proposedAction;
    panel.node.toggleAttribute('data-dropping', ['lm-dragenter', 'lm-dragover'].includes(event.type));
    if (event.type !== 'lm-drop') return;
    const chat = await panel.chat;
    chat.attach(await Promise.all(paths.map(path => onServer(contents, path))));
    chat.focus();
  }
  for (const type of ['dragenter', 'dragover', 'dragleave', 'drop'])
    panel.node.addEventListener(`lm-${type}`, handle);
}

/** The chat's code loads when the panel is first shown. */
class Panel extends Widget {
  private mounted?: ReturnType<Panel['mount']>;

  constructor(
    private readonly host: Host,
    private readonly lastSession: () => Promise<unknown>,
  ) {
    super();
    this.id = 'agent-panel';
    this.addClass('agent-panel');
    // The browser's own menu has Copy and Paste.
    this.node.dataset.jpSuppressContextMenu = 'true';
    this.title.icon = agentIcon;
    this.title.caption = 'Agent';
  }

  get chat() {
    return (this.mounted ??= this.mount());
  }

  moved = () => void this.mounted?.then(chat => chat.moved());

  private async mount() {
    try {
      const [{ mount }, session] = await Promise.all([import('./chat'), this.lastSession()]);
      this.node.replaceChildren();
      return mount(this.node, this.host, (session as string | undefined) || null);
    } catch (error) {
      this.mounted = undefined;
      this.node.textContent = "The chat couldn't be loaded. Open it again, or reload the page.";
      throw error;
    }
  }

  protected onAfterShow(): void {
    void this.chat;
  }

  protected onAfterAttach(): void {
    if (this.isVisible) void this.chat;
  }

  protected onActivateRequest(): void {
    void this.chat.then(chat => chat.focus());
  }
}

/** Lab's shell and Notebook's both have these, but share no type. */
type Shell = JupyterFrontEnd.IShell & Partial<Pick<ILabShell, 'collapseLeft' | 'collapseRight'>>;

function toggle(shell: Shell, panel: Panel): void {
  if (!panel.isVisible) return shell.activateById(panel.id);
  if ([...shell.widgets('left')].includes(panel)) shell.collapseLeft?.();
  else shell.collapseRight?.();
  shell.currentWidget?.activate();
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  state: IStateDB | null,
  restorer: ILayoutRestorer | null,
  palette: ICommandPalette | null,
): void {
  const { baseUrl } = app.serviceManager.serverSettings;
  // Lab's workspace outlives the tab, but is saved only after a pause, and Notebook has none.
  const key = `agent-ext:session-${new URL(baseUrl).pathname}`;
  const host: Host = {
    client: connect(app),
    load: loadFrom(baseUrl),
    place: () => ({ notebook: notebooks.currentWidget?.context.localPath }),
    remember(id) {
      sessionStorage.setItem(key, id ?? '');
      void state?.save(key, id);
    },
    insertCell(source, type) {
      const notebook = notebooks.currentWidget?.content;
      if (!notebook) throw new Error('Open a notebook to insert a cell into.');
      insertCell(notebook, notebook.activeCellIndex + 1, source, type);
    },
  };
  const panel = new Panel(host, async () => sessionStorage.getItem(key) ?? state?.fetch(key));
  app.shell.add(panel, 'right', { rank: 50, type: 'Agent' });
  restorer?.add(panel, panel.id);
  acceptDrags(panel, app.serviceManager.contents);
  notebooks.currentChanged.connect(panel.moved);
  notebooks.widgetAdded.connect((_, { context }) => context.pathChanged.connect(panel.moved));

  document.body.dataset[INSERT_CELL] = 'true';
  document.addEventListener(INSERT_CELL, event => {
    const [source, type] = (event as CustomEvent).detail;
    host.insertCell!(source, type);
  });

  app.commands.addCommand('agent:toggle', {
    label: 'Show or Hide the Agent',
    // Notebook has no tabs beside its side panels, so it gets a button.
    isVisible: ({ toolbar }) => !toolbar || app.name !== 'JupyterLab',
    execute: () => toggle(app.shell, panel),
  });
  app.commands.addCommand('agent:ask', {
    label: 'Ask the Agent',
    describedBy: {
      args: {
        type: 'object',
        required: ['message'],
        properties: {
          message: { type: 'string' },
          context: { type: 'string', description: 'For the model only' },
          images: { type: 'array', description: 'Each a `media_type` and base64 `data`' },
          notebook: { type: 'string', description: 'By default, the active one' },
        },
      },
    },
    async execute(args) {
      const { message, context, images, notebook } = args as unknown as Prompt;
      app.shell.activateById(panel.id);
      await (await panel.chat).send({ message, context, images, notebook });
    },
  });
  palette?.addItem({ command: 'agent:toggle', category: 'Agent' });
}

export const panelPlugin: JupyterFrontEndPlugin<void> = {
  id: 'agent-ext:panel',
  description: "The agent's chat panel.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [IStateDB, ILayoutRestorer, ICommandPalette],
  activate,
};
