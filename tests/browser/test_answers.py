"""How the panel shows what a model writes."""

from threading import Event

from playwright.sync_api import expect

from tests.model_server import Reply

RICH = """## Result

| name | mean |
|---|--:|
| a | 1.5 |

```python
def f(x):
    return x < 1
```
"""
DOCUMENT = r"""A title
=======

1. loose

2. list

   with a second paragraph
3. and [a link][later]

> quoted
lazily

```text
a fence

with a gap
```

| a | b |
|---|---|
| 1 | 2 |

$$
x
- y
$$

The end.

[later]: https://example.org/
"""


def copy(chat, label):
    """The button says "Copied" only for a moment, so the page itself watches for that."""
    button = chat.button(label).element_handle()
    button.evaluate("""button => new MutationObserver(() => (button.copied ||= button.ariaLabel === 'Copied'))
        .observe(button, { attributes: true })""")
    button.click()
    chat.page.wait_for_function("button => button.copied", arg=button)
    return chat.page.evaluate("navigator.clipboard.readText()")


def test_markdown_shows_while_it_streams_and_reasoning_is_folded(chat, model):
    go_on = Event()
    model.script(Reply([RICH, go_on, "\nDone."], reasoning="A private thought"))
    chat.send("Summarise")
    expect(chat.last.get_by_role("heading", name="Result")).to_be_visible()
    expect(chat.last.get_by_role("cell", name="1.5")).to_have_css("text-align", "right")
    expect(chat.last.locator(".hljs-keyword")).to_have_text(["def", "return"])
    expect(chat.last).not_to_contain_text("A private thought")
    go_on.set()
    expect(chat.finished()).to_contain_text("Done.")
    chat.last.get_by_text("Reasoning").click()
    expect(chat.last).to_contain_text("A private thought")
    expect(chat.root.locator("[aria-live=polite]")).to_contain_text("The agent finished. ## Result")


def test_text_that_streams_line_by_line_looks_as_it_does_whole(chat, model):
    lines = DOCUMENT.replace("[a link][later]", "no link").splitlines(keepends=True)[:-2]
    gates = [Event() for _ in lines]
    model.script(Reply([piece for pair in zip(lines, gates, strict=True) for piece in pair]), DOCUMENT)
    chat.send("Write")
    expect(chat.last).to_contain_text("A title")
    for gate in gates[:-1]:
        gate.set()
        chat.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(chat.last).to_contain_text("The end.")
    expect(chat.last.locator(".katex-display")).to_have_count(1)
    streamed = chat.last.locator(".agent-markdown").inner_html()
    gates[-1].set()
    assert chat.finished().locator(".agent-markdown").inner_html() == streamed
    link = chat.ask("Again").get_by_role("link", name="a link")
    expect(link).to_have_attribute("href", "https://example.org/")


def test_prices_stay_prices_and_maths_renders(chat, model):
    prose = "It costs $5 and $10, in $HOME/$USER, or US$3 and `$x`"
    model.script(f"{prose}, beside $x^2$ and \\(y_1\\), see \\[1\\].\n\n$$a^b$$ and **after**\n\n\\[\nz\n\\]")
    turn = chat.ask("Prices?")
    expect(turn.locator("annotation")).to_have_text(["x^2", "y_1", "a^b", "z"])
    expect(turn).to_contain_text(prose.replace("`", ""))
    expect(turn).to_contain_text("see [1].")
    expect(turn.locator("strong")).to_have_text("after")


def test_html_script_links_and_remote_images_are_inert(chat, model, hostile):
    model.script(hostile.text)
    hostile.check(chat.ask("<b>mine too</b>"))
    expect(chat.last).to_contain_text("<b>mine too</b>")


def test_code_and_answers_are_copied_and_code_becomes_a_cell(lab, chat, model, folder):
    code = "def f(x):\n    return x < 1"
    model.script(RICH)
    chat.ask("Write f")
    assert copy(chat, "Copy the code") == code
    assert copy(chat, "Copy the answer") == RICH

    chat.button("Insert as a cell").click()
    expect(chat.root.get_by_role("alert")).to_contain_text("Open a notebook")
    lab.open_notebook(folder / "a.ipynb", "first", "last", kernel=False)
    chat.button("Insert as a cell").click()
    assert lab.sources() == ["first", code, "last"]


def test_a_retried_reply_replaces_its_broken_start(chat, model):
    model.script(Reply("A false start", reset=True), "The real one")
    turn = chat.ask("Hello")
    expect(turn).to_contain_text("The real one")
    expect(turn).not_to_contain_text("A false start")


def test_a_failure_says_why_and_can_be_tried_again(chat, model):
    model.script(Reply(status=401, error="Bad key"), "Now it works")
    expect(chat.ask("Hello").get_by_role("alert")).to_contain_text("api_key")
    chat.button("Regenerate").click()
    expect(chat.last).to_contain_text("Now it works")
    expect(chat.root.get_by_role("alert")).to_have_count(0)


def test_the_log_follows_the_answer_until_the_user_scrolls_up(chat, model):
    go_on = Event()
    model.script(Reply(["line\n\n" * 80 + "middle\n\n", go_on, "line\n\n" * 80 + "the end"]))
    chat.send("Long")
    expect(chat.last.get_by_text("middle")).to_be_in_viewport()
    chat.log.hover()
    chat.page.mouse.wheel(0, -10_000)
    expect(chat.last.get_by_text("Long")).to_be_in_viewport()
    expect(chat.button("Go to the latest")).to_be_visible()
    go_on.set()
    expect(chat.finished().get_by_text("Long")).to_be_in_viewport()
    chat.button("Go to the latest").click()
    expect(chat.last.get_by_text("the end")).to_be_in_viewport()


def test_nothing_overflows_250_pixels_and_the_panel_follows_the_theme(lab, chat, model):
    wide = "w" * 200
    call = ("execute_command", {"command": f"echo {wide}"})
    model.script(Reply(f"{wide}\n\n|{wide}|b|\n|-|-|\n\n```\n{wide}\n```\n\n$${wide}$$", calls=[call]), "No")
    lab.set_panel_width(250)
    chat.send(wide)
    expect(chat.approval).to_be_visible()
    assert chat.root.bounding_box()["width"] == 250
    for part in (chat.root, chat.log, chat.approval, chat.root.locator(".agent-composer")):
        assert part.evaluate("e => e.scrollWidth <= e.clientWidth")
    for scheme, colour in (("dark", "rgb(33, 33, 33)"), ("light", "rgb(255, 255, 255)")):
        lab.page.emulate_media(color_scheme=scheme)
        expect(chat.root).to_have_css("background-color", colour)
    chat.button("Stop").click()
    chat.finished()
