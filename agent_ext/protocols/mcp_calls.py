"""One `tools/call`: its progress, its approvals in either protocol generation, and its end."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .. import events
from ..client.lines import call_line
from ..errors import AgentError, NotFound
from ..events import Answer, Request
from ..messages import Json, ToolResult
from ..notebooks.tabs import Tabs
from ..records import Call, new_id
from .attending import LABELS
from .outsiders import Outsider, Outsiders

Context = ServerRequestContext[Any, Any]

NOBODY = (
    "Nobody could be asked: this client has no elicitation, and no JupyterLab tab is open on this agent. "
    "The user can open one, allow such calls by `rules` in agent.yaml or by answering Always allow once, "
    "or add --yes to `jupyter agent mcp` (?approve=true to the URL)."
)
EXPIRED = "That answer came too late, so its call was stopped. Make the call again."
ANSWER_SECONDS = 600.0
BLOCKING_SECONDS = 60.0
"""How long a call that nobody comes back for may hold up others."""
RELOAD_SECONDS = 15.0
_FORMS = types.ElicitationCapability(form=types.FormElicitationCapability())


@dataclass(frozen=True)
class _Question:
    request: Request
    answer: asyncio.Future[Answer]


class _Errand:
    """A call in progress. In the stateless generation it spans several requests, one for each question."""

    def __init__(self, outsiders: Outsiders, who: Outsider, call: Call) -> None:
        self.asked, self.session_id = (who, call), ""
        self.stop = asyncio.Event()
        self.steps = itertools.count(1)
        self.inbox: asyncio.Queue[str | _Question | None] = asyncio.Queue()
        self.result = asyncio.create_task(self._work(outsiders))
        self.result.add_done_callback(lambda _: self.inbox.put_nowait(None))

    async def _work(self, outsiders: Outsiders) -> ToolResult | NotFound:
        try:
            return await outsiders.call(*self.asked, self._show, self._ask, self.stop)
        except AgentError as error:
            return error if isinstance(error, NotFound) else ToolResult(str(error), is_error=True)

    async def _show(self, event: events.Event) -> None:
        match event:
            case events.AgentStart():
                self.session_id = event.session_id
            case events.ToolCall():
                self.inbox.put_nowait(call_line(event))
            case events.ToolProgress() | events.Notice():
                self.inbox.put_nowait(event.text)

    async def _ask(self, request: Request) -> Answer:
        question = _Question(request, asyncio.get_running_loop().create_future())
        self.inbox.put_nowait(question)
        return await question.answer


class Calls:
    def __init__(self, outsiders: Outsiders, tabs: Tabs) -> None:
        self._outsiders, self._tabs = outsiders, tabs
        self._paused: dict[str, tuple[_Errand, _Question, asyncio.Task[None]]] = {}

    async def serve(
        self, context: Context, params: types.CallToolRequestParams, who: Outsider, gone: asyncio.Event
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = Call(params.name, params.arguments or {})
        if params.request_state is None:
            errand = _Errand(self._outsiders, who, call)
        elif (paused := self._paused.get(params.request_state)) and paused[0].asked == (who, call):
            errand, question, expiry = self._paused.pop(params.request_state)
            expiry.cancel()
            _settle(question, _answer(question.request, (params.input_responses or {}).get("answer")))
        else:
            return _result(ToolResult(EXPIRED, is_error=True))
        tasks = [asyncio.create_task(_pass_on(gone, errand.stop))]
        try:
            while (item := await errand.inbox.get()) is not None:
                if isinstance(item, str):
                    await context.session.report_progress(next(errand.steps), message=item)
                elif item.answer.done():
                    continue
                elif _elicits(context) and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return self._pause(errand, item, gone)
                else:
                    tasks.append(asking := asyncio.create_task(self._put(context, item)))
                    item.answer.add_done_callback(asking.cancel)
        except BaseException:
            errand.stop.set()
            raise
        finally:
            for task in tasks:
                task.cancel()
        if isinstance(result := errand.result.result(), NotFound):
            raise result
        return _result(result)

    def _pause(self, errand: _Errand, question: _Question, gone: asyncio.Event) -> types.InputRequiredResult:
        state, began = new_id(), time.monotonic()

        def patience() -> float:
            return BLOCKING_SECONDS if self._outsiders.is_awaited(errand.session_id) else ANSWER_SECONDS

        async def expire() -> None:
            while not gone.is_set() and time.monotonic() - began < patience():
                await asyncio.sleep(0.5)
            del self._paused[state]
            errand.stop.set()

        self._paused[state] = errand, question, asyncio.create_task(expire())
        message, schema = _form(question.request)
        form = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        asked: types.InputRequests = {"answer": types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=asked, request_state=state)

    async def _put(self, context: Context, question: _Question) -> None:
        """To the client, else to the browser, whose answer goes straight to the engine."""
        if _elicits(context):
            with suppress(MCPError, ValueError):
                reply = await context.session.elicit_form(*_form(question.request), context.request_id)
                return _settle(question, _answer(question.request, reply))
        patience = 0.0
        while (shown := self._tabs.alert()) or patience > 0:
            patience = RELOAD_SECONDS if shown else patience - 1
            await asyncio.sleep(1)
        return _settle(question, Answer("deny", NOBODY))


async def _pass_on(cause: asyncio.Event, effect: asyncio.Event) -> None:
    await cause.wait()
    effect.set()


def _elicits(context: Context) -> bool:
    return context.session.check_client_capability(types.ClientCapabilities(elicitation=_FORMS))


def _settle(question: _Question, answer: Answer) -> None:
    if not question.answer.done():
        question.answer.set_result(answer)


def _form(request: Request) -> tuple[str, Json]:
    fields: Json
    if request.kind == "approval":
        message = f"{request.name}: {request.text}\n\n{request.preview}".strip()
        labels = [LABELS[option] for option in request.options]
        fields = {
            "decision": {"type": "string", "title": "Decision", "enum": request.options, "enumNames": labels},
            "text": {"type": "string", "title": "If you decline: what to do instead"},
        }
    else:
        message = "\n- ".join([request.text, *request.options])
        fields = {"text": {"type": "string", "title": "Your answer"}}
    return message, {"type": "object", "properties": fields, "required": [next(iter(fields))]}


def _answer(request: Request, reply: object) -> Answer:
    if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
        return Answer("deny")
    given: Json = reply.content or {}
    decision: Any = given.get("decision") if request.kind == "approval" else "once"
    return Answer(decision, str(given.get("text") or ""))


def _result(result: ToolResult) -> types.CallToolResult:
    images = [types.ImageContent(data=image.data, mime_type=image.media_type) for image in result.images]
    content: list[types.ContentBlock] = [types.TextContent(text=result.text), *images]
    return types.CallToolResult(content=content, is_error=result.is_error)
