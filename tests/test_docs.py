import re
import runpy
import shutil
from pathlib import Path

import pytest

from agent_ext import config_files
from agent_ext.kernel import syntax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == written, "run `python docs/make_reference.py`"


def test_the_magics_page_lists_every_option():
    listed = re.findall(r"^\| `--(\w+)", (ROOT / "docs/magics.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*syntax.FLAGS, *syntax.VALUES])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_example_settings_load(home, monkeypatch):
    shutil.copy(ROOT / "jupyter-config/agent.yaml", home / "jupyter_config_dir")
    monkeypatch.setenv("LAB_KEY", "k")
    assert config_files.load().providers[0].models[0].context_window == 128_000
