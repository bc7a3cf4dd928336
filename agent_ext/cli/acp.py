"""`jupyter agent acp`."""

import argparse
import asyncio
import os
import stat
from importlib.util import find_spec

from ..errors import BadRequest, ConfigError
from .options import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "model", "yes")


def main(options: argparse.Namespace) -> int:
    if find_spec("acp") is None:
        raise ConfigError("`jupyter agent acp` needs the `acp` extra: pip install 'agent-ext[acp]'")
    if os.name == "posix":
        # The SDK would fail on a file, and wait on the null device for ever.
        if os.path.samestat(os.fstat(0), os.stat(os.devnull)):
            return 0
        if any(stat.S_ISREG(os.fstat(stream).st_mode) for stream in (0, 1)):
            raise BadRequest(
                "`acp` talks to an editor through pipes. In place of a file, pipe through `cat`."
            )
    from ..protocols.acp_agent import serve

    asyncio.run(serve(options.model, options.yes))
    return 0
