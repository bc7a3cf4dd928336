import { useState } from 'preact/hooks';
import type { Spending, Usage } from '../api';
import { runningTurn, type State } from '../conversation';
import { Fold, Problem } from './controls';
import { count, dollars, spent, spentInFull, total } from '../format';
import { useAnswer, useConversation } from './hooks';
import { hue, Tabs } from './screen';

const DAY = 86_400_000;
const tokens = (usage: Usage) => usage.input_tokens + usage.output_tokens;
const sum = (rows: Spending[] = []) => total(rows.map(row => row.usage));

export default function UsageView({ state }: { state: State }) {
  const { client } = useConversation().host;
  const [whose, setWhose] = useState<'All sessions' | 'This session'>('All sessions');
  const [measure, setMeasure] = useState<'Tokens' | 'Cost'>('Tokens');
  const [span, setSpan] = useState('30 days');
  const session = whose === 'This session' ? state.sessionId : undefined;
  const { value, error } = useAnswer(
    () => client.call('GET usage', { session }),
    [session, !runningTurn(state)],
  );
  const days = Array.from({ length: parseInt(span) }, (_, n) =>
    new Date(Date.now() - n * DAY).toISOString().slice(0, 10),
  ).reverse();
  const rows = value?.by_day.filter(row => row.day >= days[0]) ?? [];
  const byDay = Map.groupBy(rows, row => row.day);
  const byModel = Map.groupBy(rows, row => row.model);
  const models = [...byModel.keys()].sort();
  const [size, format] = measure === 'Cost' ? [(usage: Usage) => usage.cost ?? 0, dollars] : [tokens, count];
  const peak = Math.max(0, ...days.map(day => size(sum(byDay.get(day)))));
  const line = (label: preact.ComponentChildren, usage: Usage) => (
    <tr title={spentInFull(usage)}>
      <th scope="row">{label}</th>
      <td>{count(tokens(usage))}</td>
      <td>{usage.cost === null ? '–' : dollars(usage.cost)}</td>
    </tr>
  );
  const table = (name: string, lines: preact.ComponentChildren) => (
    <table class="agent-sums" aria-label={`By ${name.toLowerCase()}`}>
      <thead>
        <tr>
          {[name, 'Tokens', 'Cost'].map(head => (
            <th>{head}</th>
          ))}
        </tr>
      </thead>
      <tbody>{lines}</tbody>
    </table>
  );
  return (
    <div class="agent-sheet agent-stack">
      {state.sessionId && <Tabs names={['All sessions', 'This session']} chosen={whose} onPick={setWhose} />}
      <Tabs names={['7 days', '30 days', '365 days']} chosen={span} onPick={setSpan} />
      <Problem text={error} />
      {value && <h3>{rows.length ? spent(sum(rows)) : 'Nothing was spent in these days.'}</h3>}
      {rows.length > 0 && (
        <>
          <Tabs names={['Tokens', 'Cost']} chosen={measure} onPick={setMeasure} />
          <div
            class="agent-chart"
            role="img"
            aria-label={`${measure} by day and model, up to ${format(peak)} a day. The tables below have the figures.`}
          >
            <small>{format(peak)}</small>
            <div>
              {days.map(day => (
                <div title={`${day}: ${spent(sum(byDay.get(day)))}`}>
                  {byDay.get(day)?.map(({ model, usage }) => (
                    <div
                      style={{
                        height: `${(100 * size(usage)) / (peak || 1)}%`,
                        background: hue(models.indexOf(model)),
                      }}
                    />
                  ))}
                </div>
              ))}
            </div>
            <small>{days[0]}</small>
            <small>{days.at(-1)}</small>
          </div>
          {table(
            'Model',
            models.map((model, index) =>
              line(
                <>
                  <i class="agent-swatch" style={{ background: hue(index) }} />
                  {model}
                </>,
                sum(byModel.get(model)),
              ),
            ),
          )}
          <Fold summary="Day by day">
            {() =>
              table(
                'Day',
                rows
                  .toSorted((a, b) => b.day.localeCompare(a.day))
                  .map(({ day, model, usage }) =>
                    line(
                      <>
                        {day}
                        <small class="agent-clamp">{model}</small>
                      </>,
                      usage,
                    ),
                  ),
              )
            }
          </Fold>
          <p class="agent-notice">Days are in UTC. Costs leave out models whose price is unknown.</p>
        </>
      )}
    </div>
  );
}
