"""Does for ipywidgets' `Output`, and so for `interact`, what the front end that ran a cell would do."""

import json

from ..messages import Json
from ..outputs import Outputs

_FILL = """
import json, ipywidgets
for id, cleared, outputs in json.loads({!r}):
    widget = ipywidgets.widget_serialization["from_json"]("IPY_MODEL_" + id, None)
    widget.outputs = (*(() if cleared else widget.outputs), *outputs)
"""


class Capturing:
    """One request's outputs. Those that a widget captured name it, as `widget`."""

    def __init__(self, request: str) -> None:
        self._request, self._cell = request, Outputs()
        self._widgets: dict[str, Outputs] = {}
        self._entered: list[str] = []

    def add(self, kind: str, content: Json) -> None:
        if kind == "comm_msg":
            state, id = content.get("data", {}).get("state"), content["comm_id"]
            if isinstance(state, dict) and "msg_id" in state:
                self._entered = [other for other in self._entered if other != id]
                if state["msg_id"] == self._request:
                    self._entered.append(id)
                    self._widgets.setdefault(id, Outputs())
        elif self._entered and kind != "update_display_data":
            self._widgets[self._entered[-1]].add(kind, content)
        else:
            self._cell.add(kind, content)

    def snapshot(self) -> list[Json]:
        captured = [o | {"widget": id} for id, outputs in self._widgets.items() for o in outputs.snapshot()]
        return self._cell.snapshot() + captured

    def filling(self) -> str:
        """Python that gives the widgets what they captured, if any did."""
        widgets = [(id, outputs.cleared, outputs.snapshot()) for id, outputs in self._widgets.items()]
        return _FILL.format(json.dumps(widgets)) if widgets else ""
