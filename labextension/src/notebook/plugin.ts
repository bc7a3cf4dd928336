import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { INotebookTracker, type NotebookPanel } from '@jupyterlab/notebook';
import { connect } from '../server';
import { OpenNotebook } from './open';
import type { Reviews } from './reviews';
import { REQUESTS_WAIT, TabSocket } from './socket';

/** Other drives hold files that the server doesn't have. */
const SERVER_DRIVES = ['', 'RTC'];

function activate(app: JupyterFrontEnd, tracker: INotebookTracker, palette: ICommandPalette | null): void {
  const { contents, serverSettings } = app.serviceManager;
  const open = new Map<NotebookPanel['context'], OpenNotebook>();
  const reviews = new WeakMap<OpenNotebook, Reviews>();
  const at = (path: string) => [...open.values()].find(({ context }) => context.localPath === path);

  async function showReviews(notebook: OpenNotebook): Promise<void> {
    const { Reviews } = await import('./reviews');
    if (notebook.context.isDisposed) return;
    if (!reviews.has(notebook)) reviews.set(notebook, new Reviews(notebook, connect(app)));
    await reviews.get(notebook)!.refresh();
  }

  const socket = new TabSocket(serverSettings, {
    state: () => ({
      focused: document.hasFocus(),
      active: tracker.currentWidget?.context.localPath,
      notebooks: [...open.values()].map(({ state }) => state),
    }),
    answer: async (path, question) => (await at(path)?.answer(question)) ?? { stale: true },
    news(path, news) {
      if (news === 'requests') return void document.dispatchEvent(new Event(REQUESTS_WAIT));
      const notebook = at(path);
      if (notebook) void (news === 'saved' ? notebook.catchUp() : showReviews(notebook));
    },
  });
  const soon = () => socket.announceSoon();
  window.addEventListener('focus', soon);
  window.addEventListener('blur', soon);
  tracker.currentChanged.connect(() => socket.announce());
  // An outside agent may need the user's approval with no notebook open.
  socket.announce();

  async function follow(panel: NotebookPanel): Promise<void> {
    const { context, content } = panel;
    await context.ready;
    if (panel.isDisposed || !SERVER_DRIVES.includes(contents.driveName(context.path))) return;
    const refresh = () => void reviews.get(notebook)?.refresh();
    const notebook: OpenNotebook = open.get(context) ?? new OpenNotebook(panel, contents, soon, refresh);
    open.set(context, notebook);
    notebook.panels.add(panel);
    content.activeCellChanged.connect(soon);
    content.selectionChanged.connect(soon);
    panel.node.addEventListener('focusin', () => (notebook.panel = panel));
    // The user leaves the notebook to write to the agent, so the selection is there before the message.
    panel.node.addEventListener('focusout', () => queueMicrotask(() => socket.announce()));
    panel.disposed.connect(() => {
      notebook.panels.delete(panel);
      if (notebook.panels.size) [notebook.panel] = notebook.panels;
      else open.delete(context);
      socket.announce();
    });
    socket.announce();
    refresh();
  }
  tracker.forEach(panel => void follow(panel));
  tracker.widgetAdded.connect((_, panel) => void follow(panel));

  for (const decision of ['keep', 'revert'] as const) {
    for (const all of [false, true]) {
      const command = `agent:${decision}-${all ? 'all' : 'cell'}`;
      const current = () => {
        const panel = tracker.currentWidget;
        const found = panel && reviews.get(open.get(panel.context)!);
        return { found, waiting: found?.waiting(all ? undefined : panel!.content.activeCell) ?? [] };
      };
      app.commands.addCommand(command, {
        label: `${decision === 'keep' ? 'Keep' : 'Revert'} the Agent's Changes to This ${all ? 'Notebook' : 'Cell'}`,
        isEnabled: () => current().waiting.length > 0,
        execute: () => current().found?.send(decision, current().waiting),
      });
      palette?.addItem({ command, category: 'Agent' });
    }
  }
}

export const notebookPlugin: JupyterFrontEndPlugin<void> = {
  id: 'agent-ext:notebook',
  description: "Applies the agent's edits to open notebooks, and shows them for review.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate,
};
