import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { assistPlugin } from './assist';
import { notebookPlugin } from './notebook/plugin';
import { panelPlugin } from './panel';
import { statusPlugin } from './status';

const plugins: JupyterFrontEndPlugin<unknown>[] = [
  panelPlugin, // `agent:ask` and `agent:toggle`
  assistPlugin, // Fix, Explain, the inline prompt, completion and approval buttons
  notebookPlugin, // Live edits, and `agent:keep-cell` and its like
  statusPlugin, // The usage line under an agent's cell
];

export default plugins;
