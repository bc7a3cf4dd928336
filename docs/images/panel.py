"""Takes panel.png, of a real Lab and kernel under a scripted model: `python -m docs.images.panel`."""

from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import scripted_lab
from tests.model_server import Reply

CELLS = (
    "import numpy as np\nimport pandas as pd",
    """rng = np.random.default_rng(7)
months = pd.date_range("2025-01", periods=24, freq="MS")
trends = {"north": 0.03, "south": 0.01, "west": -0.01}

sales = pd.DataFrame(
    {
        region: 100 * np.exp(k * np.arange(24) + rng.normal(0, 0.03, 24))
        for region, k in trends.items()
    },
    index=months,
).round(1)""",
    "sales.tail(6)",
)
CODE = """sales.plot(figsize=(5.2, 2.3), ylabel="units")
print(np.polyfit(range(24), np.log(sales), 1)[0].round(3))"""
ANSWER = """**North** grows fastest. A fit of $y = a e^{kt}$ gives it about 3% a month, against 1% for \
south, while west shrinks. To keep the rates:

```python
k = np.polyfit(range(24), np.log(sales), 1)[0]
```"""


def main():
    with scripted_lab(viewport={"width": 1200, "height": 740}, device_scale_factor=2) as (lab, model):
        models = [{"id": "m", "display_name": "Scripted model", "context_window": 128_000}]
        entry = {"name": "mock", "api": "openai-chat", "base_url": model.url, "models": models}
        lab.server.configure(None, model="mock/m", providers=[entry])
        model.script(
            Reply(calls=[("inspect", {"name": "sales"})], usage=(1900, 20)),
            Reply(calls=[("run_code", {"code": CODE})], usage=(2100, 70)),
            Reply(ANSWER, usage=(2500, 80)),
        )
        lab.command("application:toggle-left-area")
        lab.open_notebook(lab.server.root / "sales.ipynb", *CELLS)
        lab.command("notebook:run-all-cells")
        lab.command("docmanager:save")
        chat = lab.show_chat()
        lab.set_panel_width(440)
        chat.send("Which region in @sales grows fastest? Plot it.")
        chat.allow()
        expect(chat.finished().locator(".katex")).to_be_visible()
        expect(chat.last.locator(".hljs-number").first).to_be_visible()
        print("The kernel printed:", model.requests[-1]["messages"][-2]["content"])
        lab.page.mouse.move(0, 0)
        lab.page.wait_for_timeout(2500)
        lab.page.screenshot(path=Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
