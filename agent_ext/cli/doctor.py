"""`jupyter agent doctor`."""

import argparse
import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from jupyter_core.paths import jupyter_config_path, jupyter_path
from jupyter_server.extension.config import ExtensionConfigManager

from .. import plugins
from ..engine.core import Engine
from ..errors import AgentError
from ..tools import sandbox

Say = Callable[[bool | None, str], None]
MARKS = {True: "ok  ", None: "warn", False: "FAIL"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="check this model instead of the default one")


def main(options: argparse.Namespace) -> int:
    results: list[bool | None] = []

    @contextmanager
    def check(topic: str) -> Iterator[Say]:
        def say(ok: bool | None, text: str) -> None:
            results.append(ok)
            print(f"{MARKS[ok]}  {topic}: {text}".replace("\n", "\n      "), flush=True)

        try:
            yield say
        except AgentError as error:
            say(False, str(error))

    engine = Engine()
    with check("configuration") as say:
        files, locks = engine.setup.settings.files, engine.setup.locks
        found = ", ".join(str(path) for path in files if path.exists())
        say(True, f"read {found}" if found else f"the defaults; settings go in {files[-2]}")
        if locks.keys:
            say(True, f"{locks.file} locks {', '.join(locks.keys)}")
        if locks.ignored:
            say(None, f"the policy overrules your {', '.join(locks.ignored)}")
    if False not in results:
        asyncio.run(_examine(engine, options.model, check))
    return int(False in results)


async def _examine(
    engine: Engine, name: str | None, check: Callable[[str], AbstractContextManager[Say]]
) -> None:
    setup = engine.setup
    with check("plugins") as say:
        secrets = (await engine.ready()).secrets
        added = [f"{p.name} {p.version}" for p in plugins.active().each if p.version and not p.problem]
        say(True, ", ".join(added) or "only the built-in ones")
        for problem in plugins.active().problems:
            say(None, secrets.redact(problem))
    with check("model") as say:
        model = await engine.setup.catalog.model(name, Path.cwd())
        say(True, model.notice or model.name)
        for finding in await engine.setup.catalog.check(model.name):
            say(*finding)
    with check("database") as say:
        await engine.store.sessions(limit=1)
        say(True, f"opens, in {setup.settings.data_dir}")
    with check("sandbox") as say:
        if why := sandbox.obstacle(setup.settings):
            say(None, f"commands run unconfined, as {why}")
        else:
            say(True, f"commands run under {sandbox.name()}")
    with check("extension") as say:
        if ExtensionConfigManager(read_config_path=jupyter_config_path()).enabled("agent_ext"):
            say(True, "enabled in the Jupyter server")
        else:
            say(False, "not enabled in the Jupyter server. Run `jupyter server extension enable agent_ext`.")
        if any(Path(folder, "agent-ext").is_dir() for folder in jupyter_path("labextensions")):
            say(True, "the JupyterLab panel is installed")
        else:
            say(
                None, "the JupyterLab panel is missing. Install agent-ext again, in JupyterLab's environment."
            )
    await engine.close()
