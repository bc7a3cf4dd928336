/** The chat as an ipywidget. */

import type { AnyModel } from '@anywidget/types';
import css from '../../style/standalone.css';
import { mount } from '../chat';
import type { RunEvent } from '../chat/api';
import { Client, Refusal, toJson, type Transport } from '../chat/client';
import { type Host, INSERT_CELL, loadFrom } from '../chat/host';
import { rest } from '../chat/rest';
import { adopt } from './adopt';
import type { Kernel, Reply } from './loader';

/** Jupyter closes a WebSocket that carries a message of over 10 MiB. */
const PIECE = 1 << 20;

interface Greeting {
  session_id: string | null;
  kernel_id: string | null;
  directory: string;
  server: [baseUrl: string, instance: string] | null;
}

function valueOf<T>({ value, error, status }: Reply): T {
  if (error) throw new Refusal(error, status ?? 500);
  return value as T;
}

const replyTo = async (kernel: Kernel, request: object, buffers?: ArrayBuffer[]) =>
  (await kernel.ask(request, buffers).getReader().read()).value!;
const askOnce = async <T>(...asked: Parameters<typeof replyTo>) => valueOf<T>(await replyTo(...asked));

function throughKernel(kernel: Kernel): Transport {
  return {
    call: (method, path, body) => askOnce(kernel, JSON.parse(toJson({ action: 'call', method, path, body }))),
    async upload(path, file, onProgress, signal) {
      const upload = Math.random().toString(36);
      for (let at = 0; at < file.size && !signal.aborted; at += PIECE) {
        await askOnce(kernel, { action: 'piece', upload }, [await file.slice(at, at + PIECE).arrayBuffer()]);
        onProgress(Math.min((at + PIECE) / file.size, 1));
      }
      return askOnce(
        kernel,
        signal.aborted ? { action: 'discard', upload } : { action: 'upload', upload, path },
      );
    },
    async download(path) {
      const reply = await replyTo(kernel, { action: 'call', method: 'GET', path });
      valueOf(reply);
      return new Blob(reply.buffers, { type: 'application/octet-stream' });
    },
    async *events(run_id, after, signal) {
      const replies = kernel.ask({ action: 'follow', run_id, after }).getReader();
      // A kernel that has gone can't be told, and needn't be.
      signal?.addEventListener('abort', () => replies.cancel().catch(() => {}));
      for (let reply = await replies.read(); !reply.done; reply = await replies.read()) {
        yield valueOf<RunEvent[] | null>(reply.value) ?? [];
      }
    },
  };
}

/** Where the page can reach the kernel's engine itself, Stop and approvals don't wait for a busy kernel. */
async function reach(
  kernel: Kernel,
  server: Greeting['server'],
): Promise<Pick<Host, 'client' | 'load' | 'whyStopWaits'>> {
  if (server) {
    const [baseUrl, instance] = server;
    const client = new Client(rest(baseUrl));
    const health = await client.call('GET health').catch(() => undefined);
    if (health?.instance === instance) return { client, load: loadFrom(`${location.origin}${baseUrl}`) };
  }
  const whyStopWaits = 'Stop is waiting for the busy kernel. Interrupt the kernel to stop now.';
  return { client: new Client(throughKernel(kernel)), load: kernel.load, whyStopWaits };
}

/** Returns the way to take it down. */
export async function show(element: HTMLElement, model: AnyModel, kernel: Kernel) {
  const { session_id, kernel_id, server, directory } = await askOnce<Greeting>(kernel, { action: 'greet' });
  const host: Host = {
    ...(await reach(kernel, server)),
    place: () => ({ kernel_id: kernel_id ?? undefined }),
    directory: server ? undefined : directory,
    remember(id) {
      model.set('session_id', id ?? '');
      model.save_changes();
    },
  };
  if (document.body.dataset[INSERT_CELL]) {
    host.insertCell = (...detail) => document.dispatchEvent(new CustomEvent(INSERT_CELL, { detail }));
  }

  const unstyle = adopt(css);
  const frame = document.createElement('div');
  frame.className = 'agent-widget';
  frame.classList.toggle(
    'agent-own-theme',
    !getComputedStyle(document.body).getPropertyValue('--jp-layout-color1'),
  );
  // The notebook would take keys on the chat's buttons as commands, and "d d" deletes the cell.
  frame.addEventListener('keydown', event => {
    const saving = event.key === 's' && (event.ctrlKey || event.metaKey);
    if (!saving) event.stopPropagation();
  });
  frame.dataset.jpSuppressContextMenu = 'true';
  element.replaceChildren(frame);
  const chat = mount(frame, host, session_id);
  return () => (chat.dispose(), unstyle());
}
