import type { Client } from './client';

/** The heavy libraries, each a module of its own in agent_ext/static, loaded when an answer needs it. */
export interface Extras {
  highlight: { highlight(code: string, language: string): string | undefined };
  maths: { typeset(tex: string, element: HTMLElement, display: boolean): void };
}

/** Where the user writes from. */
export interface Place {
  notebook?: string;
  kernel_id?: string;
}

/** What the Lab panel, the widget or the stand-alone page gives to the chat. */
export interface Host {
  client: Client;
  load<Name extends keyof Extras>(name: Name): Promise<Extras[Name]>;
  place(): Place;
  /** The usual workspace, where no server can tell which notebook the chat is in. */
  directory?: string;
  /** Told whenever another conversation opens, so that a reload can return to it. */
  remember(sessionId: string | null): void;
  /** Shown if Stop is slow, where something can hold it up. */
  whyStopWaits?: string;
  /** Absent where there is no notebook. */
  insertCell?(source: string, type: 'code' | 'markdown'): void;
}

/** Loads extras from the server extension's static files. */
export const loadFrom =
  (baseUrl: string): Host['load'] =>
  name =>
    import(/* webpackIgnore: true */ `${baseUrl}agent/static/${name}.js`);

/** The event by which a widget has Lab insert a cell, and the flag on `body` that says Lab listens. */
export const INSERT_CELL = 'agentInsertCell';
