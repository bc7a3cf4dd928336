import {
  mdiCheck,
  mdiCircleHalfFull,
  mdiCircleOutline,
  mdiClockOutline,
  mdiClose,
  mdiLoading,
  mdiLockOutline,
} from '@mdi/js';
import type { ComponentChildren } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { Code, CodeBlock } from '../markdown/code';
import type { Call } from '../transcript';
import { Figures, Fold, Icon } from './controls';
import { duration, terminal } from '../format';

const STATE_ICONS = { waiting: mdiClockOutline, running: mdiLoading, done: mdiCheck, failed: mdiClose };
const STEP_ICONS = { pending: mdiCircleOutline, doing: mdiCircleHalfFull, done: mdiCheck };
const LANGUAGES: Record<string, string> = { code: 'python', command: 'bash', sql: 'sql' };
const PROGRESS_LINES = 6;
const WITHHELD = 'The model got only an outline';

/** The first words of the first text argument: the path, the command or the code. */
function gist(args: Call['arguments']): string {
  const text = Object.values(args).find(value => typeof value === 'string') ?? '';
  return text.trimStart().slice(0, 200).split('\n')[0];
}

function Arguments({ values }: { values: Call['arguments'] }) {
  return (
    <>
      {Object.entries(values).map(([name, value]) => {
        const nested = typeof value === 'object' && value !== null;
        const text = nested ? JSON.stringify(value, null, 2) : String(value);
        const language = nested ? 'json' : Object.hasOwn(LANGUAGES, name) ? LANGUAGES[name] : '';
        return language || text.includes('\n') ? (
          <CodeBlock key={name} label={name} code={text} language={language} />
        ) : (
          <div key={name} class="agent-argument">
            <span>{name}</span> <code>{text}</code>
          </div>
        );
      })}
    </>
  );
}

function Stopwatch() {
  const [seconds, setSeconds] = useState(0);
  useEffect(() => {
    const start = Date.now();
    const timer = setInterval(() => setSeconds(Math.round((Date.now() - start) / 1000)), 1000);
    return () => clearInterval(timer);
  }, []);
  return <>{seconds > 0 && duration(seconds)}</>;
}

export function CallCard({ call, children }: { call: Call; children: ComponentChildren }) {
  const { name, state, details = {}, fraction } = call;
  const running = state === 'running';
  const { text, images } = details.withheld ?? call;
  // A declined call's result is worded for the model.
  const declined =
    details.declined !== undefined && ['Declined', details.declined].filter(Boolean).join(': ');
  const output = () => terminal(declined || text).trimEnd();
  const summary = (
    <>
      <span class="agent-call-name">{name}</span>
      <span class="agent-call-gist">{gist(call.arguments) || details.path}</span>
      {details.withheld && (
        <span class="agent-call-private" role="img" aria-label={WITHHELD} title={WITHHELD}>
          <Icon path={mdiLockOutline} />
        </span>
      )}
      <span class="agent-call-time">
        {running ? <Stopwatch /> : details.seconds !== undefined && duration(details.seconds)}
      </span>
      <span class="agent-call-state" role="img" aria-label={state} title={state}>
        <Icon path={STATE_ICONS[state]} />
      </span>
    </>
  );
  return (
    <div class="agent-call" data-state={state} role="group" aria-label={`Tool ${name}`}>
      <Fold summary={summary}>
        {() => (
          <>
            <Arguments values={call.arguments} />
            {details.diff && (
              <CodeBlock label={details.path ?? 'changes'} code={details.diff} language="diff" />
            )}
            {!running && text && <Code code={output()} />}
            {details.withheld && (
              <Fold class="agent-outline" summary="What the model got">
                {() => <Code code={call.text} />}
              </Fold>
            )}
          </>
        )}
      </Fold>
      {running && fraction != null && <progress value={fraction} aria-label={`Progress of ${name}`} />}
      {running && call.text && (
        <pre class="agent-call-progress">{output().split('\n').slice(-PROGRESS_LINES).join('\n')}</pre>
      )}
      {state === 'failed' && call.text && <div class="agent-call-error">{output().split('\n').at(-1)}</div>}
      {name === 'ask_user' && state === 'done' && <div class="agent-call-answer">You answered: {text}</div>}
      {details.todo && (
        <ul class="agent-todo">
          {details.todo.map(({ text, status }) => (
            <li data-status={status}>
              <span role="img" aria-label={status}>
                <Icon path={STEP_ICONS[status]} />
              </span>
              {text}
            </li>
          ))}
        </ul>
      )}
      <Figures images={images} alt={`A figure from ${name}`} />
      {children}
    </div>
  );
}
