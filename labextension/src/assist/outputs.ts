import type { CodeCell } from '@jupyterlab/cells';
import type { IOutput } from '@jupyterlab/nbformat';
import type { IOutputModel } from '@jupyterlab/rendermime';
import { button, element } from '../dom';
import { REQUEST } from './requests';

interface OutputActions {
  ask(intent: 'fix' | 'explain', outputs: IOutput[]): void;
  installOffer(): HTMLElement;
}

const NO_PACKAGE =
  /^UsageError: (Line|Cell) magic function `%%?agent` not found|^No module named 'agent_ext'$/;

export const isFixable = (output: IOutput) =>
  output.output_type === 'error' && output.ename !== 'KeyboardInterrupt';

/** IPython reports an unknown magic on stderr, and not as an error. */
function lacksPackage(output: IOutputModel): boolean {
  const { evalue, text } = output.toJSON();
  return NO_PACKAGE.test(String(evalue ?? text ?? '').slice(0, 200));
}

/** Keep buttons on a cell's outputs. They are in the page only, so nothing of them is saved. */
export function decorateOutputs(cell: CodeCell, actions: OutputActions): void {
  const area = cell.outputArea;
  const decorated = new WeakSet<HTMLElement>();

  function decorate(): void {
    area.toggleClass('agent-assist-answer', /^\s*%%?agent\b/.test(cell.model.sharedModel.getSource()));
    const items = area.widgets.filter(item => !item.hasClass('jp-OutputArea-stdin-item'));
    items.slice(0, Math.min(area.model.length, area.maxNumberOutputs)).forEach(({ node }, index) => {
      const output = area.model.get(index);
      if (decorated.has(node) || !node.firstChild || REQUEST in output.data) return;
      decorated.add(node);
      const ask = (intent: 'fix' | 'explain') => () => actions.ask(intent, [output.toJSON()]);
      const explain = button('Explain', ask('explain'));
      const bar = element('div', { className: 'agent-assist-actions' }, explain);
      if ((output.type === 'error' || output.type === 'stream') && lacksPackage(output)) {
        node.classList.add('agent-assist-offered');
        return node.append(actions.installOffer());
      }
      if (output.type === 'error' && isFixable(output.toJSON())) {
        bar.classList.add('agent-assist-failed');
        bar.prepend(button('Fix', ask('fix'), true));
      } else {
        // The keyboard has the command, and is spared a stop at every output.
        explain.tabIndex = -1;
      }
      node.append(bar);
    });
  }

  area.outputLengthChanged.connect(decorate, cell);
  decorate();
}
