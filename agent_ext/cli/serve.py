"""`jupyter agent serve`."""

import argparse
import asyncio
import os
import signal
import socket
from pathlib import Path

import msgspec

from ..api import NewSession, SessionChange
from ..engine import routes
from ..engine.core import Engine
from ..engine.host import Host
from ..errors import BadRequest
from ..protocols import rpc
from .options import add_options, settings_of
from .terminal import note

TOKEN = "AGENT_EXT_RPC_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("socket", help="the path of the Unix socket to make")
    add_options(parser)
    parser.add_argument(
        "--token-file", metavar="FILE", help=f"ask clients for its text; default: ${TOKEN}, or none"
    )


def _token(file: str | None) -> str:
    try:
        token = Path(file).expanduser().read_text("utf-8-sig") if file is not None else os.environ.get(TOKEN)
    except (OSError, UnicodeError) as error:
        raise BadRequest(f"The token can't be read: {error}") from None
    if token is not None and not token.strip():
        raise BadRequest(f"The token is empty. Put one in {file or TOKEN}, or leave that out.")
    return (token or "").strip()


async def _serve(listener: socket.socket, token: str, options: argparse.Namespace) -> None:
    host, stop = Host(), asyncio.Event()
    host.secrets = (token,)
    engine = Engine(host)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        session = await engine.create_session(NewSession(options.workspace, name=options.session or ""))
        await routes.change_session(engine, session.id, msgspec.convert(settings_of(options), SessionChange))
        server = await rpc.serve(
            listener, rpc.Service(engine, session.id, {"approve": options.yes or None}), token
        )
        note(f"Listening at {options.socket}, for {session.workspace}")
        await stop.wait()
        server.close()
    finally:
        await engine.close()


def main(options: argparse.Namespace) -> int:
    token = _token(options.token_file)
    with rpc.listening(os.path.expanduser(options.socket)) as listener:
        asyncio.run(_serve(listener, token, options))
    return 0
