"""Every fenced block in the README and docs/ is run, loaded or parsed.

`KINDS` tells a block's kind by its info string and how it begins. One that fits no kind fails. The marks are:

    text            output or a diagram; nothing to check
    sh not-run      it installs something, needs another host or never ends, so it is only parsed
    LANGUAGE PATH   an excerpt of that file
"""

import argparse
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import msgspec
import nbformat
import pytest
from traitlets.config import Config

from agent_ext import Agent, cli, config_files, events
from agent_ext.engine import observing
from agent_ext.guidance import packs, skills, templates
from agent_ext.mcp_client.entries import NewMcpServers
from agent_ext.plugins.index import Entry
from agent_ext.protocols import rpc
from agent_ext.providers.scripted import Reply, ScriptedProvider
from agent_ext.tools import patch_format, web
from agent_ext.workspace import Workspace
from tests.documents import samples
from tests.jupyter_server import TOKEN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)(`{3,}|~{3,})(.*?)\n(.*?)^\1\2$", re.DOTALL | re.MULTILINE)
PROGRAMS = ("jupyter", "jupyter-agent", "pytest", "git", "curl", "jq", "cat")
CHAT = '{"role": "user", "content": "Hello"}\n'


class Block(NamedTuple):
    page: Path
    line: int
    info: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def kind(self):
        return next((kind for start, kind in KINDS if re.match(start, f"{self.info}\n{self.text}")), unknown)


def blocks(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        body = re.sub(f"(?m)^{match[1]}", "", match[4])
        yield Block(page, text.count("\n", 0, match.start()) + 1, match[3].strip(), body)


def instance(schema, root):
    """The least value that fits."""
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema or "anyOf" in schema:
        return schema["enum"][0] if "enum" in schema else instance(schema["anyOf"][0], root)
    if schema["type"] == "object":
        return {name: instance(field, root) for name, field in schema["properties"].items()}
    return {"array": [], "string": "a", "boolean": True}.get(schema["type"], 1)


def answer(request):
    asked = re.search(r"fits this schema.*\n(.*)", str(request["messages"][-1]["content"]))
    return json.dumps(instance(schema := json.loads(asked[1]), schema)) if asked else "An answer."


def furnish(folder, model):
    """The files that the examples speak of."""
    model.default = answer
    for name in ("project", "chats", "Downloads"):
        (folder / name).mkdir()
    (folder / "report.pdf").write_bytes(samples.pdf("Sales rose."))
    (folder / "my chart.png").write_bytes(samples.picture())
    (folder / "Downloads/report.docx").write_bytes(samples.word(samples.paragraph("Sales rose.")))
    (folder / "chats/first.jsonl").write_text(CHAT)
    (folder / "notes.txt").write_text("Buy pens.")
    cell = nbformat.v4.new_code_cell("%load_ext agent_ext\n%agent Say hello")
    spec = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=spec), folder / "report.ipynb")


def unknown(block, request):
    pytest.fail(f"Nothing checks the block at {block}. Mark it, or add its kind to {Path(__file__).name}.")


def cell(block, request):
    """A page's cells are run together, by the test below."""


def excerpt(block, request):
    source = iter((ROOT / block.info.split()[1]).read_text().splitlines())
    assert [line for line in block.text.splitlines() if line not in source] == []


def hub_configuration(block, request):
    app, spawner = (pytest.importorskip(f"jupyterhub.{name}") for name in ("app", "spawner"))
    exec(block.text, {"c": (config := Config())})
    for name, values in config.items():
        configured = {"JupyterHub": app.JupyterHub, "Spawner": spawner.Spawner}[name]()
        for key, value in values.items():
            assert configured.has_trait(key)
            setattr(configured, key, value)


def settings(block, request):
    """Loading contacts nobody."""
    monkeypatch, path = request.getfixturevalue("monkeypatch"), config_files.user_file()
    for name in re.findall(r"\$\{(\w+)\}", block.text):
        monkeypatch.setenv(name, "set")
    if block.page.name == "admin-policy.md":
        monkeypatch.setenv("AGENT_EXT_POLICY", str(path := path.with_name("agent.policy.yaml")))
    path.write_text(block.text)
    loaded = config_files.load()
    for plugin in loaded.plugins.settings:
        module = {"lsp": "agent_ext.lsp.options", "units": "agent_ext_units"}.get(plugin)
        monkeypatch.syspath_prepend(ROOT / "examples/agent-ext-units")
        config_files.section_of(loaded, plugin, import_module(module or f"agent_ext.{plugin}").Options)


def script(block, request):
    folder = request.getfixturevalue("tmp_path")
    (folder / "script.yaml").write_text(block.text)
    with Agent("scripted/script.yaml", workspace=folder, approve=False) as agent:
        assert agent.run(re.search("prompt: (.*)", block.text)[1]).text


def guidance(block, request):
    workspace = Workspace(request.getfixturevalue("tmp_path"))
    kind = "skills" if block.page.name == "skills.md" else "prompts" if "{{" in block.text else "packs"
    path = workspace.root / ".agent" / kind / ("example/SKILL.md" if kind == "skills" else "example.md")
    path.parent.mkdir(parents=True)
    path.write_text(block.text)
    if kind == "skills":
        found, problems = skills.load([], workspace)
        assert found and not problems
    else:
        assert not (templates if kind == "prompts" else packs).load(workspace)["example"].problem


def rpc_messages(block, request):
    for message in map(json.loads, block.text.splitlines()):
        assert message["method"] in ("event", *rpc.METHODS)
        if message["method"] == "event":
            event = msgspec.convert(message["params"], events.AnyEvent)
            assert message["params"].keys() <= {"type", *event.__struct_fields__}
        elif message["method"] == "answer":
            del message["params"]["id"]
            msgspec.convert(message["params"], events.Answer)


def transcript(block, request):
    folder = request.getfixturevalue("tmp_path")
    (folder / "chat.jsonl").write_text(block.text)
    assert cli.main(["sessions", "import", str(folder / "chat.jsonl"), "--workspace", str(folder)]) == 0


def log_line(block, request):
    caplog, shown = request.getfixturevalue("caplog"), json.loads(block.text)
    provider = ScriptedProvider([Reply(calls=[("list_directory", {"path": "."})]), "Done."])
    with caplog.at_level("INFO", observing.log.name):
        Agent(provider, workspace=request.getfixturevalue("tmp_path")).run("Look")
    logged = [json.loads(r.message) for r in caplog.records if r.name == observing.log.name]
    assert shown.keys() == next(line for line in logged if line["operation"] == shown["operation"]).keys()


def decoded_as(kind):
    return lambda block, request: msgspec.json.decode(block.text.replace('"…"', f'"{"0" * 64}"'), type=kind)


def synopsis(block, request):
    for usage in block.text.split("jupyter agent ")[1:]:
        with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
            cli.main([*re.match(r"[a-z ]*", usage)[0].split(), "--help"])
        assert shown.getvalue()
        assert set(re.findall(r"--[\w-]+", usage)) <= set(re.findall(r"--[\w-]+", shown.getvalue()))


def parsed_shell(block, request):
    subprocess.run(["bash", "-n", "-c", block.text], check=True)
    for name, rest in re.findall(r"jupyter agent (\w+)([^|&#\n]*)", block.text):
        import_module(f"agent_ext.cli.{name}").add_arguments(parser := argparse.ArgumentParser())
        parser.parse_args(shlex.split(rest))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for names in re.findall(r"(?:agent-ext|\.)\[([\w,]+)\]", block.text):
        assert set(names.split(",")) <= extras.keys()
    for target in re.findall(r"^make ([\w-]+)", block.text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for name in re.findall(r"npm run ([\w:-]+)", block.text):
        assert name in json.loads((ROOT / "labextension/package.json").read_text())["scripts"]


def shell(block, request):
    """Only `PROGRAMS` are at hand, and no address but the test server's, so nothing else is contacted."""
    model, folder = request.getfixturevalue("model"), request.getfixturevalue("tmp_path")
    text, environ = block.text, dict(os.environ)
    assert not re.search(r"://(?!127\.0\.0\.1:8888/)|&\n", text), "Mark it `sh not-run`."
    if "curl " in text:
        server, folder = request.getfixturevalue("server"), request.getfixturevalue("folder")
        (server.root / "project").mkdir(exist_ok=True)
        text = text.replace("http://127.0.0.1:8888/", server.url).replace("curl ", "curl --fail ")
        environ |= {"SERVER": server.url.rstrip("/"), "TOKEN": TOKEN, "JUPYTER_TOKEN": TOKEN}
    # Loading every installed plugin would take longer than the example does.
    environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "nbval.plugin"}
    furnish(folder, model)
    (programs := request.getfixturevalue("home") / "bin").mkdir()
    for name in PROGRAMS:
        if path := shutil.which(name):
            (programs / name).symlink_to(path)
        elif re.search(rf"\b{name} ", text):
            pytest.skip(f"{name} is not installed")
    if "sessions export" in text:
        with Agent(workspace=folder, session="analysis") as agent:
            agent.run("Hello")
    repository = "git init -qb main; git add notes.txt; git -c user.name=a -c user.email=a@b commit -qm a"
    done = subprocess.run(
        [shutil.which("bash"), "-ec", f"{repository}; echo And ink. >>notes.txt\n{text}"],
        cwd=folder,
        env=environ | {"PATH": str(programs), "HOME": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "command not found" not in done.stderr, f"{done.stderr}Mark it `sh not-run`."
    assert done.returncode == 0, done.stdout + done.stderr


KINDS = [
    (r"text\n", None),
    (r"\w+ \S+\.\w+\n", excerpt),
    (r"python\n(.*\n)*c\.(JupyterHub|Spawner)\.", hub_configuration),
    (r"python\n|\n%", cell),
    (r"\njupyter agent ", synopsis),
    (r"\n\*\*\* Begin Patch", lambda block, request: patch_format.parse(block.text)),
    (r"(ba)?sh\n", shell),
    (r"(ba)?sh not-run\n", parsed_shell),
    (r"yaml\n- prompt:", script),
    (r"yaml\n", settings),
    (r"markdown\n---", guidance),
    (r'json\n\{"jsonrpc"', rpc_messages),
    (r'json\n\{"(type|role)"', transcript),
    (r'json\n\{"operation"', log_line),
    (r'json\n\{"mcpServers"', decoded_as(NewMcpServers)),
    (r'json\n\{"plugins"', decoded_as(dict[str, list[Entry]])),
    (r'json\n\{"steps"', lambda block, request: web.browser.parse(json.loads(block.text))),
]
BLOCKS = [block for page in PAGES for block in blocks(page)]


@pytest.mark.parametrize("block", [b for b in BLOCKS if b.kind not in (None, cell)], ids=str)
def test_an_example_works(block, request):
    block.kind(block, request)


@pytest.fixture(scope="module")
def kernel(shared_server):
    with shared_server.open("examples.ipynb") as notebook:
        yield notebook


@pytest.mark.parametrize("page", sorted({b.page for b in BLOCKS if b.kind is cell}), ids=lambda p: p.name)
def test_the_python_and_magics_of_a_page_run_in_order_in_a_kernel(page, kernel, server, folder, model):
    furnish(folder, model)
    moved = server.http.patch(f"api/sessions/{kernel.session['id']}", json={"path": f"{folder.name}/a.ipynb"})
    moved.raise_for_status()
    kernel.value(f"%reset -f\n%cd {folder}\n%env HOME={folder}")
    for block in blocks(page):
        if block.kind is cell:
            ran = kernel.run(block.text)
            assert ran.status == "ok", f"{block}: {ran.error}{ran.printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_hides_outside_a_fence(page):
    prose = FENCE.sub("", page.read_text())
    assert re.findall(r"^ *```.*|(?<=\n\n) {4}\S.*", prose, re.MULTILINE) == []
