"""One admitted call: passes the reply on as it comes, and settles what it cost."""

import asyncio
import functools
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx
from msgspec.structs import replace

from ..messages import Options, Stretch, Usage
from ..providers import codec, prices
from ..providers.catalog import Unheard
from ..providers.connections import chunks, read
from ..providers.endpoints import Target
from ..providers.failures import Failure, describe
from ..providers.remote import PROTOCOLS
from ..tokens import tokens
from .gateway import Gateway
from .ledger import LONGEST_CALL, Hold
from .refusal import Refusal
from .vetting import Vetted

log = logging.getLogger(__name__)
Send = Callable[[bytes], Awaitable[None]]
# The caller is the judge of a reply: one that we can't read is passed on, and charged as unreported.
_unreadable = functools.partial(suppress, Failure, LookupError, TypeError, AttributeError, ValueError)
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
            spelling: self._secrets.redact(value).encode()
            for value in self._secrets.values
            for spelling in (
                value.encode(errors="replace"),
                value.replace("/", "\\/").encode(errors="replace"),
            )
        }
        self._began, self._billable = time.time(), False
        self._all_seen = False
        """The service has itself ended the reply, by finishing it, with an error, or before it began."""
        self._settling: asyncio.Future[None] | None = None

    def _scrubbed(self, data: bytes) -> bytes:
        for spelling, placeholder in self._spellings.items():
            data = data.replace(spelling, placeholder)
        return data

    async def run(self, stream: Send) -> bytes:
        """Send a streamed reply to `stream`, or return a whole one. Nothing of the caller's request goes
        to the service but its vetted body."""
        endpoint, writer = self._target.endpoint, self._writer
        url, body = endpoint.url(writer.path), self._request.bounded(writer, self._hold.cap)
        self._billable, answered = True, False
        try:
            async with (
                asyncio.timeout(LONGEST_CALL),
                self._gateway.connections.request(endpoint, url, body, writer.headers()) as response,
            ):
                answered, kind = True, response.headers.get("content-type", "")
                if "event-stream" in kind or (self._request.body.get("stream") and "json" not in kind):
                    await self._follow(response, stream)
                    return b""
                whole = await read(response)
        except TimeoutError:
            raise Refusal(504, "too_long", f"A call may last {LONGEST_CALL // 60} minutes at most.") from None
        except Failure as failure:
            unsent = isinstance(
                failure.__context__, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError
            )
            self._billable = answered or not (failure.status or unsent)
            # As when the service has closed a connection that was kept alive.
            self._all_seen |= not answered and not isinstance(failure.__context__, httpx.TimeoutException)
            raise self._refusal(failure) from None
        with _unreadable():
            self._reader.whole(codec.decode(whole))
            self._reader.complete = self._all_seen = True
        return self._scrubbed(whole)

    async def _follow(self, response: httpx.Response, stream: Send) -> None:
        events, reader, partial = codec.Events(), self._reader, bytearray()

        async def forward(lines: bytes, ending: bytes = b"") -> None:
            for data in events.feed(lines + ending):
                if data == b"[DONE]":
                    reader.ended = reader.complete = True
                elif not reader.ended:
                    with _unreadable():
                        try:
                            reader.event(codec.decode(data))
                        except Failure:
                            self._all_seen = True
            # Before the caller sees the end, so that its next call finds the budget free.
            self._all_seen |= reader.complete and (reader.ended or bool(ending))
            if reader.ended:
                await self.settle()
            await stream(self._scrubbed(lines if self._request.wants_usage else _CHOICELESS.sub(b"", lines)))

        async with aclosing(chunks(response)) as source:
            async for chunk in source:
                # Only whole lines go on, as a key may be split between two chunks.
                if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                    await forward(bytes(partial) + chunk[:end])
                    partial.clear()
                partial += chunk[end:]
                if len(partial) > codec.MAX_EVENT:
                    raise codec.TooLarge
        if partial or not reader.ended:
            await forward(bytes(partial), b"\n\n")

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

    def _likely_output(self) -> int:
        """A service may go on after a connection breaks, so a reply whose end wasn't seen costs its cap."""
        if self._all_seen:
            with _unreadable():
                reply = self._reader.message(self._writer.stretch, [], frozenset())
                seen = tokens(codec.encode([reply.content, reply.reasoning, reply.tool_calls]).decode())
                return min(max(seen, self._reader.usage.output_tokens), self._hold.cap)
        return self._hold.cap

    async def _settle(self) -> None:
        gateway, hold, usage, state = self._gateway, self._hold, self._reader.usage, "reported"
        if not self._billable:
            usage, state = Usage(), "failed"
        elif not (self._reader.complete and usage.input_tokens > 0 and usage.output_tokens > 0):
            prompt = usage if usage.input_tokens > 0 else Usage(self._request.likely)
            usage, state = replace(prompt, output_tokens=self._likely_output(), cost=None), "estimated"
        cost = await prices.cost(self._target, usage, self._began)
        usage = replace(usage, cost=hold.cost if cost is None and hold.cost and self._billable else cost)
        transcript = self._transcript() if gateway.settings.transcripts else ""
        # If the ledger is down, the hold stands.
        with suppress(Refusal):
            await gateway.ledger.run(gateway.ledger.settle, hold, usage, state, transcript)
        gateway.metrics.count(self._target.name, state, usage)

    def _transcript(self) -> str:
        entry: dict[str, Any] = {
            "at": self._began,
            "user": self._hold.caller.name,
            "model": self._target.name,
        }
        entry["request"] = self._request.body
        with _unreadable():
            reply = self._reader.message(self._writer.stretch, [], frozenset())
            entry |= {"reply": reply.content, "tool_calls": reply.tool_calls}
        return self._scrubbed(codec.encode(entry)).decode()
