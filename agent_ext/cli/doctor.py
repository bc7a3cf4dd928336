"""`jupyter agent doctor`."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from jupyter_core.paths import jupyter_config_path, jupyter_path

from .. import plugins
from ..engine.core import Engine
from ..errors import AgentError
from ..tools import sandbox

Finding = tuple[bool | None, str]
MARKS = {True: "ok  ", None: "warn", False: "FAIL"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="check this model instead of the default one")


def main(options: argparse.Namespace) -> int:
    return asyncio.run(_report(options.model))


async def _report(model: str | None) -> int:
    engine, status = Engine(), 0
    for topic, findings in (
        ("configuration", _configuration(engine)),
        ("plugins", _plugins(engine)),
        ("model", _model(engine, model)),
        ("database", _database(engine)),
        ("sandbox", _sandbox(engine)),
        ("extension", _extension()),
    ):
        try:
            async for ok, text in findings:
                print(f"{MARKS[ok]}  {topic}: {text}", flush=True)
                status |= ok is False
        except AgentError as error:
            print(f"{MARKS[False]}  {topic}: {error}".replace("\n", "\n      "))
            status = 1
            if topic == "configuration":
                break
    await engine.close()
    return status


async def _configuration(engine: Engine) -> AsyncIterator[Finding]:
    files = engine.setup.settings.files
    found = ", ".join(str(path) for path in files if path.exists())
    yield True, f"read {found}" if found else f"the defaults; settings go in {files[-2]}"
    if (locks := engine.setup.locks).keys:
        yield True, f"{locks.file} locks {', '.join(locks.keys)}"
    if locks.ignored:
        yield None, f"the policy overrules your {', '.join(locks.ignored)}"


async def _plugins(engine: Engine) -> AsyncIterator[Finding]:
    secrets = (await engine.ready()).secrets
    added = [f"{p.name} {p.version}" for p in plugins.active().each if p.version and not p.problem]
    yield True, ", ".join(added) or "only the built-in ones"
    for problem in plugins.active().problems:
        yield None, secrets.redact(problem)


async def _model(engine: Engine, name: str | None) -> AsyncIterator[Finding]:
    catalog = engine.setup.catalog
    model = await catalog.model(name, Path.cwd())
    yield True, model.notice or model.name
    for finding in await catalog.check(model.name):
        yield finding


async def _database(engine: Engine) -> AsyncIterator[Finding]:
    await engine.store.sessions(limit=1)
    yield True, f"opens, in {engine.setup.settings.data_dir}"


async def _sandbox(engine: Engine) -> AsyncIterator[Finding]:
    if why := sandbox.obstacle(engine.setup.settings):
        yield None, f"commands run unconfined, as {why}"
    else:
        yield True, f"commands run under {sandbox.name()}"


async def _extension() -> AsyncIterator[Finding]:
    from jupyter_server.extension.config import ExtensionConfigManager

    if ExtensionConfigManager(read_config_path=jupyter_config_path()).enabled("agent_ext"):
        yield True, "enabled in the Jupyter server"
    else:
        yield False, "not enabled in the Jupyter server. Run `jupyter server extension enable agent_ext`."
    if any(Path(folder, "agent-ext").is_dir() for folder in jupyter_path("labextensions")):
        yield True, "the JupyterLab panel is installed"
    else:
        yield None, "the JupyterLab panel is missing. Install agent-ext again, in JupyterLab's environment."
