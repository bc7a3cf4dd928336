"""The engine as an agent that an editor hosts, by the Agent Client Protocol."""

import asyncio
import base64
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import acp
import msgspec
from acp import schema
from acp.connection import StreamEvent
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from .. import __version__, api
from ..engine import routes
from ..engine.core import Engine
from ..engine.job import Parts
from ..engine.mcp_tools import open_servers
from ..errors import AgentError, BadRequest, RunFailed
from ..events import Answer, Event, Request
from ..harness.policy import SCOPES
from ..mcp_client.entries import McpEntry
from ..messages import Image, Message
from ..records import Session
from .acp_updates import Updates, block
from .attending import LABELS, attend

_KINDS: dict[str, Any] = {"session": "allow_always", "always": "allow_always", "deny": "reject_once"}


async def serve(model: str | None, approve: bool) -> None:
    """Until the editor closes standard input."""
    reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    if os.name == "posix":
        # The streams are duplicates, so what a hook or a child process prints or reads now misses them.
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    engine = Engine()
    agent: Any = EditorAgent(engine, model, approve)
    try:
        await acp.run_agent(agent, writer, reader, observers=[agent.observe])
    finally:
        await engine.close()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise acp.RequestError(-32602 if isinstance(error, BadRequest) else -32603, str(error)) from None


class EditorAgent:
    def __init__(self, engine: Engine, model: str | None, approve: bool) -> None:
        self._engine, self._model, self._approve = engine, model, approve
        self._stops: dict[str, asyncio.Event] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def observe(self, event: StreamEvent) -> None:
        """An editor drops updates to a session until it has been told that session's id."""
        result = event.message.get("result")
        if event.direction.value == "outgoing" and isinstance(result, dict) and "sessionId" in result:
            await self._offer_commands(result["sessionId"])

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        offers = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
        )
        about = schema.Implementation(name="agent-ext", title="Jupyter agent", version=__version__)
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=offers, agent_info=about)

    async def new_session(self, cwd: str, mcp_servers: list[Any], **_: Any) -> schema.NewSessionResponse:
        with _explained():
            if not os.path.isabs(cwd):
                raise BadRequest(f"`cwd` must be an absolute path, not {cwd}.")
            session = await self._engine.create_session(api.NewSession(cwd))
            if self._model:
                await routes.change_session(self._engine, session.id, api.SessionChange(model=self._model))
            await self._connect(session.id, mcp_servers)
            return schema.NewSessionResponse(session_id=session.id, modes=self._modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        with _explained():
            conversation = await self._engine.conversation(session_id)
            async with conversation.lock:
                await conversation.refresh()
            session = conversation.session
            if Path(cwd).resolve() != Path(session.workspace):
                raise BadRequest(f"That session works in {session.workspace}. Open it from there.")
            await self._connect(session_id, mcp_servers)
            updates = Updates(Path(session.workspace), self._engine.setup.tools)
            for message in (await conversation.shown(session.head))[1]:
                await self._tell(session_id, updates.of_message(msgspec.json.decode(message, type=Message)))
            await self._offer_commands(session_id)
            return schema.LoadSessionResponse(modes=self._modes(session))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _explained():
            await routes.change_session(self._engine, session_id, api.SessionChange(scope=mode_id))

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        stop = self._stops.setdefault(session_id, asyncio.Event())
        with _explained():
            conversation = await self._engine.conversation(session_id)
            workspace, scope = Path(conversation.session.workspace), conversation.session.scope
            updates = Updates(workspace, self._engine.setup.tools)

            async def show(event: Event) -> None:
                await self._tell(session_id, updates.of_event(event))

            run = await self._engine.start(session_id, await self._read(prompt, workspace), Parts(queue=True))
            end = await attend(run, show, partial(self._ask, session_id), stop)
            if (now := conversation.session.scope) and now != scope:
                await self._tell(session_id, [schema.CurrentModeUpdate(current_mode_id=now)])
            if stop.is_set() or end.status == "cancelled":
                return schema.PromptResponse(stop_reason="cancelled")
            if end.status == "limit":
                cut = updates.stop == "length" or "run_tokens" in end.error
                return schema.PromptResponse(stop_reason="max_tokens" if cut else "max_turn_requests")
            if end.status == "failed" and updates.stop != "refusal":
                raise RunFailed(end.error)
            return schema.PromptResponse(stop_reason="end_turn" if end.status == "done" else "refusal")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if stop := self._stops.pop(session_id, None):
            stop.set()

    async def _connect(self, session_id: str, servers: list[Any]) -> None:
        entries = {server.name: _entry(server) for server in servers or ()}
        await open_servers(self._engine.setup, await self._engine.conversation(session_id), entries)

    async def _read(self, blocks: list[Any], workspace: Path) -> api.Prompt:
        """Blocks of text run on, with each link in its place. What the editor embeds is attached."""
        message, images, attachments = "", [], []
        for part in blocks:
            match part:
                case schema.TextContentBlock():
                    message += part.text
                case schema.ImageContentBlock():
                    images.append(Image(part.mime_type, part.data))
                case schema.ResourceContentBlock():
                    message += f" {_mention(part.uri, workspace)} "
                case schema.EmbeddedResourceContentBlock(resource=resource):
                    name = url2pathname(urlsplit(resource.uri).path).rpartition(os.sep)[2] or "context"
                    text = isinstance(resource, schema.TextResourceContents)
                    data = resource.text.encode() if text else base64.b64decode(resource.blob)
                    attachments.append((await self._engine.setup.uploads.add(name, data)).id)
                    message += f" {_mention(resource.uri, workspace).lstrip('@')} "
                case _:
                    raise BadRequest(f"The agent can't take {part.type}. Send text, images or files.")
        fields = {"message": message.strip(), "images": images, "attachments": attachments}
        try:
            prompt = msgspec.convert(msgspec.to_builtins(fields), api.Prompt)
        except msgspec.ValidationError as error:
            raise BadRequest(f"Bad prompt: {error}") from None
        return msgspec.structs.replace(prompt, approve=self._approve or None)

    async def _ask(self, session_id: str, request: Request) -> Answer:
        """A question's suggested answers are the choices. One with none can't be put to the editor."""
        approval = request.kind == "approval"
        if not request.options:
            return Answer("deny")
        choices = {option: LABELS[option] if approval else option for option in request.options}
        options = [
            schema.PermissionOption(option_id=id, name=name, kind=_KINDS.get(id, "allow_once"))
            for id, name in (choices | {"deny": LABELS["deny"]}).items()
        ]
        shown: list[Any] = [block(request.preview, request.language)] if request.preview else []
        call = schema.ToolCallUpdate(
            tool_call_id=request.call_id or request.id,
            title=request.name if request.child or not request.call_id else None,
            content=[block(request.text), *shown],
        )
        reply = await self._editor.request_permission(session_id=session_id, tool_call=call, options=options)
        picked: Any = reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else "deny"
        return Answer(picked) if approval or picked == "deny" else Answer("once", picked)

    def _modes(self, session: Session) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=id, name=id, description=s.description) for id, s in SCOPES.items()]
        current = session.scope or self._engine.setup.settings.scope
        return schema.SessionModeState(current_mode_id=current, available_modes=modes)

    async def _offer_commands(self, session_id: str) -> None:
        listed = (await routes.catalogue(self._engine, session_id)).commands
        commands = [schema.AvailableCommand(name=c.name, description=c.description) for c in listed]
        await self._tell(session_id, [schema.AvailableCommandsUpdate(available_commands=commands)])

    async def _tell(self, session_id: str, updates: Iterable[Any]) -> None:
        for update in updates:
            await self._editor.session_update(session_id=session_id, update=update)


def _entry(server: Any) -> McpEntry:
    if isinstance(server, schema.McpServerStdio):
        return McpEntry(command=server.command, args=server.args, env={v.name: v.value for v in server.env})
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        return McpEntry(server.type, url=server.url, headers={h.name: h.value for h in server.headers})
    raise BadRequest(f"The MCP server `{server.name}` must use stdio, HTTP or SSE.")


def _mention(uri: str, workspace: Path) -> str:
    address = urlsplit(uri)
    path = Path(os.path.realpath(url2pathname(address.path).replace("\0", "")))
    inside = address.scheme == "file" and path.is_relative_to(workspace)
    return f'@"{path.relative_to(workspace).as_posix()}"' if inside else uri
