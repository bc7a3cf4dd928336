import type { Cell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';
import type { Client } from '../chat/client';
import { button, card, element, row } from '../dom';
import { insertCell } from '../notebook/cells';

const LOAD = '%load_ext agent_ext';

/** For a kernel without `%agent`. It only inserts the cell: the user reads it, and runs it. */
export function installOffer(client: Client, notebook: Notebook, cell: Cell): HTMLElement {
  const offer = card('Install agent-ext');
  offer.hidden = true;
  void client.call('GET assist/install').then(
    ({ version, command }) => {
      const source = command ? `${command}\n${LOAD}` : LOAD;
      const way = command
        ? "This installs the server's version there, and loads it:"
        : `Install version ${version} there, from the same source as the server's copy, and load it:`;
      const insert = () => {
        insertCell(notebook, notebook.widgets.indexOf(cell), source);
        notebook.activate();
      };
      offer.append(
        element('p', {}, `%agent needs agent-ext in this kernel's environment. ${way}`),
        element('pre', {}, source),
        row(button('Insert as a cell', insert, true), 'If it is installed already, the last line is enough.'),
      );
      offer.hidden = false;
    },
    () => offer.remove(),
  );
  return offer;
}
