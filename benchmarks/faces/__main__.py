"""Every feature through every face: `python -m benchmarks.faces [small] [large] [FACE...] [WORD...]`.

A figure is the median of whole turns: the message, one tool call and the answer, with a scripted model.
Other words pick the features whose names hold them.
"""

import itertools
import statistics
import sys
from contextlib import ExitStack

from benchmarks._provider import provider
from benchmarks._stalls import longest_stall, watched
from benchmarks.faces import inputs
from benchmarks.faces.faces import FACES
from tests.browser.driver import Lab, chromium, lab_server, new_context
from tests.model_server import ModelServer, Reply

REPEATS = 3
# The name under which the MCP client `long` has its conversation, so that all faces share it.
LONG_SESSION = "MCP questions: long"
ANSWER = "The north grew fastest, by 12% over the year, and most of that came after March. " * 3


class Bench:
    """JupyterLab in a browser, on a notebook in a workspace of that size."""

    def __init__(self, stack, home, size):
        self.stack, self.numbers, self.call = stack, itertools.count(), None
        self.model = stack.enter_context(ModelServer())
        self.model.default = self.reply
        self.server = watched(lab_server(home))
        self.server.configure(self.model.url, rules=[{"decision": "allow"}])
        self.folder = self.server.root / "project"
        inputs.fill(self.folder, size)
        stack.enter_context(self.server)
        self.lab = Lab(new_context(stack.enter_context(chromium())), self.server)
        self.lab.open_notebook(self.folder / "work.ipynb", "from agent_ext import ChatPanel\nChatPanel()")
        self.notebook = stack.enter_context(self.server.open("project/work.ipynb"))
        assert self.notebook.run(inputs.variables(size)).status == "ok"
        self.begin(LONG_SESSION, size.turns)

    def reply(self, request):
        del self.model.requests[:-1], self.model.bodies[:-1]
        asked = request["messages"][-1]["role"] == "user"
        return Reply(calls=[self.call]) if self.call and asked else ANSWER

    def session(self, name):
        return self.server.api("POST", "sessions", {"workspace": "project", "name": name})["id"]

    def chat(self, session, message, **more):
        result = self.server.api("POST", f"sessions/{session}/chat", {"message": message, **more})
        assert result["status"] == "done", result

    def begin(self, name, turns, call=None):
        self.call, session = None, self.session(name)
        self.server.api("PATCH", f"sessions/{session}", {"title": name, "tools": call and [call[0]]})
        for n in range(turns):
            self.chat(session, f"What does topic{n} tell us about the regions?")
        return name

    def measure(self, face, feature):
        """The median and the server's longest stall, in ms. The first turn only counts for the stall."""
        name = f"session {next(self.numbers)}"
        face.join(LONG_SESSION if feature.long_session else self.begin(name, 1, feature.call))
        self.call, times = feature.call, []
        longest_stall(self.server)
        for _ in range(1 + REPEATS):
            times.append(face.turn(f"Question {next(self.numbers)}?", feature.call))
            assert not feature.call or feature.expected in face.told(), (feature, face.told())
        return 1e3 * statistics.median(times[1:]), longest_stall(self.server)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(bench, faces, features):
    row("Milliseconds", *(type(face).__name__ for face in faces), "Longest stall")
    row("---", *["--:"] * (len(faces) + 1))
    for feature in features:
        able = [face for face in faces if face.has_variables or not feature.needs_variables]
        found = {face: bench.measure(face, feature) for face in able}
        times = (f"{found[face][0]:,.0f}" if face in found else "-" for face in faces)
        row(feature.name, *times, f"{max((stall for _, stall in found.values()), default=0):.0f}")


def main(*words):
    faces = {face.__name__.lower(): face for face in FACES}
    picks = [word for word in words if word not in faces | inputs.SIZES] or [""]
    with provider() as (_, home):
        for name in [word for word in words if word in inputs.SIZES] or inputs.SIZES:
            size = inputs.SIZES[name]
            features = [each for each in inputs.features(size) if any(word in each.name for word in picks)]
            print(f"\n### {name.capitalize()} inputs\n")
            with ExitStack() as stack:
                bench = Bench(stack, home / name, size)
                picked = [faces[word] for word in words if word in faces] or FACES
                table(bench, [face(bench) for face in picked], features)


if __name__ == "__main__":
    main(*sys.argv[1:])
