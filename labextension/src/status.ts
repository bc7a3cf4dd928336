/** Shows the output of agent_ext/client/status.py: a run's usage, its notices and the replay mark. */

import type { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { type IRenderMime, IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { Widget } from '@lumino/widgets';

const STATUS = 'application/vnd.agent-ext.status+json';

class Status extends Widget implements IRenderMime.IRenderer {
  async renderModel({ metadata }: IRenderMime.IMimeModel): Promise<void> {
    // The notebook may be a stranger's, so this may be anything.
    const lines = (metadata.agent_ext as { lines?: unknown } | null | undefined)?.lines;
    this.addClass('agent-status');
    this.node.textContent = Array.isArray(lines) ? lines.filter(l => typeof l === 'string').join('\n') : '';
  }
}

export const statusPlugin: JupyterFrontEndPlugin<void> = {
  id: 'agent-ext:status',
  description: "Shows the usage of an agent's cell.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  activate(_, rendermime: IRenderMimeRegistry) {
    rendermime.addFactory({ safe: true, mimeTypes: [STATUS], createRenderer: () => new Status() }, 0);
  },
};
