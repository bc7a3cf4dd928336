"""One admitted call: passes the reply on as it comes, and settles what it cost."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from ..messages import Message, Options, Stretch, Usage
from ..providers import codec, prices
from ..providers.endpoints import Target
from ..providers.failures import Failure, TooSlow, Unsent, describe
from ..providers.reading import UNREADABLE, Unheard
from ..providers.remote import PROTOCOLS
from ..tokens import tokens
from .gateway import Gateway
from .ledger import LONGEST_CALL, Hold
from .refusal import Refusal
from .vetting import Vetted

log = logging.getLogger(__name__)
TOKENS_A_SECOND = 200
"""What a stopped reply is taken to have made, at least: its reasoning may have been hidden."""
Send = Callable[[bytes], Awaitable[None]]
# The caller is the judge of a reply: one that we can't read is passed on, and charged as unreported.
_unreadable = suppress(Failure, *UNREADABLE)
# We always ask for usage, whose chunk would trip a client that didn't, and so reads `choices[0]` of each.
_CHOICELESS = re.compile(rb'^data:.*"choices": ?\[\].*\n', re.M)


class Relay:
    def __init__(self, gateway: Gateway, api: str, target: Target, request: Vetted, hold: Hold) -> None:
        self._gateway, self._target, self._request, self._hold = gateway, target, request, hold
        writes, reads = PROTOCOLS[api]
        stretch = Stretch(target.name, "", options=Options(max_output_tokens=hold.cap, stream=True))
        binding = {"binding"} if "block_binding" in request.body.get("thinking", ()) else set()
        self._writer, self._reader = writes(target, stretch, frozenset(binding)), reads(Unheard())
        self._secrets = gateway.secrets[target.endpoint.name]
        self._spellings = {
            spelling.encode(errors="replace"): self._secrets.redact(value).encode()
            for value in self._secrets.values
            for spelling in (value, value.replace("/", "\\/"))
        }
        self._began, self._billable = time.time(), False
        self._all_seen = False
        """The service has itself ended the reply, by finishing it, with an error, or before it began."""
        self._stopped, self._events = False, codec.Events()
        self._settling: asyncio.Future[None] | None = None

    def _scrubbed(self, data: bytes) -> bytes:
        for spelling, placeholder in self._spellings.items():
            data = data.replace(spelling, placeholder)
        return data

    async def run(self, stream: Send) -> bytes:
        """Send a streamed reply to `stream`, or return a whole one. Nothing of the caller's request goes
        to the service but its vetted body."""
        endpoint, writer = self._target.endpoint, self._writer
        body = self._request.bounded(writer, self._hold.cap)
        self._billable, answered = True, False
        try:
            async with (
                asyncio.timeout(LONGEST_CALL),
                self._gateway.connections.request(endpoint, writer.path, body, writer.headers()) as response,
            ):
                answered = True
                if response.is_stream(self._request.body.get("stream")):
                    await self._follow(response.chunks, stream)
                    return b""
                whole = await response.read()
        except TimeoutError:
            raise Refusal(504, "too_long", f"A call may last {LONGEST_CALL // 60} minutes at most.") from None
        except Failure as failure:
            self._billable = answered or not (failure.status or isinstance(failure, Unsent))
            # As when the service has closed a connection that was kept alive.
            self._all_seen |= not answered and not isinstance(failure, TooSlow)
            raise self._refusal(failure) from None
        with _unreadable:
            self._reader.whole(codec.decode(whole))
            self._reader.complete = self._all_seen = True
        return self._scrubbed(whole)

    async def _follow(self, chunks: AsyncIterator[bytes], stream: Send) -> None:
        lines, reader = codec.Lines(), self._reader

        async def forward(chunk: bytes, last: bool = False) -> None:
            # Only whole lines go on, as a key may be split between two chunks.
            whole = b"\n".join([*lines.feed(chunk), b""])
            for data in self._events.feed(whole):
                with _unreadable:
                    try:
                        reader.take(data)
                    except Failure:
                        self._all_seen = True
            self._all_seen |= reader.complete and (reader.ended or last)
            # Before the caller sees the end, so that its next call finds the budget free.
            if reader.ended:
                await self.settle()
            if whole:
                await stream(
                    self._scrubbed(whole if self._request.wants_usage else _CHOICELESS.sub(b"", whole))
                )

        async for chunk in chunks:
            await forward(chunk)
        if not reader.ended:
            await forward(b"\n\n", last=True)

    def stop(self) -> bool:
        """The caller has gone. Say whether to hang up on the service too.

        That saves nothing once the reply is complete, nor if it isn't streamed, and its end tells its cost.
        """
        self._stopped = bool(self._request.body.get("stream")) and not self._reader.complete
        return self._stopped

    def _refusal(self, failure: Failure) -> Refusal:
        endpoint, status = self._target.endpoint, failure.status or 0
        wait = (failure.wait or 0) if failure.passing else None
        # A service that turns a key down may quote a part of it, which no redaction would find.
        about_key = status in (401, 403, 407) or re.search(r"api[ _-]?key", failure.words, re.I)
        if about_key or status < 400:
            said = f"answered {status}." if about_key else describe(failure, endpoint, self._secrets)
            log.error("%s: %s", self._target.name, said)
            what = "turned down the gateway's credentials" if about_key else "gave the gateway no full reply"
            message = f"{endpoint.label} {what}. If this lasts, tell the Hub's administrator."
            return Refusal(
                502, "upstream_unavailable" if failure.passing else "upstream_failed", message, wait=wait
            )
        refusal = Refusal(status, "upstream_error", "", wait=wait)
        error = self._secrets.redact_json(failure.error | {"message": str(failure)})
        refusal.error = codec.decode(self._scrubbed(codec.encode(error)))
        return refusal

    def settle(self) -> Awaitable[None]:
        """Once only, and to its end though the caller hangs up."""
        self._settling = self._settling or asyncio.ensure_future(self._settle())
        return asyncio.shield(self._settling)

    def _reply(self) -> Message | None:
        with _unreadable:
            return self._reader.message(self._writer.stretch)
        return None

    def _likely_output(self, reply: Message | None) -> int:
        """A service may go on after a connection breaks, so a reply that broke off costs its cap."""
        if not (reply and (self._all_seen or self._stopped)):
            return self._hold.cap
        seen = tokens(codec.encode([reply.content, reply.reasoning, reply.tool_calls]).decode())
        if not self._all_seen:
            seen = max(seen, self._events.count, int((time.time() - self._began) * TOKENS_A_SECOND))
        return min(max(seen, self._reader.usage.output_tokens), self._hold.cap)

    async def _settle(self) -> None:
        gateway, hold, usage, state = self._gateway, self._hold, self._reader.usage, "reported"
        reply = self._reply()
        if not self._billable:
            usage, state = Usage(), "failed"
        elif not (self._reader.complete and usage.input_tokens > 0 and usage.output_tokens > 0):
            prompt = usage if usage.input_tokens > 0 else Usage(self._request.likely)
            usage, state = replace(prompt, output_tokens=self._likely_output(reply), cost=None), "estimated"
        cost = await prices.cost(self._target, usage, self._began)
        usage = replace(usage, cost=hold.cost if cost is None and hold.cost and self._billable else cost)
        transcript = self._transcript(reply) if gateway.settings.transcripts else ""
        # If the ledger is down, the hold stands.
        with suppress(Refusal):
            await gateway.ledger.run(gateway.ledger.settle, hold, usage, state, transcript)
        gateway.metrics.count(self._target.name, state, usage)

    def _transcript(self, reply: Message | None) -> str:
        call = {"at": self._began, "user": self._hold.caller.name, "model": self._target.name}
        said = {"reply": reply.content, "tool_calls": reply.tool_calls} if reply else {}
        return self._scrubbed(codec.encode({**call, "request": self._request.body, **said})).decode()
