import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { assistPlugin } from './assist';
import { notebookPlugin } from './notebook/plugin';
import { panelPlugin } from './panel';

const plugins: JupyterFrontEndPlugin<unknown>[] = [
  panelPlugin, // `agent:ask` and `agent:toggle`
  assistPlugin, // Fix, Explain, the inline prompt, completion and approval buttons
  notebookPlugin, // Live edits, and `agent:keep-cell` and its like
];

export default plugins;
