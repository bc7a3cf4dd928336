"""Operations as Prometheus metrics, in the registry that Jupyter's `/metrics` serves."""

from prometheus_client import Counter, Gauge, Histogram

from ..engine.observing import Operation

MOST_NAMES = {"invoke_agent": 20, "chat": 20, "execute_tool": 100}
"""Users and MCP servers choose these names, so any further ones are counted as `other`."""
BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

RUNNING = Gauge("agent_runs_in_progress", "Runs in progress, with those of sub-agents")
ENDED = Counter("agent_operations", "Runs, model calls and tool calls", ["operation", "name", "outcome"])
SECONDS = Histogram("agent_operation_seconds", "How long they took", ["operation", "name"], buckets=BUCKETS)
TOKENS = Counter("agent_tokens", "Tokens; `input` includes the cache's", ["model", "type"])
DOLLARS = Counter("agent_cost_dollars", "Cost, where the price is known", ["model"])
_names: dict[str, set[str]] = {kind: set() for kind in MOST_NAMES}


def count(operation: Operation) -> None:
    kind, known = operation.kind, _names[operation.kind]
    if kind == "invoke_agent":
        RUNNING.inc(-1 if operation.outcome else 1)
    if not operation.outcome:
        return
    if len(known) < MOST_NAMES[kind]:
        known.add(operation.name)
    name = operation.name if operation.name in known else "other"
    ENDED.labels(kind, name, operation.outcome).inc()
    SECONDS.labels(kind, name).observe(operation.seconds)
    if kind == "chat" and (usage := operation.usage):
        TOKENS.labels(name, "input").inc(usage.input_tokens)
        TOKENS.labels(name, "output").inc(usage.output_tokens)
        TOKENS.labels(name, "cache_read").inc(usage.cached_tokens)
        TOKENS.labels(name, "cache_write").inc(usage.cache_write_tokens)
        DOLLARS.labels(name).inc(usage.cost or 0)
