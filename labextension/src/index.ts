import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { assistPlugin } from './assist';
import { panelPlugin } from './panel';

const plugins: JupyterFrontEndPlugin<unknown>[] = [
  panelPlugin, // `agent:ask` and `agent:toggle`
  assistPlugin, // Fix, Explain, the inline prompt, completion and approval buttons
];

export default plugins;
