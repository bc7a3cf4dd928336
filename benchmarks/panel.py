"""The Lab panel in real Chromium, against a scripted model: `python -m benchmarks.panel`."""

import statistics
import tempfile
import threading
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import Lab, chromium, lab_server, new_context
from tests.model_server import ModelServer, Reply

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
TIME_OPENING = """row => new Promise(done => {
    const start = performance.now();
    row.click();
    const look = () => document.querySelector('#agent-panel article')
        ? setTimeout(() => done(performance.now() - start)) : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""


class Pause(threading.Event):
    """Stands between a reply's deltas, to give them a model's pace."""

    def wait(self, timeout=None):
        time.sleep(10 / TOKENS_A_SECOND)
        return True


def summary(milliseconds):
    slow = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    median = statistics.median(milliseconds)
    return f"median {median:.0f} ms, 95% {slow:.0f} ms, worst {max(milliseconds):.0f} ms"


def fresh(chat):
    chat.button("New conversation").click()
    expect(chat.turns).to_have_count(0)


def enter_to_request(chat, model, new_sessions):
    arrivals, delays = [], []
    model.default = lambda request: arrivals.append(time.time() * 1000) or "Done."
    chat.page.evaluate(
        "addEventListener('keydown', key => window.pressed = performance.timeOrigin + key.timeStamp, true)"
    )
    for _ in range(21):
        if new_sessions:
            fresh(chat)
        chat.input.fill("Hello")
        chat.page.wait_for_timeout(200)
        chat.input.press("Enter")
        # Polling the page meanwhile would compete with what is measured.
        time.sleep(0.3)
        chat.finished()
        delays.append(arrivals[-1] - chat.page.evaluate("pressed"))
    return delays[1:]


def typing(chat, model, text):
    """Key-to-paint times while `text` streams, or with none while the panel is idle."""
    fresh(chat)
    tokens = [text[i : i + CHARACTERS_A_TOKEN] for i in range(0, len(text), CHARACTERS_A_TOKEN)]
    if tokens:
        model.script(Reply([p for i in range(0, len(tokens), 10) for p in (*tokens[i : i + 10], Pause())]))
        chat.send("Write at length")
        expect(chat.button("Stop")).to_be_visible()
    chat.page.evaluate(TIME_KEYS)
    while True:
        chat.page.keyboard.type("the quick brown fox jumps over ", delay=50)
        if not chat.root.locator(".agent-stop").count():
            break
    chat.input.clear()
    return chat.page.evaluate("lags")


def opening(chat, server, model, messages):
    model.default = SECTION
    session = server.api("POST", "sessions", {})["id"]
    for n in range(messages // 2):
        server.api("POST", f"sessions/{session}/chat", {"message": f"Question {n} of a long session"})
    times = []
    for _ in range(7):
        fresh(chat)
        chat.button("Sessions").click()
        times.append(chat.root.get_by_text("Question 0 of a long session").first.evaluate(TIME_OPENING))
    return times


def main():
    with (
        tempfile.TemporaryDirectory() as home,
        ModelServer() as model,
        lab_server(Path(home)) as server,
        chromium() as browser,
    ):
        server.configure(model.url)
        context = new_context(browser)
        context.add_init_script("performance.setResourceTimingBufferSize(10000)")
        lab = Lab(context, server)
        print(f"JavaScript with the page, panel closed: {lab.page.evaluate(SCRIPTS) / 1000:.0f} kB")
        chat = lab.show_chat()
        print(f"JavaScript with the page, panel open: {lab.page.evaluate(SCRIPTS) / 1000:.0f} kB")

        print("Enter to request, first message:", summary(enter_to_request(chat, model, True)))
        print("Enter to request, later messages:", summary(enter_to_request(chat, model, False)))
        lab.open_notebook(server.root / "work.ipynb")
        print("Enter to request, with a kernel:", summary(enter_to_request(chat, model, False)))

        print("Key to paint, idle:", summary(typing(chat, model, "")))
        for name, piece in ANSWERS.items():
            text = piece * (TOKENS * CHARACTERS_A_TOKEN // len(piece))
            lags = typing(chat, model, f"```python\n{text}```" if "code" in name else text)
            print(f"Key to paint, {TOKENS:,} tokens of {name}:", summary(lags))

        print("Opening 1,000 messages:", summary(opening(chat, server, model, 1000)))


if __name__ == "__main__":
    main()
