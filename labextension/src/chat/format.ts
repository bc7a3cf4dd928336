import type { Usage } from './api';

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
export const count = (n: number) => compact.format(n).replace('K', 'k');
const exact = new Intl.NumberFormat('en').format;
export const counted = (n: number, noun: string) => `${exact(n)} ${noun}${n === 1 ? '' : 's'}`;

export function dollars(cost: number): string {
  return cost > 0 && cost < 0.001 ? '<$0.001' : `$${cost.toFixed(cost < 1 ? 3 : 2)}`;
}

export function duration(seconds: number): string {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function total(usages: Usage[]): Usage {
  const sum = (key: keyof Usage) => usages.reduce((sum, usage) => sum + (usage[key] ?? 0), 0);
  return {
    input_tokens: sum('input_tokens'),
    output_tokens: sum('output_tokens'),
    cached_tokens: sum('cached_tokens'),
    cache_write_tokens: sum('cache_write_tokens'),
    seconds: sum('seconds'),
    cost: usages.some(usage => usage.cost !== null) ? sum('cost') : null,
  };
}

export function spent({ input_tokens, output_tokens, cost }: Usage): string {
  return `${count(input_tokens + output_tokens)} tokens${cost === null ? '' : ` · ${dollars(cost)}`}`;
}

export function spentInFull({ input_tokens, output_tokens, cached_tokens, seconds }: Usage): string {
  const cached = cached_tokens ? ` (${exact(cached_tokens)} cached)` : '';
  return `${exact(input_tokens)} tokens in${cached}, ${exact(output_tokens)} out, ${duration(seconds)}`;
}

export function ago(epochSeconds: number): string {
  const minutes = Math.floor((Date.now() / 1000 - epochSeconds) / 60);
  if (minutes < 1) return 'now';
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(epochSeconds * 1000).toLocaleDateString(undefined, { dateStyle: 'medium' });
}

/** Output as a terminal would leave it: no colour codes, and a progress bar's last state only. */
export function terminal(output: string): string {
  // eslint-disable-next-line no-control-regex
  const lines = output.replace(/\x1b\[[\d;?]*[ -/]*[@-~]/g, '').split('\n');
  return lines.map(line => line.split('\r').findLast(Boolean) ?? '').join('\n');
}
