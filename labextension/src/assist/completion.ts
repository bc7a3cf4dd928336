import type { JupyterFrontEnd } from '@jupyterlab/application';
import { Notification } from '@jupyterlab/apputils';
import type { IInlineCompletionProvider } from '@jupyterlab/completer';
import { NotebookPanel } from '@jupyterlab/notebook';
import { agentIcon } from '../icon';
import { askOnce, surroundings } from './once';

/** Notebooks only: a file editor may be showing a file of passwords. */
export function completionProvider(app: JupyterFrontEnd, model: () => string): IInlineCompletionProvider {
  let asking = new AbortController();
  let reported = '';
  return {
    identifier: 'agent-ext:completion',
    name: 'Agent',
    icon: agentIcon,
    schema: { default: { debouncerDelay: 300, timeout: 15_000 } },
    async fetch({ text, offset }, { widget }) {
      asking.abort();
      const cell = widget instanceof NotebookPanel && widget.content.activeCell?.model;
      if (!model() || !cell) return { items: [] };
      const mine = (asking = new AbortController());
      const abort = () => mine.abort();
      const halves = { prefix: text.slice(0, offset), suffix: text.slice(offset) };
      const body = { ...surroundings(widget, cell), ...halves, model: model() };
      // Lab asks in the middle of the change that prompted it, which must not count as a later one.
      setTimeout(() => mine.signal.aborted || cell.contentChanged.connect(abort));
      widget.content.activeCellChanged.connect(abort);
      try {
        const insertText = await askOnce(app, 'complete', body, mine.signal);
        reported = '';
        return { items: insertText ? [{ insertText }] : [] };
      } catch (error) {
        const { message } = error as Error;
        if (!mine.signal.aborted && message !== reported) {
          Notification.warning(`Inline completion: ${(reported = message)}`, { autoClose: 8000 });
        }
        return { items: [] };
      } finally {
        abort();
        cell.contentChanged.disconnect(abort);
        widget.content.activeCellChanged.disconnect(abort);
      }
    },
  };
}
