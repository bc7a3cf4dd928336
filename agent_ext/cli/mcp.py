"""`jupyter agent mcp`: relays to the Jupyter server that holds the workspace, or else serves by itself."""

import argparse
import asyncio
import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import psutil
import websocket
from jupyter_core.paths import jupyter_runtime_dir

from ..client.remote import RemoteClient, Unreachable
from ..config import SCOPES
from ..errors import BadRequest
from .options import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "workspace", "yes")
    parser.add_argument("--scope", metavar="S", choices=SCOPES, help="`research` offers only tools that read")


def main(options: argparse.Namespace) -> int:
    workspace = Path(options.workspace).resolve()
    if not workspace.is_dir():
        raise BadRequest(f"The workspace {options.workspace} is not a directory.")
    query = urlencode(
        {"workspace": workspace, "scope": options.scope or "", "approve": json.dumps(options.yes)}
    )
    for info_file, root in _servers_around(workspace):
        try:
            socket = _attach(RemoteClient(str(info_file)), query)
        except (OSError, websocket.WebSocketException) as error:
            why = getattr(error, "status_code", error)
            print(f"The Jupyter server in {root} can't be attached to ({why}).", file=sys.stderr)
        else:
            print(f"Attached to the Jupyter server in {root}.", file=sys.stderr)
            return _relay(socket)
    print(f"Serving {workspace} with no Jupyter server, so open notebooks can't be edited.", file=sys.stderr)
    asyncio.run(_serve(str(workspace), options.scope, options.yes))
    return 0


def _servers_around(workspace: Path) -> list[tuple[Path, Path]]:
    """First the one whose terminal this is, then the one with the nearest root, then the newest."""
    own, found = os.environ.get("AGENT_EXT_SERVER"), []
    for file in Path(jupyter_runtime_dir()).glob("jpserver-*.json"):
        with suppress(OSError, ValueError, KeyError):
            info = json.loads(file.read_bytes())
            root = Path(info["root_dir"]).resolve()
            if workspace.is_relative_to(root) and psutil.pid_exists(info["pid"]):
                found.append((str(file) == own, len(root.parts), file.stat().st_mtime, file, root))
    return [(file, root) for *_, file, root in sorted(found, reverse=True)]


def _attach(server: RemoteClient, query: str) -> websocket.WebSocket:
    connection = server.connection()
    if connection.sock is None:
        connection.connect()
    connection.sock.settimeout(60)
    socket = websocket.WebSocket(skip_utf8_validation=True)
    socket.connect(  # type: ignore[no-untyped-call]
        f"ws://localhost{server.base_url}agent/mcp/lines?{query}",
        socket=connection.sock,
        host=f"[{connection.host}]" if ":" in connection.host else connection.host,
        header={"Authorization": f"token {server.token}"},
        suppress_origin=True,
        redirect_limit=0,
    )
    socket.settimeout(None)
    return socket


def _relay(socket: websocket.WebSocket) -> int:
    finished = threading.Event()

    def send() -> None:
        # Not `sys.stdin`, whose lock this thread would still hold when the interpreter ends.
        with suppress(OSError, websocket.WebSocketException), open(os.dup(0), "rb") as lines:
            for line in lines:
                socket.send_binary(line)
            finished.set()
            socket.send_close()

    threading.Thread(target=send, daemon=True).start()
    with suppress(OSError, websocket.WebSocketException):
        while (frame := socket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
            sys.stdout.buffer.write(frame[1])
            sys.stdout.buffer.flush()
    if not finished.is_set():
        raise Unreachable("The Jupyter server closed the connection. Start this command again.")
    return 0


async def _serve(workspace: str, scope: str | None, approve: bool) -> None:
    from ..engine.core import Engine
    from ..protocols.mcp_server import McpServer
    from ..protocols.outsiders import Terms

    engine = Engine()
    try:
        await McpServer(engine).serve_lines(Terms(workspace, scope, approve))
    finally:
        await engine.close()
