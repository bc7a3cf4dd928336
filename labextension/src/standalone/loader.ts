/** All of the widget that a saved notebook holds. The chat itself comes from the kernel, over the comm. */

import type { AnyModel, RenderProps } from '@anywidget/types';

/** The replies of agent_ext/kernel/widget.py. Each request ends with one that isn't `more`. */
export interface Reply {
  id: string;
  value?: unknown;
  more?: boolean;
  error?: string;
  status?: number;
  buffers: DataView<ArrayBuffer>[];
}

export interface Kernel {
  ask(request: object, buffers?: ArrayBuffer[]): ReadableStream<Reply>;
  load<Module>(name: string): Promise<Module>;
}

function connect(model: AnyModel): Kernel {
  function ask(request: object, buffers?: ArrayBuffer[]) {
    const id = Math.random().toString(36);
    let listen: (reply: Reply, buffers: DataView[]) => void;
    return new ReadableStream<Reply>({
      start(replies) {
        listen = (reply, buffers) => {
          if (reply.id !== id) return;
          replies.enqueue({ ...reply, buffers } as Reply);
          if (reply.more) return;
          model.off('msg:custom', listen);
          replies.close();
        };
        model.on('msg:custom', listen);
        model.send({ id, ...request }, undefined, buffers);
      },
      cancel() {
        model.off('msg:custom', listen);
        model.send({ id, action: 'drop' });
      },
    });
  }

  async function fetchModule(name: string) {
    const { value, error } = (await ask({ action: 'module', name }).getReader().read()).value!;
    if (error) throw new Error(error);
    return import(URL.createObjectURL(new Blob([value as string], { type: 'text/javascript' })));
  }

  const modules: Record<string, Promise<unknown>> = {};
  return { ask, load: <Module>(name: string) => (modules[name] ??= fetchModule(name)) as Promise<Module> };
}

function render({ model, el }: RenderProps) {
  el.textContent = 'The chat is waiting for its kernel. If that has restarted, run this cell again.';
  const kernel = connect(model);
  const shown = kernel
    .load<typeof import('./widget')>('widget')
    .then(({ show }) => show(el, model, kernel))
    .catch(error => void (el.textContent = error.message));
  return () => shown.then(dispose => dispose?.());
}

export default { render };
