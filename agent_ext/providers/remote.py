"""A model behind HTTP: one request, tried again while that can help."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..interfaces import Deltas
from ..messages import Message, Stretch
from ..secrets import Secrets
from . import codec, prices
from .anthropic import AnthropicReader, AnthropicWriter
from .connections import Connections
from .endpoints import Target
from .failures import REFUSALS, Failure, describe, explain
from .openai_chat import ChatReader, ChatWriter
from .openai_responses import ResponsesReader, ResponsesWriter
from .reading import UNREADABLE, Reader
from .writing import Writer, refused_so_far

PROTOCOLS: dict[str, tuple[type[Writer[Any]], type[Reader]]] = {
    "openai-chat": (ChatWriter, ChatReader),
    "openai-responses": (ResponsesWriter, ResponsesReader),
    "anthropic": (AnthropicWriter, AnthropicReader),
}
_REFUSING = (200, 400, 404, 415, 422, 500)
BURST_BYTES = 8_192
FIRST_WAIT = 0.5
LONGEST_WAIT = 60
"""Seconds. A service that asks for longer has failed: the user can decide, or the fallback take over."""


def request_body(target: Target, stretch: Stretch, messages: Sequence[Message]) -> bytes:
    return PROTOCOLS[target.api][0](target, stretch, refused_so_far(target, stretch, messages)).body(messages)


@dataclass(frozen=True)
class RemoteProvider:
    target: Target
    connections: Connections
    secrets: Secrets
    retries: int

    async def reply(self, stretch: Stretch, messages: Sequence[Message], deltas: Deltas) -> Message:
        endpoint = self.target.endpoint
        writes, reads = PROTOCOLS[self.target.api]
        refused, failures = refused_so_far(self.target, stretch, messages), 0
        while True:
            writer = writes(self.target, stretch, refused)
            body = writer.body(messages)
            try:
                return await self._attempt(writer, body, reads(deltas), messages)
            except Failure as failure:
                fewer = refused | {name for name, said in REFUSALS.items() if said.search(failure.words)}
                wait = failure.wait
                if wait is None:
                    wait = min(FIRST_WAIT * 2 ** min(failures, 10), 30) * random.uniform(0.75, 1)
                refusing = failure.status in _REFUSING and fewer != refused
                if refusing and writes(self.target, stretch, fewer).body(messages) != body:
                    refused, wait = fewer, 0
                elif failure.passing and failures < self.retries and wait <= LONGEST_WAIT:
                    failures += 1
                else:
                    raise explain(failure, endpoint, self.secrets) from None
                deltas.retry(f"{describe(failure, endpoint, self.secrets)} Trying again.")
            await asyncio.sleep(wait)

    async def _attempt(
        self, writer: Writer[Any], body: bytes, reader: Reader, history: Sequence[Message]
    ) -> Message:
        endpoint = self.target.endpoint
        try:
            await self._exchange(writer, body, reader)
            # Ollama's Responses reports a reply that the cap cut short as completed.
            if reader.usage.output_tokens == writer.options.max_output_tokens:
                reader.stop = reader.stop or "length"
            message = reader.message(writer.stretch, history, writer.refused - endpoint.preset.refuses)
            if message.native:
                # What can't be sent back would fail every later request of the conversation.
                writer.piece(message)
        except UNREADABLE as error:
            raise Failure(
                f"{endpoint.who} didn't answer in the protocol `{self.target.api}`. "
                f"Check the provider's `api`, and {endpoint.url_setting}.",
                # Broken JSON may have been damaged on the way. A page, or other JSON, would only come again.
                passing=isinstance(error, json.JSONDecodeError) and not error.doc.lstrip().startswith("<"),
            ) from None
        return replace(
            message, usage=replace(reader.usage, cost=await prices.cost(self.target, reader.usage))
        )

    async def _exchange(self, writer: Writer[Any], body: bytes, reader: Reader) -> None:
        request = self.connections.request(self.target.endpoint, writer.path, body, writer.headers())
        try:
            async with request as response:
                if response.is_stream(writer.options.stream):
                    await self._follow(response.chunks, reader)
                else:
                    reader.whole(codec.decode(await response.read()))
        except Failure as failure:
            if not reader.ended and not reader.salvage(failure):
                raise

    async def _follow(self, chunks: AsyncIterator[bytes], reader: Reader) -> None:
        events, burst = codec.Events(), 0
        async for chunk in chunks:
            if (burst := burst + len(chunk)) > BURST_BYTES:
                burst = 0
                await self.connections.give_way()
            for data in events.feed(chunk):
                reader.take(data)
            if reader.ended:
                # The connection can be used again only if the body is read to its end.
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.25):
                        await anext(chunks, None)
                return
        # The last event may lack its blank line, or be cut in half.
        try:
            for data in events.feed(b"\n\n"):
                reader.take(data)
        except ValueError:
            reader.complete = False
        if not reader.complete:
            raise Failure(f"The reply from {self.target.endpoint.label} broke off midway.", passing=True)
