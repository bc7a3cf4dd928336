"""The Lab panel in real Chromium, against a scripted model.

python -m benchmarks.panel [usual] [session] [notebooks] [files]
"""

import json
import statistics
import sys
import threading
import time

from playwright.sync_api import expect

from benchmarks.notebooks import analysis
from tests.browser.driver import scripted_lab
from tests.model_server import Reply
from tests.notebook_talk import add, edit

SECTION = """## Fitting the model

We fit $y = X\\beta + \\epsilon$ to the **cleaned** frame, and compare the residuals of each region in turn.

- `north` has the smallest error, and the most rows of all the regions
- `south` drifts after March, so it needs a term of its own

| region | error |
|---|--:|
| north | 0.12 |

```python
model = fit(frame[frame.region == "north"], terms=["price", "month"])
print(model.summary())
```

"""
ANSWERS = {
    "mixed Markdown": SECTION,
    "one code block": "total = sum(value * 2 for value in frame.price)  # a line\n",
    "one list": "- an item with **bold** text and `code` in it\n",
}
TOKENS, CHARACTERS_A_TOKEN, TOKENS_A_SECOND = 20_000, 4, 2_000

SCRIPTS = """performance.getEntriesByType('resource')
    .filter(entry => /\\/(agent-ext|agent)\\/static\\/.*\\.js/.test(entry.name))
    .reduce((sum, entry) => sum + entry.decodedBodySize, 0)"""
# From when the browser got the key, which includes its wait for a busy page, to after the next paint.
TIME_KEYS = """() => {
    window.lags = [];
    window.onkeydown = ({timeStamp}) =>
        requestAnimationFrame(() => setTimeout(() => lags.push(performance.now() - timeStamp)));
}"""
TIME_SAVE = """async () => {
    const start = performance.now();
    await jupyterapp.shell.currentWidget.context.save();
    return performance.now() - start;
}"""
# Lab draws the cells in its idle time, which keeps the page busy for a while after a notebook opens.
ALL_DRAWN = "jupyterapp.shell.currentWidget.content.widgets.every(cell => !cell.isPlaceholder())"
# Playwright's own locators hold up a page of 2,000 cells for seconds.
RUNNING = "!!document.querySelector('.agent-stop')"
TIME_PRESS = """addEventListener(
    'keydown', key => window.pressed = performance.timeOrigin + key.timeStamp, true)"""
# From the next click or key to the first paint at which the page has a match for the selector.
TIME_UNTIL = """selector => void (window.took = new Promise(done => {
    const began = new AbortController();
    function begin({timeStamp}) {
        began.abort();
        const look = () => document.querySelector(selector)
            ? setTimeout(() => done(performance.now() - timeStamp)) : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }
    for (const type of ['click', 'keydown'])
        addEventListener(type, begin, {capture: true, signal: began.signal});
}))"""


class Pause(threading.Event):
    """Stands between a reply's deltas, to give them a model's pace."""

    def wait(self, timeout=None):
        time.sleep(10 / TOKENS_A_SECOND)
        return True


def report(what, milliseconds):
    slow = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    median = statistics.median(milliseconds)
    print(f"{what}: median {median:.0f} ms, 95% {slow:.0f} ms, worst {max(milliseconds):.0f} ms", flush=True)


def fresh(chat):
    chat.button("New conversation").click()
    expect(chat.turns).to_have_count(0)


def time_until(page, selector, action):
    page.evaluate(TIME_UNTIL, selector)
    action()
    return page.evaluate("took")


def enter_to_request(chat, model, before=lambda: None):
    arrivals, delays, arrived = [], [], threading.Semaphore(0)
    model.default = lambda request: arrivals.append(time.time() * 1000) or arrived.release() or "Done."
    chat.page.evaluate(TIME_PRESS)
    for _ in range(16):
        before()
        chat.input.fill("Hello")
        chat.page.wait_for_timeout(200)
        chat.input.press("Enter")
        # Polling the page meanwhile would compete with what is measured.
        assert arrived.acquire(timeout=60)
        time.sleep(0.2)
        chat.finished()
        delays.append(arrivals[-1] - chat.page.evaluate("pressed"))
    return delays[1:]


def typing(chat, model, field, text="", delay=50):
    """Key-to-paint times in `field` while `text` streams, or with none while the panel is idle."""
    tokens = [text[i : i + CHARACTERS_A_TOKEN] for i in range(0, len(text), CHARACTERS_A_TOKEN)]
    if tokens:
        model.script(Reply([p for i in range(0, len(tokens), 10) for p in (*tokens[i : i + 10], Pause())]))
        chat.send("Write at length")
        chat.page.wait_for_function(RUNNING)
    field.click()
    chat.page.evaluate(TIME_KEYS)
    while True:
        chat.page.keyboard.type("the quick brown fox jumps over ", delay=delay)
        if not chat.page.evaluate(RUNNING):
            break
    lags = chat.page.evaluate("lags")
    chat.input.clear()
    return lags


def long_answer(piece):
    return piece * (TOKENS * CHARACTERS_A_TOKEN // len(piece))


def usual(lab, chat, model):
    report("Enter to request, first message", enter_to_request(chat, model, lambda: fresh(chat)))
    report("Enter to request, later messages", enter_to_request(chat, model))
    lab.open_notebook(lab.server.root / "work.ipynb")
    report("Enter to request, with a kernel", enter_to_request(chat, model))
    report("Key to paint, idle", typing(chat, model, chat.input))
    for name, piece in ANSWERS.items():
        fresh(chat)
        text = f"```python\n{long_answer(piece)}```" if "code" in name else long_answer(piece)
        report(f"Key to paint, {TOKENS:,} tokens of {name}", typing(chat, model, chat.input, text))


def session(lab, chat, model):
    models = [{"id": "m", "context_window": 10_000_000}]
    provider = {"name": "mock", "api": "openai-chat", "base_url": model.url, "models": models}
    lab.server.configure(None, model="mock/m", providers=[provider])
    lines = (
        json.dumps({"role": role, "content": content})
        for n in range(2000)
        for role, content in (("user", f"Question {n} of a long session"), ("assistant", SECTION))
    )
    lab.server.request("POST", "sessions/import", content="\n".join(lines)).raise_for_status()
    row, times = chat.items("Sessions").get_by_text("Question 0 of a long session"), []
    for _ in range(7):
        fresh(chat)
        chat.button("Sessions").click()
        times.append(time_until(lab.page, ".agent-turn", row.click))
    report("2,000 turns: opening", times)
    report("2,000 turns: key to paint", typing(chat, model, chat.input))
    report("2,000 turns: Enter to request", enter_to_request(chat, model))
    report(
        "2,000 turns: the same, just after a visit elsewhere", enter_to_request(chat, model, chat.input.blur)
    )
    report("2,000 turns: key to paint, streaming", typing(chat, model, chat.input, long_answer(SECTION)))


def notebooks(lab, chat, model):
    for count, plot_bytes in ((2000, 100), (200, 235_000)):
        fresh(chat)
        file = analysis(lab.server.root / f"{count}.ipynb", count, plot_bytes)
        what = f"{count:,} cells, {file.stat().st_size / 1e6:.0f} MB"
        cell = lab.open_notebook(file).locator(".cm-content").first
        lab.page.wait_for_function(ALL_DRAWN, polling=1000, timeout=900_000)
        report(f"{what}: Enter to request", enter_to_request(chat, model))
        times = []
        for n in range(5):
            model.script(Reply(calls=[edit(add(f"x = {n}"))]), "Added.")
            chat.input.fill("Add a cell")
            done = f".agent-turn:nth-of-type({chat.turns.count() + 1})[data-status=done]"
            times.append(time_until(lab.page, done, lambda: lab.page.keyboard.press("Enter")))
        report(f"{what}: a turn that adds a cell and saves", times)
        report(f"{what}: Lab's own save", [lab.page.evaluate(TIME_SAVE) for _ in range(3)])
        # With this many cells, Lab alone can't keep up with twenty keys a second.
        report(f"{what}: key to paint in a cell, idle", typing(chat, model, cell, delay=200))
        report(f"{what}: the same, streaming", typing(chat, model, cell, long_answer(SECTION), delay=200))
        lab.clear()


def files(lab, chat, model):
    folder = lab.server.root / "many"
    (folder / "data").mkdir(parents=True)
    for n in range(100_000):
        (folder / "data" / f"part-{n}.csv").touch()
    lab.open_notebook(folder / "work.ipynb")
    report("100,000 files: Enter to request", enter_to_request(chat, model))
    times = []
    for n in range(9):
        chat.input.fill(f"@data/part-9999{n}.cs")
        chat.input.press("x")
        expect(chat.root.get_by_role("option")).to_have_count(0)
        lab.page.wait_for_timeout(300)
        times.append(time_until(lab.page, ".agent-suggestion", lambda: lab.page.keyboard.press("Backspace")))
    report("100,000 files: a key to its @ completion", times)


def main():
    with scripted_lab() as (lab, model):
        print(f"JavaScript with the page, panel closed: {lab.page.evaluate(SCRIPTS) / 1000:.0f} kB")
        chat = lab.show_chat()
        print(f"JavaScript with the page, panel open: {lab.page.evaluate(SCRIPTS) / 1000:.0f} kB")
        for part in (usual, session, notebooks, files):
            if part.__name__ in sys.argv or not sys.argv[1:]:
                part(lab, chat, model)
                lab.clear()
                fresh(chat)


if __name__ == "__main__":
    main()
