import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { panelPlugin } from './panel';

const plugins: JupyterFrontEndPlugin<unknown>[] = [
  panelPlugin, // `agent:ask` and `agent:toggle`
];

export default plugins;
