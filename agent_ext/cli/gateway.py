"""`jupyter agent gateway`."""

import argparse
import asyncio
import logging

from .. import config_files
from ..errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It is set up by agent.yaml, and by the JUPYTERHUB_* variables that a service gets."


def main(options: argparse.Namespace) -> int:
    logging.basicConfig(format="[%(levelname).1s %(asctime)s gateway] %(message)s")
    logging.getLogger("agent_ext").setLevel(logging.INFO)
    try:
        from ..hub.service import serve

        asyncio.run(serve(config_files.load(locked=False)))
    except ModuleNotFoundError as error:
        raise ConfigError(f"The gateway needs {error.name}. Install this package's extra `hub`.") from None
    return 0
