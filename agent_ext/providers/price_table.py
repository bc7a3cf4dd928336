"""Prints one model's entry in genai-prices, as JSON. `prices` runs this file in a process of its own.

The table is 2 MB of Python: loading it takes 30 MB for good, and compiling it holds the GIL for seconds.
"""

import gc
import json
import os
import sys
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

SLOT_SECONDS = 1800
"""Some prices follow the time of day, so they are given for each half hour."""
DAY_SECONDS = 86_400


def written() -> float:
    """Changes when the table is upgraded."""
    spec = find_spec("genai_prices")
    return os.stat((spec and spec.origin) or "genai_prices").st_ctime


def _tiers(price: Any) -> list[tuple[int, float]]:
    if hasattr(price, "tiers"):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return [] if price is None else [(0, float(price))]


def entry(provider: str, model: str, day: int) -> dict[str, Any] | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    starts = range(day * DAY_SECONDS, (day + 1) * DAY_SECONDS, SLOT_SECONDS)
    slots = [found.get_prices(datetime.fromtimestamp(start, UTC)) for start in starts]
    kinds = {"input": "input", "output": "output", "cached": "cache_read", "cache_write": "cache_write"}
    return {
        "context_window": found.context_window,
        "slots": [{k: _tiers(getattr(slot, f"{v}_mtok", None)) for k, v in kinds.items()} for slot in slots],
    }


if __name__ == "__main__":
    gc.disable()
    print(json.dumps(entry(*json.load(sys.stdin))), flush=True)
    os._exit(0)  # Taking the table apart would take half as long as loading it.
