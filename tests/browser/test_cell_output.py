"""What `%%agent` shows, as JupyterLab renders it: trusted, with maths paired before Markdown."""

import random

from playwright.sync_api import expect

from agent_ext.markdown import inert
from tests.model_server import Reply

ACTIVE = """root => [...root.querySelectorAll('*')].filter(node =>
    node.matches('img, script, iframe, style, a[href^=javascript], [data-injected], .jp-RenderedMermaid') ||
    /url\\(/.test(node.getAttribute('style'))).map(node => node.outerHTML)"""

RENDER = f"""async texts => {{
    const {{ rendermime }} = jupyterapp.shell.currentWidget.content;
    const active = [];
    for (const text of texts) {{
        const renderer = rendermime.createRenderer('text/markdown');
        const data = {{ 'text/markdown': text }};
        await renderer.renderModel(rendermime.createModel({{ data, trusted: true }}));
        if (({ACTIVE})(renderer.node).length) active.push(text);
    }}
    return active;
}}"""


def hostile(url):
    image, attribute = f"<img src={url}>", '" data-injected="'
    return [
        f"{image} <script>fetch('{url}')</script> ![a]({url}) [a](javascript:void(0))",
        f"\\begin{{a}}\n```\n\\end{{a}}\n{image}\n```",
        f"$$\n```\n$$ {image}\n``` ",
        f"```\n\\\\(\n```\n\\\\)\n```\n{image}\n```",
        f'[a]({url} "${attribute}$")',
        f"{url}${attribute}$",
        f"[a]({url}@\\@0@@) ${attribute}$",
        f"```a{attribute}\nb\n```",
        f"- [ ] ~~~a{attribute}\n  b",
        f'```mermaid\nflowchart\nA@{{ img: "{url}" }}\n```',
        f"$\\bbox[background:url({url})]{{a}}$ $\\style{{cursor:url({url}),auto}}{{a}}$",
        "&#36;&#92;href{javascript:void(0)}{a}&#36;",
    ]


def run(lab, folder, source):
    notebook = lab.open_notebook(folder / "output.ipynb", source)
    lab.command("notebook:run-cell")
    return notebook.locator(".jp-OutputArea")


def test_a_models_markup_is_inert_and_prices_stay_prices(lab, model, folder):
    url = f"{model.url}/fetched"
    prices = "It was $5 and $10, beside $x^2$ and \\(a<b\\)."
    replies = [Reply(text, reasoning=text) for text in hostile(url)]
    model.script(*replies, Reply(prices, reasoning="$y$"))
    output = run(lab, folder, "%agent go\n" * len(model.replies))

    answer = output.locator(".jp-RenderedMarkdown").last
    expect(answer).to_contain_text("It was $5 and $10, beside")
    expect(answer.locator("mjx-container")).to_have_count(2)
    expect(answer.locator("mjx-merror")).to_have_count(0)
    expect(output.locator("details mjx-container")).to_have_count(0)
    assert output.evaluate(ACTIVE) == []
    assert not [path for path in model.paths if "fetched" in path]


def test_no_mix_of_maths_fences_and_markup_gets_past_labs_renderer(lab, model, folder):
    lab.open_notebook(folder / "mixes.ipynb", kernel=False)
    pieces = [
        *("$", "$$", "\\begin{a}", "\\end{a}", "\\\\(", "\\\\)", "\\(", "\\)", "{", "}", "$5", "@@0@@", "\\"),
        *("```", "````", "~~~", "`", "- ", "> ", "  ", " ", "\n", "\n", "\n\n", *["\n```\n"] * 4),
        *("<img>", "<img>", '" data-injected="', "[a](", ")", model.url, "www.a.test/"),
    ]
    pick = random.Random(0)
    texts = ["".join(pick.choices(pieces, k=pick.randint(3, 14))) for _ in range(1500)]
    assert lab.page.evaluate(RENDER, texts[:50]), "the check can't see an unguarded text"
    assert lab.page.evaluate(RENDER, [inert(text) for text in texts]) == []
