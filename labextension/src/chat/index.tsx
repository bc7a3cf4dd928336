import type { Prompt } from './api';
import type { Host } from './host';

export function mount(element: HTMLElement, host: Host, sessionId: string | null) {
  return {
    focus: () => element.focus(),
    async send(prompt: Prompt) {
      const place = { ...host.place(), ...(prompt.notebook && { notebook: prompt.notebook }) };
      sessionId ??= (await host.client.create(place)).id;
      host.remember(sessionId);
      await host.client.start(sessionId, { ...prompt, ...place });
    },
  };
}
