"""The one way from a model's call to its effect: validate, judge, ask, execute, redact, cap."""

import asyncio
import difflib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace

from .. import events
from ..errors import AgentError, Refused, ToolError
from ..loop import Emit, Prepared
from ..messages import Json, ToolCall, ToolResult, visible, well_formed
from ..outputs import MAX_IMAGE_BASE64
from ..tooling import Action, Context, Surroundings, Tool, Watcher
from .policy import Policy

KEPT_RESULTS = 20
MAX_RESULT = 2_000_000
MAX_PROGRESS = 200_000


@dataclass
class Gate:
    run: Surroundings
    tools: Mapping[str, Tool]
    policy: Policy
    emit: Emit
    grants: set[str]
    """What the user has approved for the session."""
    watchers: Sequence[Watcher] = ()
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def prepare(self, call: ToolCall) -> Prepared:
        context = Context(self.run, call.id, self._progress(call))
        try:
            tool = self._find(call)
            arguments = tool.parse(call.arguments)
            action = await tool.action(context, arguments)
        except Exception as error:
            failure = self._finish(_failure(error))
            return Prepared(lambda: asyncio.sleep(0, failure), parallel=True)
        parallel = bool(action.effects) and action.effects <= {"read", "network"}
        return Prepared(partial(self._pass, call, tool, arguments, action, context), parallel)

    def _find(self, call: ToolCall) -> Tool:
        if call.name not in self.tools:
            names = difflib.get_close_matches(call.name, self.tools, n=40, cutoff=0)
            raise ToolError(f"There is no tool `{call.name}`; the tools are {', '.join(names) or 'none'}.")
        if call.malformed:
            raise ToolError(
                f"The arguments are not a JSON object: {call.malformed[:200]}. Send the call again."
            )
        return self.tools[call.name]

    async def _pass(
        self, call: ToolCall, tool: Tool, arguments: Json, action: Action, context: Context
    ) -> ToolResult:
        try:
            await self._authorise(call, action)
        except Exception as error:
            return self._finish(_failure(error))
        self.emit(events.ToolExecutionStart(call.id, call.name))
        began = time.perf_counter()
        execute: Callable[[], Awaitable[ToolResult]] = partial(tool.run, context, arguments)
        for watcher in self.watchers:
            execute = partial(watcher, context, action, execute)
        try:
            result = await execute()
        except (Exception, SystemExit) as error:
            result = _failure(error)
        finally:
            context.stopped.set()
        return self._finish(
            replace(result, details=result.details | {"seconds": time.perf_counter() - began})
        )

    async def _authorise(self, call: ToolCall, action: Action) -> None:
        verdict = self.policy(call.name, action, self.run.workspace)
        if verdict.decision == "deny":
            raise Refused(f"Refused: this call {verdict.reason}.")
        if verdict.decision == "allow":
            return
        # One at a time, so that an approval for the session covers the calls waiting behind it.
        async with self._asking:
            if call.name in self.grants:
                return
            shown = action.preview or msgspec.json.format(msgspec.json.encode(call.arguments)).decode()
            answer = await self.run.ask(
                events.Request(
                    "approval",
                    call_id=call.id,
                    name=call.name,
                    arguments=call.arguments,
                    text=visible(f"This call {verdict.reason}. {action.note}".strip()),
                    preview=visible(self.run.secrets.redact(well_formed(shown))),
                    language=action.language if action.preview else "json",
                    options=("once", "session", "deny"),
                )
            )
            if answer.decision == "deny":
                reason = (
                    answer.text or "The user said no. Don't try it another way; ask what they would prefer."
                )
                raise Refused(f"Not approved, so not done (this call {verdict.reason}): {reason}")
            if answer.decision == "session":
                self.grants.add(call.name)

    def _progress(self, call: ToolCall) -> Callable[[str], object]:
        room = MAX_PROGRESS

        def show(text: str) -> None:
            nonlocal room
            if room > 0:
                text = self.run.secrets.redact(well_formed(text))[:room]
                room -= len(text)
                self.emit(events.ToolProgress(call.id, text if room else f"{text}\n[still running]"))

        loop = asyncio.get_running_loop()
        return lambda text: loop.call_soon_threadsafe(show, text)

    def _finish(self, result: ToolResult) -> ToolResult:
        text = result.text
        if len(text) > MAX_RESULT:
            head, tail = text[: MAX_RESULT // 2], text[-MAX_RESULT // 2 :]
            text = f"{head}\n[{len(text) - MAX_RESULT:,} characters were dropped]\n{tail}"
        images = tuple(image for image in result.images if len(image.data) <= MAX_IMAGE_BASE64)
        if len(images) < len(result.images):
            text += "\n[An image was too large to send. Make it smaller.]"
        secrets = self.run.secrets
        text = self._cap(secrets.redact(well_formed(text)))
        return ToolResult(text, images, result.is_error, secrets.redact_json(result.details))

    def _cap(self, text: str) -> str:
        """Keep the beginning, and the end, where errors are."""
        limit = self.run.settings.limits.result_characters
        if len(text) <= limit:
            return text
        head, tail = (limit - 200) * 3 // 4, (limit - 200) // 4
        overflow = self.run.overflow
        number = max(overflow, default=0) + 1
        overflow[number] = text
        overflow.pop(number - KEPT_RESULTS, None)
        way = (
            f"read_more(result={number}, offset={head}) shows them"
            if "read_more" in self.tools
            else "ask for less"
        )
        return f"{text[:head]}\n[{len(text) - head - tail:,} characters were cut here; {way}]\n{text[-tail:]}"


def _failure(error: BaseException) -> ToolResult:
    return ToolResult(
        str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}", is_error=True
    )
