import { useMemo, useRef, useState } from 'preact/hooks';
import type { Graph, Node } from '../api';
import { counted } from '../format';
import { onKeys } from '../keys';
import { hue } from './screen';

type Disc = { x: number; y: number; r: number };

const DRAWN = 400;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
/** A character's width and a line's height are in percent of the narrowest panel. */
const LABEL = { characters: 16, character: 3, line: 7, most: 6 };
const polar = (radius: number, angle: number) => ({
  x: radius * Math.cos(angle),
  y: radius * Math.sin(angle),
});

/** Each group is a sunflower around its highest ranked page, so no two pages overlap. In percent. */
function layOut(groups: Node[][]): (Node & Disc)[] {
  const discs: Disc[] = [];
  const top = Math.max(...groups.map(group => group[0].rank));
  let step = 0;
  const nodes = groups.flatMap(group => {
    let disc = { x: 0, y: 0, r: Math.sqrt(group.length) + 0.8 };
    while (discs.some(({ x, y, r }) => Math.hypot(x - disc.x, y - disc.y) < r + disc.r))
      disc = { ...disc, ...polar(Math.sqrt(++step) / 3, step * GOLDEN_ANGLE) };
    discs.push(disc);
    return group.map((node, index) => {
      const { x, y } = polar(index && Math.sqrt(index + 3), index * GOLDEN_ANGLE);
      return { ...node, x: disc.x + x, y: disc.y + y, r: 0.45 + 0.75 * Math.sqrt(node.rank / top) };
    });
  });
  const [across, down] = (['x', 'y'] as const).map(axis => {
    const [low, high] = [Math.min, Math.max].map(end => end(...nodes.map(node => node[axis])));
    return { middle: (low + high) / 2, length: high - low + 3 };
  });
  const scale = 94 / Math.max(across.length, down.length);
  return nodes.map(({ x, y, r, ...node }) => ({
    ...node,
    x: 50 + (x - across.middle) * scale,
    y: 48 + (y - down.middle) * scale,
    r: r * Math.min(scale, 4),
  }));
}

/** Those of the first pages that don't collide. */
function labels(nodes: (Node & Disc)[]) {
  const placed: (Disc & { title: string })[] = [];
  for (const node of nodes.slice(0, LABEL.most)) {
    const title =
      node.title.length > LABEL.characters ? `${node.title.slice(0, LABEL.characters - 1)}…` : node.title;
    const r = (title.length * LABEL.character) / 2;
    const [x, y] = [Math.min(Math.max(node.x, r), 100 - r), node.y + node.r];
    if (placed.every(other => Math.abs(other.x - x) > other.r + r || Math.abs(other.y - y) > LABEL.line))
      placed.push({ x, y, r, title });
  }
  return placed;
}

export function GraphView({ graph, onOpen }: { graph: Graph; onOpen(id: string): void }) {
  const svg = useRef<SVGSVGElement>(null!);
  const [only, setOnly] = useState('');
  const [activeId, setActive] = useState<string>();
  const { groups, groupOf } = useMemo(() => {
    const linked = new Set(graph.edges.flatMap(({ source, target }) => [source, target]));
    const groupOf = (node: Node) => (linked.has(node.id) ? node.community : Infinity);
    return {
      groupOf,
      groups: (nodes: Node[]) => [...Map.groupBy(nodes, groupOf)].sort((a, b) => b[1].length - a[1].length),
    };
  }, [graph]);
  const wanted = graph.nodes.filter(node => !only || `${groupOf(node)}` === only);
  const nodes = useMemo(
    () => layOut(groups(wanted.slice(0, DRAWN)).map(([, group]) => group)),
    [graph, only],
  );
  const byId = new Map(nodes.map(node => [node.id, node]));
  const active = byId.get(activeId!);
  const edges = graph.edges.filter(edge => byId.has(edge.source) && byId.has(edge.target));
  const near = new Set(
    edges.flatMap(({ source, target }) => ([source, target].includes(activeId!) ? [source, target] : [])),
  );
  const labelled = labels(
    [active ?? [], nodes.filter(node => !active || near.has(node.id)).sort((a, b) => b.rank - a.rank)].flat(),
  );
  const focus = (index: number) =>
    svg.current.querySelectorAll('circle')[(index + nodes.length) % nodes.length].focus();
  const heads = nodes.flatMap((node, index) =>
    index && groupOf(node) === groupOf(nodes[index - 1]) ? [] : [index],
  );
  return (
    <>
      <select class="agent-field" aria-label="Group" onChange={event => setOnly(event.currentTarget.value)}>
        <option value="">All groups ({graph.nodes.length})</option>
        {groups(graph.nodes).map(([id, group]) => (
          <option value={id}>
            {id === Infinity ? 'Without links' : group[0].title} ({group.length})
          </option>
        ))}
      </select>
      <svg
        ref={svg}
        class="agent-graph"
        stroke-opacity={Math.max(0.14, 0.6 - edges.length / 200)}
        role="group"
        aria-label="Graph of pages"
        onMouseLeave={() => setActive(undefined)}
      >
        {edges.map(({ source, target }) => {
          const [a, b] = [byId.get(source)!, byId.get(target)!];
          return (
            <line
              x1={`${a.x}%`}
              y1={`${a.y}%`}
              x2={`${b.x}%`}
              y2={`${b.y}%`}
              data-near={a === active || b === active}
            />
          );
        })}
        {nodes.map((node, index) => (
          <circle
            key={node.id}
            cx={`${node.x}%`}
            cy={`${node.y}%`}
            r={`${node.r}%`}
            fill={groupOf(node) === Infinity ? '#8a8a8a' : hue(node.community)}
            opacity={!active || node === active || near.has(node.id) ? 1 : 0.3}
            role="button"
            aria-label={node.title}
            tabindex={node === (active ?? nodes[0]) ? 0 : -1}
            onFocus={() => setActive(node.id)}
            onMouseEnter={() => setActive(node.id)}
            onClick={() => onOpen(node.id)}
            onKeyDown={onKeys({
              ArrowRight: () => focus(index + 1),
              ArrowLeft: () => focus(index - 1),
              ArrowDown: () => focus(heads.find(head => head > index) ?? 0),
              ArrowUp: () => focus(heads.findLast(head => head < index) ?? heads.at(-1)!),
              Enter: () => onOpen(node.id),
              ' ': () => onOpen(node.id),
            })}
          />
        ))}
        {labelled.map(({ x, y, title }) => (
          <text x={`${x}%`} y={`${y}%`} dy="1em" aria-hidden="true">
            {title}
          </text>
        ))}
      </svg>
      <p>
        {active
          ? active.title
          : `${wanted.length > DRAWN ? `The top ${DRAWN} of ` : ''}${counted(wanted.length, 'page')}`}
      </p>
      <p class="agent-notice">
        Size is rank, and colour is group. ← and → go from page to page, ↑ and ↓ from group to group, and
        Enter opens.
      </p>
    </>
  );
}
