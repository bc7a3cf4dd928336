"""The agent loop: ask the model, run the tools that it calls, feed the results back."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from msgspec.structs import replace

from . import events
from .errors import ContextOverflow, ProviderError
from .interfaces import Model
from .messages import Message, Stretch, ToolCall, ToolResult, Usage, unanswered
from .records import Status
from .redacting import Redactor
from .secrets import Secrets

SAME_FAILURES = 3
FAILED_ROUNDS = 8
CORRECTIONS = 2
OVERFLOWS = 3
"""Each leaves about a third, which finds even a small window whose size is unknown."""
STOPPED = ToolResult("The run was stopped before this call finished. It may have partly run.", is_error=True)

Emit = Callable[[events.Event], None]


class Conversation(Protocol):
    @property
    def messages(self) -> Sequence[Message]:
        """What the model is to see."""

    async def add(self, message: Message, stretch: Stretch | None = None) -> None: ...

    def take_steering(self) -> list[Message]:
        """Let in the messages that were sent mid-run, and return them."""


class Cache(Protocol):
    async def recall(self, messages: Sequence[Message]) -> Message | None:
        """The reply that these messages got before."""

    def keep(self, reply: Message) -> Message:
        """Note the live reply to the messages that were last not recalled."""


class Window(Protocol):
    async def fit(self, model: Model, stretch: Stretch, overflowed: bool) -> Message | None:
        """A compaction, if the conversation is too long, or the service said so, and something can go."""


@dataclass(frozen=True)
class Prepared:
    run: Callable[[], Awaitable[ToolResult]]
    """Never raises: a failure is a result."""
    parallel: bool


class _Draft:
    """A reply as it streams in."""

    def __init__(self, emit: Emit, secrets: Secrets) -> None:
        self._emit, self._secrets = emit, secrets
        self.begin()

    def begin(self) -> None:
        self.shown: list[str] = []
        self._text = Redactor(self._secrets, self._show)
        self._reasoning = Redactor(self._secrets, lambda text: self._emit(events.ReasoningDelta(text)))
        self._emit(events.MessageStart())

    def _show(self, text: str) -> None:
        self.shown.append(text)
        self._emit(events.MessageDelta(text))

    def text(self, text: str) -> None:
        self._reasoning.flush()
        self._text.feed(text)

    def reasoning(self, text: str) -> None:
        self._reasoning.feed(text)

    def retry(self, why: str) -> None:
        self._emit(events.Notice(self._secrets.redact(why)))
        self.begin()

    def end(self) -> None:
        self._reasoning.flush()
        self._text.flush()


@dataclass
class Loop:
    model: Model
    stretch: Stretch
    conversation: Conversation
    prepare: Callable[[ToolCall], Awaitable[Prepared]]
    window: Window | None
    emit: Emit
    max_rounds: int
    max_tokens: int | None
    spent: Callable[[], Usage]
    """What counts against `max_tokens`, which other loops may share."""
    fallback: Callable[[], Awaitable[Model]] | None
    cache: Cache | None
    check: Callable[[str], Awaitable[str]] | None
    """Says what is wrong with a final answer, if anything."""
    secrets: Secrets
    """Hidden in what is kept and shown of a reply. Its calls are made as they were written."""

    text: str = ""
    """The latest thing that the model said."""
    usage: Usage = field(default_factory=Usage)
    _failures: Counter[bytes] = field(default_factory=Counter)
    _failed_rounds: int = 0
    _corrections: int = 0

    async def run(self) -> tuple[Status, str]:
        """Return how the run ended, and why if it isn't done. Cancelling it leaves a valid history."""
        for round in range(1, self.max_rounds + 1):
            self.emit(events.TurnStart(round))
            reply = await self._think()
            results = await self._act(reply.tool_calls)
            self.emit(events.TurnEnd(round))
            steering = self.conversation.take_steering()
            for message in steering:
                self.emit(events.Steer.of(message))
            if not steering and (ending := await self._ending(reply, results)):
                return ending
            if self.max_tokens and self.spent().total_tokens >= self.max_tokens:
                return "limit", f"Stopped at the limit of {self.max_tokens:,} tokens (limits.run_tokens)."
        return "limit", f"Stopped at the limit of {self.max_rounds} rounds (limits.rounds). Ask me to go on."

    async def _ending(self, reply: Message, results: list[ToolResult]) -> tuple[Status, str] | None:
        if reply.tool_calls:
            return self._stuck(reply.tool_calls, results)
        if reply.stop == "length":
            return "limit", "The reply was cut off at the model's output limit (max_output_tokens)."
        if reply.stop == "refusal":
            return "failed", "The model declined to answer. Reword the request, or pick another model."
        if _is_empty(reply):
            return "failed", "The model returned nothing, twice. Try again, or pick another model."
        if reply.stop == "pause":
            return None
        if not (problem := self.check and await self.check(reply.content)):
            return "done", ""
        self._corrections += 1
        if self._corrections > CORRECTIONS:
            tries = self._corrections
            return "failed", f"The model's answer didn't fit the output type in {tries} tries: {problem}"
        correction = f"That answer is not valid: {problem}. Answer again, with only the JSON."
        await self.conversation.add(Message("user", correction, details={"correction": True}))
        self.emit(events.Notice(correction))
        return None

    def _stuck(self, calls: Sequence[ToolCall], results: list[ToolResult]) -> tuple[Status, str] | None:
        if not all(result.is_error for result in results):
            self._failures.clear()
            self._failed_rounds = 0
            return None
        self._failed_rounds += 1
        self._failures.update({msgspec.json.encode([c.name, c.arguments], order="sorted") for c in calls})
        last = f"The last error, from {calls[-1].name}: {results[-1].text[-300:]}"
        if max(self._failures.values()) >= SAME_FAILURES:
            return "failed", f"The model repeated the same failing call {SAME_FAILURES} times. {last}"
        if self._failed_rounds >= FAILED_ROUNDS:
            return "failed", f"Every tool call failed for {FAILED_ROUNDS} rounds in a row. {last}"
        return None

    async def _think(self) -> Message:
        draft = _Draft(self.emit, self.secrets)
        if self.cache and (reply := await self.cache.recall(self.conversation.messages)):
            await self._say(reply, streamed=False)
            return reply
        try:
            reply = await self._query(draft)
            if _is_empty(reply):
                draft.retry("The model returned nothing. Asking once more.")
                reply = await self._query(draft)
        except asyncio.CancelledError:
            if partial := "".join(draft.shown):
                await self._say(self._stamp(Message("assistant", partial, stop="cancelled")))
            raise
        draft.end()
        reply = self.cache.keep(reply) if self.cache else reply
        await self._say(reply)
        return reply

    async def _query(self, draft: _Draft) -> Message:
        overflows = 0
        await self._compact()
        while True:
            began = time.perf_counter()
            try:
                reply = await self.model.provider.reply(self.stretch, self.conversation.messages, draft)
            except ProviderError as error:
                if isinstance(error, ContextOverflow) and overflows < OVERFLOWS:
                    overflows += 1
                    if not await self._compact(overflowed=True):
                        advice = "Shorten the message, or pick a model with a larger context."
                        raise ContextOverflow(f"{error} {advice}") from None
                    draft.begin()
                elif self.fallback:
                    self.model, self.fallback = await self.fallback(), None
                    self.stretch = replace(self.stretch, model=self.model.name)
                    draft.retry(f"{error} Going on with {self.model.name}.")
                    await self._compact()
                else:
                    raise
            else:
                usage = replace(reply.usage or Usage(), seconds=time.perf_counter() - began)
                self.usage += usage
                return self._stamp(replace(reply, usage=usage))

    def _stamp(self, reply: Message) -> Message:
        return replace(reply, model=self.model.name, stretch=self.stretch.id)

    async def _compact(self, overflowed: bool = False) -> bool:
        compaction = await self.window.fit(self.model, self.stretch, overflowed) if self.window else None
        if compaction:
            self.usage += compaction.usage or Usage()
            await self.conversation.add(compaction)
            self.emit(events.Compaction(compaction.content))
        return compaction is not None

    async def _say(self, reply: Message, streamed: bool = True) -> None:
        reply = self.secrets.redact_reply(reply)
        self.text = reply.content or self.text
        try:
            await self.conversation.add(reply, self.stretch if reply.stretch else None)
        finally:
            if reply.content and not streamed:
                self.emit(events.MessageDelta(reply.content))
            self.emit(events.MessageEnd(replace(reply, native=None)))
            for call in reply.tool_calls:
                self.emit(events.ToolCall(call.id, call.name, call.arguments))

    async def _act(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Reads overlap. Anything else waits for what came before it, and holds up what comes after."""
        results: list[ToolResult] = []
        started: deque[tuple[ToolCall, asyncio.Future[ToolResult]]] = deque()

        async def collect() -> None:
            while started:
                results.append(await started[0][1])
                await self._answer(started.popleft()[0], results[-1])

        try:
            for call in calls:
                prepared = await self.prepare(call)
                if not prepared.parallel:
                    await collect()
                started.append((call, asyncio.ensure_future(prepared.run())))
                if not prepared.parallel:
                    await collect()
            await collect()
        finally:
            for _, task in started:
                task.cancel()
            if started:
                await asyncio.wait([task for _, task in started])
            for call, task in started:
                await self._answer(call, STOPPED if task.cancelled() else task.result())
        return results

    async def close(self) -> None:
        """Answer the calls that a stopped run never reached."""
        for call in unanswered(self.conversation.messages):
            await self._answer(call, ToolResult("The run was stopped before this call began.", is_error=True))

    async def _answer(self, call: ToolCall, result: ToolResult) -> None:
        try:
            await self.conversation.add(result.answering(call))
        finally:
            shown = result.text, result.is_error, result.images, result.details
            self.emit(events.ToolExecutionEnd(call.id, call.name, *shown))


def _is_empty(reply: Message) -> bool:
    return not (reply.content.strip() or reply.tool_calls or reply.stop)
