"""What is measured in Jupyter. Each function takes a product's `Lab`, and gives a figure a row."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import psutil

from tests.model_replies import Reply

from ..environments import US, directory
from ..table import Noted
from .lab import NOTEBOOK

STOP_SECONDS = 3
SCRIPTS = """under => performance.getEntriesByType('resource')
    .filter(({name}) => name.includes(under) && /\\.(m?js|wasm)(\\?|$)/.test(name))
    .reduce((sum, entry) => sum + entry.decodedBodySize / 1e6, 0)"""
LAST_CELL = "jupyterapp.shell.currentWidget.model.sharedModel.cells.at(-1).toJSON()"
USER_RUNS = """source => {
    const {model, content} = jupyterapp.shell.currentWidget;
    model.sharedModel.addCell({cell_type: 'code', source});
    content.activeCellIndex = model.cells.length - 1;
    return jupyterapp.commands.execute('notebook:run-cell').then(() => {});
}"""


def _seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def installed(lab):
    root = directory(lab.name)
    files = [file for file in root.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    return len(list(root.glob("lib/*/site-packages/*.dist-info"))), sum(
        f.lstat().st_size for f in files
    ) / 2**20


def start(lab):
    return _seconds(lab.start), *lab.settled()


def scripts(lab):
    lab.start().visit()
    loaded = None
    while loaded != (loaded := lab.page.evaluate(SCRIPTS, "/")):
        lab.page.wait_for_timeout(1000)
    own = lab.page.evaluate(SCRIPTS, f"/extensions/{US}/")
    lab.tab.open_notebook(lab.server.root / NOTEBOOK, "total = 0")
    return loaded, own or ""


def first_message(lab):
    for step in lab.opening():
        step()
    lab.use_tools(True)
    lab.settled()
    [request] = lab.ask("Hello")
    system = [message for message in request.body["messages"] if message["role"] in ("system", "developer")]
    size = len(json.dumps([system, request.body["tools"]], separators=",:", ensure_ascii=False).encode())
    return size / 1000, 1e3 * (request.arrived - lab.acted())


def enter(lab):
    [request] = lab.ask("Hello again")
    return [1e3 * (request.arrived - lab.acted())]


def _cell_turn(lab, number):
    source, output = (
        f"value_{number} = {number} * 111111 + 7\nprint(value_{number})",
        str(number * 111111 + 7),
    )
    requests = lab.ask(f"Add a cell at the end of {NOTEBOOK}, run it and check it.", lab.cell_script(source))
    cell = lab.page.evaluate(LAST_CELL)
    assert cell["source"] == source and output in str(cell["outputs"]), f"the cell isn't there, run: {cell}"
    assert output in str(requests[-1].body["messages"]), "the cell's output didn't reach the model"
    return requests


def conversation(lab):
    turns = []
    for number in range(1, 5):
        turns.append(_cell_turn(lab, number))
        lab.page.evaluate(USER_RUNS, f"total = list(range({number})); other_{number} = 'x'")
    # A provider's cache sees the tools, then the messages.
    parts = [(request.body["tools"], *request.body["messages"]) for turn in turns for request in turn]
    texts = ["".join(json.dumps(part, sort_keys=True) for part in each) for each in parts]
    shares = [len(os.path.commonprefix(pair)) / len(pair[0]) for pair in pairwise(texts)]  # noqa: RUF071
    sent = sum(request.size for request in turns[0])
    return len(turns[0]), sent / 1000, 100 * min(shares), 100 * shares.count(1) / len(shares)


def chat_memory(lab):
    return lab.settled()[1:]


def _stop(lab, script, begun, ended, end):
    """The seconds from a click on Stop until `ended()`. `end()` ends by force whatever ran on."""

    def watch():
        while not ended():
            time.sleep(0.002)
        return time.time()

    lab.model.script.extend(script)
    lab.send("Take your time.")
    lab.allowing(begun)
    with ThreadPoolExecutor(1) as pool:
        watched = pool.submit(watch)
        try:
            lab.page.wait_for_timeout(300)
            assert not ended(), "it ended before Stop"
            lab.stop.click()
            seconds = watched.result(STOP_SECONDS) - lab.acted()
        except TimeoutError:
            seconds = Noted(STOP_SECONDS, "over {}")
        finally:
            end()
    lab.idle()
    lab.settled()
    lab.model.script.clear()
    return [seconds]


def stop_stream(lab):
    model = lab.model
    model.hung_up, before = False, len(model.requests)
    model.pause.clear()
    script = [lambda _: Reply(["word ", model.pause] * 1000)]
    lab.use_tools(False)
    figure = _stop(
        lab,
        script,
        lambda: model.requests[before:],
        lambda: model.hung_up or model.pause.is_set(),
        model.pause.set,
    )
    assert model.requests[before].body["stream"], "the reply wasn't streamed"
    lab.use_tools(True)
    return figure


def stop_command(lab):
    found = []

    def begun():
        with suppress(psutil.Error):
            found[:] = [child for child in lab.process.children(True) if child.cmdline() == ["sleep", "600"]]
        return found

    def ended():
        with suppress(psutil.NoSuchProcess):
            return found[0].status() == psutil.STATUS_ZOMBIE
        return True

    def end():
        with suppress(psutil.NoSuchProcess):
            found[0].kill()

    call = lab.command_call("sleep 600")
    return _stop(lab, [lambda _: Reply(calls=[call])], begun, ended, end)


def stop_cell(lab):
    marker = lab.server.root / "running"
    source = f"""import os, time
open({str(marker)!r}, "w").close()
try:
    while os.path.exists({str(marker)!r}): time.sleep(0.05)
except KeyboardInterrupt:
    os.remove({str(marker)!r})"""
    figure = _stop(
        lab, lab.cell_script(source), marker.exists, lambda: not marker.exists(), lambda: marker.unlink(True)
    )
    lab.tab.kernel_idle()
    return figure


def magics(lab):
    if not lab.magics:
        return ["no magics"] * 6
    extension, preparation, _ = lab.magics
    with lab.server.open(f"magics-{time.time_ns()}.ipynb") as kernel:
        process = psutil.Process(int(kernel.value("import os; os.getpid()")))
        before = process.memory_info().rss
        loading = _seconds(lambda: kernel.value(f"%load_ext {extension}"))
        loaded = process.memory_info().rss
        kernel.value(preparation)
        calls = [_seconds(lambda: lab.call_magic(kernel)) for _ in range(32)]
        empty = [_seconds(lambda: kernel.value("pass")) for _ in range(31)]
        memory = [(after - before) / 2**20 for after in (loaded, process.memory_info().rss)]
    return loading, calls[0], *memory, 1e3 * sorted(calls[1:])[15], 1e3 * sorted(empty)[15]


def steps_with_key(lab):
    return [lab.steps_with_key()]


def steps_without_key(lab):
    return [lab.steps_without_key()]
