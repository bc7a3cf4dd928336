"""`jupyter agent acp`."""

import argparse
import asyncio
from importlib.util import find_spec

from ..errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="provider/model, for new sessions")
    parser.add_argument("--yes", action="store_true", help="approve what would have been asked")


def main(options: argparse.Namespace) -> int:
    if find_spec("acp") is None:
        raise ConfigError("`jupyter agent acp` needs the `acp` extra: pip install 'agent-ext[acp]'")
    from ..protocols.acp_agent import serve

    asyncio.run(serve(options.model, options.yes))
    return 0
