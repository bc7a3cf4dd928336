"""A progress bar with the cost so far, under a cell or at a terminal."""

import html
import sys
import uuid

from ..client import cell
from ..client.status import status


class Progress:
    def __init__(self, total: int, shown: bool) -> None:
        shell = cell.current_shell()
        self._total, self._id = total, {"display_id": uuid.uuid4().hex}
        self._publish = shell.display_pub.publish if shown and hasattr(shell, "kernel") else None
        self._terminal = shown and not self._publish and sys.stderr.isatty()
        if self._publish:
            self._publish(*status([]), transient=self._id)

    def show(self, done: int, text: str) -> None:
        if self._publish:
            bar = f'<progress value="{done}" max="{self._total}"></progress> <span>{html.escape(text)}</span>'
            self._publish(
                {"text/html": f'<div class="tex2jax_ignore">{bar}</div>'}, transient=self._id, update=True
            )
        elif self._terminal:
            bar = "#" * (20 * done // max(self._total, 1))
            print(f"\r[{bar:20}] {text}\x1b[K", end="", file=sys.stderr, flush=True)

    def close(self, done: int, text: str) -> None:
        if self._publish:
            self._publish(*status([text]), transient=self._id, update=True)
        elif self._terminal:
            self.show(done, text)
            print(file=sys.stderr)
