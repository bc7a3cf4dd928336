"""What a reply cost, and how much context a hosted model has."""

import asyncio
import logging
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from jupyter_core.paths import jupyter_runtime_dir

from ..disk import write_atomically
from ..messages import Usage, digest
from . import codec, price_table
from .endpoints import Target

_RATES = ("input", "output", "cached", "cache_write")
_lookups = ThreadPoolExecutor(1, "agent-prices")


class Entry(msgspec.Struct, frozen=True):
    context_window: int | None
    slots: list[dict[str, list[tuple[int, float]]]]
    """For each half hour and each kind of token: past how many input tokens which rate applies."""


class _Kept(msgspec.Struct, frozen=True):
    """A lookup on disk, which spares the day's other processes a tenth of a second."""

    day: int
    table: float
    """When the table's file was written."""
    entry: Entry | None


def _look_up(provider: str, model: str, day: int) -> Entry | None:
    file = Path(jupyter_runtime_dir(), "agent-prices", digest(codec.encode([provider, model])))
    try:
        table = price_table.written()
        with suppress(OSError, ValueError):
            kept = msgspec.json.decode(file.read_bytes(), type=_Kept)
            if (kept.day, kept.table) == (day, table):
                return kept.entry
        # Without -P, this package's modules would shadow others of the same name.
        command = [sys.executable, "-P", price_table.__file__]
        asked = codec.encode([provider, model, day])
        done = subprocess.run(command, input=asked, capture_output=True, timeout=30, check=True)
        entry: Entry | None = msgspec.json.decode(done.stdout, type=Entry | None)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        logging.getLogger(__name__).warning("Costs are unknown, as the price table failed: %s", error)
        return None
    with suppress(OSError):
        write_atomically(file, msgspec.json.encode(_Kept(day, table, entry)))
    return entry


@lru_cache(256)
def _lookup(provider: str, model: str, day: int) -> Future[Entry | None]:
    return _lookups.submit(_look_up, provider, model, day)


async def listed(target: Target, when: float) -> Entry | None:
    if not (provider := target.endpoint.preset.prices):
        return None
    lookup = _lookup(provider, target.id, int(when // price_table.DAY_SECONDS))
    # Others may be waiting for the same lookup, so a cancelled caller must not cancel it.
    return lookup.result() if lookup.done() else await asyncio.shield(asyncio.wrap_future(lookup))


async def cost(target: Target, usage: Usage, when: float | None = None) -> float | None:
    """From the settings, else as the service reported it, else from the table."""
    when = when or time.time()
    rates: dict[str, float]
    if price := target.settings.price:
        rates = {name: rate for name in _RATES if (rate := getattr(price, name)) is not None}
    elif usage.cost is None and usage.total_tokens and (entry := await listed(target, when)):
        slot = entry.slots[int(when % price_table.DAY_SECONDS // price_table.SLOT_SECONDS)]
        size = max(usage.input_tokens, 1)
        rates = {name: rate for name, tiers in slot.items() for start, rate in tiers if size > start}
    else:
        return usage.cost
    if "input" not in rates:
        return None
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    counts = (fresh, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
    return sum(n * rates.get(name, rates["input"]) for name, n in zip(_RATES, counts, strict=True)) / 1e6
