/** A conversation as the user sees it. Stored messages and live events both become these turns. */

import type * as api from './api';
import type { Details } from './details';

export interface Reply {
  kind: 'reply';
  text: string;
  reasoning: string;
  streaming: boolean;
  stop?: api.Message['stop'];
  replayed?: Details['replayed'];
}

export interface Call {
  kind: 'call';
  id: string;
  name: string;
  arguments: api.ToolCall['arguments'];
  state: 'waiting' | 'running' | 'done' | 'failed';
  /** The end of the output while it runs, then the result. */
  text: string;
  fraction?: number | null;
  images?: api.Image[];
  details?: Details;
  /** The sub-agent that it started, as seen live. */
  child?: { name: string; turn: Turn };
}

export type Part =
  | Reply
  | Call
  | { kind: 'request'; request: api.RequestEvent }
  | { kind: 'steer'; text: string; attachments?: api.Attachment[] }
  | { kind: 'notice'; text: string };

export interface Turn {
  /** Also the id of its run. */
  id: string;
  message: string;
  images?: api.Image[];
  attachments?: api.Attachment[];
  /** What it wrote to the outputs folder. */
  files?: string[];
  /** A slash command. The engine stores none but `/undo`, `/compact` and `/merge`. */
  command: boolean;
  parts: Part[];
  status: api.TurnView['status'];
  error: string;
  usage?: api.Usage;
  model?: string;
  /** Tokens in the model's context after the turn's last reply. */
  context?: number;
}

/** The model of a turn that made one call for the user, such as `/verify`, and asked no model. */
export const NO_MODEL = 'command';
/** An outside agent's call names that agent in place of a model. */
export const askedModel = (name?: string) => (name?.startsWith('mcp:') ? NO_MODEL : name);
const PROGRESS_KEPT = 4000;

export function newTurn(id: string, message = ''): Turn {
  return { id, message, command: false, parts: [], status: 'running', error: '' };
}

const isStreaming = (part: Part): part is Reply => part.kind === 'reply' && part.streaming;
const add = (turn: Turn, part: Part): Turn => ({ ...turn, parts: [...turn.parts, part] });

function withReply(turn: Turn, change: (reply: Reply) => Partial<Reply>): Turn {
  const index = turn.parts.findLastIndex(isStreaming);
  if (index < 0)
    return withReply(add(turn, { kind: 'reply', text: '', reasoning: '', streaming: true }), change);
  const reply = turn.parts[index] as Reply;
  return { ...turn, parts: turn.parts.with(index, { ...reply, ...change(reply) }) };
}

/** Some providers number their calls afresh in each round, so the latest with the id is meant. */
const findCall = (turn: Turn, id?: string) =>
  turn.parts.findLastIndex(part => part.kind === 'call' && part.id === id);

function withCall(turn: Turn, id: string | undefined, change: (call: Call) => Partial<Call>): Turn {
  const index = findCall(turn, id);
  const call = turn.parts[index] as Call | undefined;
  return call ? { ...turn, parts: turn.parts.with(index, { ...call, ...change(call) }) } : turn;
}

/** A child may outlast its call, whose id a later round can use again. */
function relayed(turn: Turn, callId: string, name: string, event: api.RunEvent): Turn {
  const known = turn.parts.findIndex(part => part.kind === 'call' && part.child?.turn.id === event.run_id);
  const index = known < 0 ? findCall(turn, callId) : known;
  const call = turn.parts[index] as Call | undefined;
  if (!call) return turn;
  const child = { name, turn: apply(call.child?.turn ?? newTurn(event.run_id), event) };
  return { ...turn, parts: turn.parts.with(index, { ...call, child }) };
}

const leadsTo = (part: Part, name: string): boolean =>
  part.kind === 'call' &&
  part.child?.turn.status === 'running' &&
  (part.child.name === name || part.child.turn.parts.some(part => leadsTo(part, name)));

function called(turn: Turn, id: string, name: string, args: api.ToolCall['arguments']): Turn {
  return add(turn, { kind: 'call', id, name, arguments: args, state: 'waiting', text: '' });
}

function replied(turn: Turn, { content, reasoning = '', stop, usage, model, details }: api.Message): Turn {
  const context = usage?.input_tokens ? usage.input_tokens + usage.output_tokens : turn.context;
  const whole = withReply(turn, () => ({
    text: content,
    reasoning,
    stop,
    streaming: false,
    replayed: details?.replayed,
  }));
  return { ...whole, context, model: askedModel(model) || turn.model };
}

function returned(turn: Turn, result: Omit<api.Message, 'role'>): Turn {
  const { call_id, content, is_error, images, details } = result;
  return withCall(turn, call_id, () => ({
    state: is_error ? 'failed' : 'done',
    text: content,
    images,
    details,
  }));
}

/** Nothing in a turn that has ended still waits or spins. */
export function ended(turn: Turn, end: Pick<Turn, 'status' | 'error' | 'usage'>): Turn {
  const parts = turn.parts.flatMap((part): Part[] => {
    if (part.kind === 'call' && part.child?.turn.status === 'running')
      part = {
        ...part,
        child: { ...part.child, turn: ended(part.child.turn, { status: 'cancelled', error: '' }) },
      };
    if (isStreaming(part)) return [{ ...part, streaming: false }];
    if (part.kind === 'call' && ['waiting', 'running'].includes(part.state))
      return [{ ...part, state: 'failed' }];
    return part.kind === 'request' ? [] : [part];
  });
  return { ...turn, parts, status: end.status, error: end.error || turn.error, usage: end.usage };
}

export function apply(turn: Turn, event: api.RunEvent): Turn {
  switch (event.type) {
    case 'agent_start':
      return {
        ...turn,
        message: event.message,
        command: !event.model,
        model: askedModel(event.model),
        attachments: event.attachments,
      };
    case 'message_start':
      return withReply(turn, () => ({ text: '', reasoning: '' }));
    case 'message_delta':
      return withReply(turn, reply => ({ text: reply.text + event.text }));
    case 'reasoning_delta':
      return withReply(turn, reply => ({ reasoning: reply.reasoning + event.text }));
    case 'message_end':
      return replied(turn, event.message);
    case 'tool_call':
      return called(turn, event.call_id, event.name, event.arguments);
    case 'tool_execution_start':
      return withCall(turn, event.call_id, () => ({ state: 'running' }));
    case 'tool_progress':
      return withCall(turn, event.call_id, call => ({
        text: (call.text + event.text).slice(-PROGRESS_KEPT),
        fraction: event.fraction ?? call.fraction,
      }));
    case 'tool_execution_end':
      return returned(turn, { ...event, content: event.text });
    case 'request': {
      if (event.kind !== 'approval' && event.kind !== 'question') return turn;
      const { child, call_id } = event;
      const asker = child ? turn.parts.findLastIndex(part => leadsTo(part, child)) : findCall(turn, call_id);
      const index = asker + 1 || turn.parts.length;
      return { ...turn, parts: turn.parts.toSpliced(index, 0, { kind: 'request', request: event }) };
    }
    case 'child_event':
      return relayed(turn, event.call_id, event.name, event.event);
    case 'request_end':
      return { ...turn, parts: turn.parts.filter(p => p.kind !== 'request' || p.request.id !== event.id) };
    case 'steer':
      return add(turn, { kind: 'steer', text: event.message, attachments: event.attachments });
    case 'notice':
    case 'compaction':
      return add(turn, { kind: 'notice', text: event.text });
    case 'error':
      return { ...turn, error: event.message };
    case 'agent_end': {
      const unsaid = event.text && !turn.parts.some(part => part.kind === 'reply');
      const whole = unsaid ? withReply(turn, () => ({ text: event.text })) : turn;
      return { ...ended(whole, event), files: event.files };
    }
    default:
      return turn;
  }
}

function restore(turn: Turn, message: api.Message): Turn {
  switch (message.role) {
    case 'user': {
      const { content, images, details: { attachments, undo, compact, merge, recalled } = {} } = message;
      if (turn.message) return add(turn, { kind: 'steer', text: content, attachments });
      const begun = { ...turn, message: content, images, attachments, command: !!(undo || compact || merge) };
      return recalled ? add(begun, { kind: 'notice', text: recalled }) : begun;
    }
    case 'assistant':
      return (message.tool_calls ?? []).reduce(
        (turn, call) => called(turn, call.id, call.name, call.arguments),
        replied(turn, message),
      );
    case 'tool':
      return returned(turn, message);
    case 'compaction':
      return add(turn, { kind: 'notice', text: message.content });
  }
}

type Stored = api.Message & { turn_id: string };

/** The turns that have ended. The one in progress is told by its events. */
export function storedTurns(view: api.SessionView): Turn[] {
  const messages = Map.groupBy(view.messages as unknown as Stored[], message => message.turn_id);
  return view.turns
    .filter(({ id }) => id !== view.run_id)
    .map(({ id, status, error, usage }) =>
      ended((messages.get(id) ?? []).reduce(restore, newTurn(id)), {
        status: status === 'running' ? 'cancelled' : status,
        error,
        usage,
      }),
    );
}

/** Bring what is shown in line with the store. Commands stay after the turn that they followed. */
export function merge(shown: Turn[], stored: Turn[]): Turn[] {
  const ids = new Set(stored.map(turn => turn.id));
  const storedReports = stored
    .filter(turn => turn.command)
    .map(answerOf)
    .filter(Boolean);
  const isUnstored = (turn: Turn) =>
    turn.command && !ids.has(turn.id) && !storedReports.includes(answerOf(turn));
  const runs = new Map<string | undefined, Turn[]>([[undefined, []]]);
  let current = runs.get(undefined)!;
  for (const turn of shown) {
    if (isUnstored(turn)) current.push(turn);
    else runs.set(turn.id, (current = [turn]));
  }
  const turns = runs.get(undefined)!;
  for (const turn of stored) {
    const [known, ...commands] = runs.get(turn.id) ?? [];
    // What was seen live also has its notices.
    turns.push(known?.status === turn.status ? known : turn, ...commands);
  }
  const last = shown.at(-1);
  return last && isUnstored(last) && !turns.includes(last) ? [...turns, last] : turns;
}

/** The store knows only which files there are now. Each goes under the last turn that names it. */
export function withFiles(turns: Turn[], files: string[]): Turn[] {
  const shown = new Set(turns.flatMap(turn => turn.files ?? []));
  const homeless = files.filter(file => !shown.has(file));
  const said = homeless.length
    ? turns.map(
        turn => JSON.stringify(turn.parts.map(p => p.kind === 'call' && p.arguments)) + answerOf(turn),
      )
    : [];
  const homes = Map.groupBy(homeless, file => {
    const name = file.split('/').at(-1)!;
    return turns.at(said.findLastIndex(text => text.includes(name)));
  });
  return turns.map(turn =>
    turn.files?.length || homes.has(turn)
      ? {
          ...turn,
          files: [...(turn.files ?? []).filter(file => files.includes(file)), ...(homes.get(turn) ?? [])],
        }
      : turn,
  );
}

export function answerOf(turn: Turn): string {
  return turn.parts.flatMap(part => (part.kind === 'reply' && part.text ? [part.text] : [])).join('\n\n');
}
