"""Takes turns among the products, and sets the medians of their figures beside our targets."""

import statistics
import sys
import traceback
from collections import defaultdict
from dataclasses import dataclass

from .environments import US


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    target: float | None = None
    more_is_better: bool = False
    added: bool = False
    """The floor's figure is taken from each product's."""


class Noted(float):
    """A figure that is shown in a form such as `over {}`, because it is only a bound or wasn't measured."""

    def __new__(cls, value, form):
        figure = super().__new__(cls, value)
        figure.form = form
        return figure


class Failure(str):
    """Why a figure could not be measured."""


def _shown(figure):
    if isinstance(figure, str):
        return figure
    number = f"{figure:,.0f}" if abs(figure) >= 100 else f"{round(figure, 3):.3g}"
    return getattr(figure, "form", "{}").format(number)


class Table:
    def __init__(self, rows, products, floor):
        """`floor` is the product with no agent in it, which is no peer."""
        self.rows, self.products, self.floor = rows, products, floor
        self.peers = [product for product in products if product not in (US, floor)]
        self.samples, self.failures = defaultdict(list), {}

    def take(self, keys, measure, times=1, among=None):
        """`measure(product)` gives a figure for each key, or in place of one the reason why there is none."""
        for _ in range(times):
            for product in among or self.products:
                # A failure or a bound is slow to get, and gains nothing from being repeated.
                if not isinstance(self.median(product, keys[0]), Noted | Failure):
                    self._take_one(keys, measure, product)

    def _take_one(self, keys, measure, product):
        try:
            for key, figure in zip(keys, measure(product), strict=True):
                self.samples[product, key].append(figure)
        except Exception as error:
            print(f"{product}, {keys[0]}: {traceback.format_exc()}", file=sys.stderr)
            reason = (str(error) or repr(error)).strip().splitlines()[0].replace("|", "/")[:80]
            self.failures |= {(product, key): Failure(f"not measured: {reason}") for key in keys}

    def median(self, product, key):
        samples = self.samples[product, key] or [""]
        return self.failures.get((product, key)) or statistics.median_high(samples)

    def _figure(self, product, row):
        figure = self.median(product, row.key)
        if isinstance(figure, str) or not row.added:
            return figure
        if product == self.floor:
            return Noted(figure, "{} alone")
        floor = self.median(self.floor, row.key)
        return floor if isinstance(floor, str) else figure - floor

    def _ratio(self, row):
        ours = self._figure(US, row)
        peers = [figure for peer in self.peers if not isinstance(figure := self._figure(peer, row), str)]
        if isinstance(ours, str) or not peers:
            return ""
        best = max(peers) if row.more_is_better else min(peers)
        above, below = (ours, best) if row.more_is_better else (best, ours)
        return (
            getattr(best, "form", "{}").format(f"{above / below:.1f}")
            if below > 0
            else "ours is too small to measure"
        )

    def _verdict(self, row):
        ours = self._figure(US, row)
        if row.target is None or isinstance(ours, str):
            return "", ""
        met = ours >= row.target if row.more_is_better else ours <= row.target
        return f"{'≥' if row.more_is_better else '≤'} {row.target:g}", "met" if met else "MISSED"

    def markdown(self):
        lines = [["", *self.products, "Times better than the best peer", "Our target", ""]]
        lines.append(["---"] * len(lines[0]))
        for row in self.rows:
            figures = [_shown(self._figure(product, row)) for product in self.products]
            if any(figures):
                lines.append([row.title, *figures, self._ratio(row), *self._verdict(row)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
