/** The JSON of agent_ext/api.py, events.py, messages.py and records.py. */

export type Json = Record<string, unknown>;
export type Status = 'done' | 'cancelled' | 'limit' | 'failed';
export type Decision = 'once' | 'session' | 'always' | 'deny';

export interface Image {
  media_type: string;
  data: string;
}

export interface Attachment {
  id: string;
  name: string;
  kind: string;
}

export interface Upload extends Attachment {
  warning: string;
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cached_tokens: number;
  seconds: number;
  cost: number | null;
}

export interface Details extends Json {
  diff?: string;
  path?: string;
  seconds?: number;
  undoable?: boolean;
  /** On the stored message `/undo`: the turn that it undid. */
  undo?: string;
  /** On the stored messages `/compact` and `/merge`. */
  compact?: boolean;
  merge?: boolean;
  /** On a first message: the notice of the wiki's pages that went with it. */
  recalled?: string;
  /** On the result of `delegate`. */
  child?: { name: string; turn: string };
  todo?: { text: string; status: 'pending' | 'doing' | 'done' }[];
  attachments?: Attachment[];
  /** In privacy mode: the result, of which the model got only an outline. */
  withheld?: { text: string; images: Image[] };
  replayed?: { date: string; model: string };
}

export interface Message {
  role: 'user' | 'assistant' | 'tool' | 'compaction';
  content: string;
  images?: Image[];
  details?: Details;
  reasoning?: string;
  tool_calls?: { id: string; name: string; arguments: Json }[];
  stop?: '' | 'length' | 'refusal' | 'pause' | 'cancelled';
  model?: string;
  usage?: Usage;
  call_id?: string;
  is_error?: boolean;
}

export interface SessionChange {
  title?: string;
  model?: string | null;
  scope?: string | null;
  tools?: string[] | null;
  /** Null follows the notebook. */
  workspace?: string | null;
  private?: boolean;
}

export interface Session extends Required<SessionChange> {
  id: string;
  workspace: string;
  follows_notebook: boolean;
  name: string;
  updated: number;
}

export interface SessionView extends Session {
  messages: (Message & { turn_id: string })[];
  turns: { id: string; status: Status | 'running'; error: string; usage: Usage }[];
  run_id: string | null;
  context_window: number | null;
  files: string[];
}

/** Where the user writes from. */
export interface Place {
  notebook?: string;
  kernel_id?: string;
}

export type Whereabouts = Place & { session?: string; workspace?: string };

export interface Prompt extends Place {
  message: string;
  context?: string;
  images?: Image[];
  attachments?: string[];
  replaces?: string;
  model?: string;
  scope?: string;
  tools?: string[];
  code_only?: boolean;
}

export interface Answer {
  decision: Decision;
  text?: string;
}

export interface Provider {
  name: string;
  label: string;
  ready: boolean;
  local: boolean;
  needs_base_url: boolean;
  key_variable: string;
  default_model: string;
  models: { id: string; display_name?: string }[];
}

export interface Providers {
  model: string | null;
  providers: Provider[];
  notices?: string[];
  suggested_pull: string;
}

export interface ProviderSetup {
  name: string;
  api_key?: string;
  base_url?: string;
  model?: string;
}

export interface Item {
  name: string;
  description: string;
}

export interface Catalogue {
  tools: Item[];
  scopes: (Item & { tools: string[]; locked: boolean })[];
  default_scope: string;
  commands: Item[];
  always_private: boolean;
  /** The settings that an administrator has locked, each with a sentence that says so. */
  locks: Record<string, string | undefined>;
}

export interface NamedWorkspace {
  path: string;
  name: string;
  tools?: string[] | null;
}

export interface Workplace extends NamedWorkspace {
  kind: 'picked' | 'notebook' | 'outputs';
}

export interface Grant {
  workspace: string;
  tool: string;
  effects: string;
  target: string;
}

export interface AuditEntry {
  user: string;
  time: number;
  tool: string;
  target: string;
  decision: string;
  outcome: string;
}

export interface Mention extends Item {
  kind: 'variable' | 'cell' | 'file';
}

export interface SentRequests {
  rounds: number;
  round: number;
  body: string;
}

export interface RequestEvent {
  type: 'request';
  kind: 'approval' | 'question' | 'execute' | 'inspect';
  id: string;
  call_id: string;
  name: string;
  arguments: Json;
  text: string;
  preview: string;
  language: string;
  options: string[];
  dangerous?: boolean;
  /** The sub-agent that asks. */
  child?: string;
}

export type RunEvent = { run_id: string; seq: number } & (
  | {
      type: 'agent_start';
      session_id: string;
      message: string;
      model: string;
      context_window: number | null;
      attachments: Attachment[];
    }
  | { type: 'turn_start' | 'turn_end'; round: number }
  | { type: 'message_start' }
  | { type: 'message_delta' | 'reasoning_delta' | 'compaction' | 'notice'; text: string }
  | { type: 'message_end'; message: Message }
  | { type: 'tool_call'; call_id: string; name: string; arguments: Json }
  | RequestEvent
  | { type: 'request_end'; id: string; decision: string }
  | { type: 'tool_execution_start'; call_id: string; name: string }
  | { type: 'tool_progress'; call_id: string; text: string; fraction: number | null }
  | {
      type: 'tool_execution_end';
      call_id: string;
      name: string;
      text: string;
      is_error: boolean;
      images: Image[];
      details: Details;
    }
  | { type: 'steer'; message: string; attachments: Attachment[] }
  | { type: 'child_event'; call_id: string; name: string; event: RunEvent }
  | { type: 'error'; message: string }
  | { type: 'agent_end'; status: Status; text: string; usage: Usage; error: string; files: string[] }
);
