"""What must hold of the parsers for any input. As a program, it has atheris look for one where it doesn't.

python -m tests.faults.fuzzing TARGET CORPUS_FOLDER -runs=N
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec

from agent_ext.config import ProviderSettings
from agent_ext.errors import ProviderError
from agent_ext.messages import Message, Stretch
from agent_ext.providers import codec, markup
from agent_ext.providers.connections import Response
from agent_ext.providers.endpoints import Target, resolve
from agent_ext.providers.remote import RemoteProvider, request_body
from agent_ext.secrets import Secrets
from tests.providers.conversation import APIS, RUN, Heard

STRETCH = Stretch("lab/m", "", (RUN,))
TARGET_OF = {api: Target(resolve(ProviderSettings(name="lab", api=api), {}), "m") for api in APIS}


def pieces(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


class Canned:
    """In place of the network, which would cost a fuzzer most of its time."""

    def __init__(self, data, size):
        self.data, self.size = data, size

    async def chunks(self):
        for piece in pieces(self.data, self.size):
            yield piece

    async def give_way(self):
        pass

    @asynccontextmanager
    async def request(self, *_):
        yield Response(
            "application/json" if self.data.startswith(b"{") else "text/event-stream", self.chunks()
        )


def read_events(data, size):
    parser = codec.Events()
    return [event for piece in pieces(data, size) for event in parser.feed(piece)]


def read_markup(data, size):
    sieve = markup.Sieve((shown := []).append)
    for piece in pieces(data.decode(errors="replace"), size):
        sieve.feed(piece)
    calls = sieve.finish({"run": RUN.parameters})
    assert sieve.text == "".join(shown) and len(calls) <= markup.MAX_CALLS + 1
    return sieve.text, calls


def read_reply(api, data, size):
    """The error's text, or a reply that was shown as it is, and can be stored and sent back."""
    target, heard, history = TARGET_OF[api], Heard(), [Message("user", "hi")]
    try:
        reply = asyncio.run(
            RemoteProvider(target, Canned(data, size), Secrets(), 0).reply(STRETCH, history, heard)
        )
    except ProviderError as error:
        return str(error)
    finally:
        assert all(isinstance(delta, str) for delta in heard.texts + heard.thoughts)
    assert ("".join(heard.texts), "".join(heard.thoughts)) == (reply.content, reply.reasoning)
    assert 0 <= reply.usage.total_tokens < 2**31
    assert len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)
    stored = msgspec.json.decode(msgspec.json.encode(Secrets().redact_reply(reply)), type=Message)
    json.loads(request_body(target, STRETCH, [*history, stored]))
    calls = [(call.name, call.arguments, call.malformed) for call in reply.tool_calls]
    return reply.content, reply.reasoning, calls, reply.stop, reply.usage, reply.native


READERS = {"events": read_events, "markup": read_markup} | {api: partial(read_reply, api) for api in APIS}


def check(name, data):
    """It raises nothing but our own errors, and gives the same however the input is cut."""
    assert READERS[name](data, 1 + len(data) % 23) == READERS[name](data, len(data) + 1)


VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    "<tool_call>",
    "\ud800",
    [],
    ["x"],
    [{}],
    {},
    {"type": "x"},
]
VALUES += ["text", "thinking", "tool_use", "message", "reasoning", "function_call", "length", "error"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def reshaped(data, rng):
    """With one event or one value changed. Changes to bytes seldom leave JSON that gets past the decoder."""
    lines = data.split(b"\n\n")
    at = rng.randrange(len(lines))
    if rng.random() < 0.2:
        lines[at : at + 1] = rng.choices(lines, k=rng.randrange(3))
        return b"\n\n".join(lines)
    before, brace, rest = lines[at].partition(b"{")
    with suppress(ValueError, IndexError, RecursionError):
        holder, key = rng.choice(list(places(event := json.loads(brace + rest))))
        holder[key] = rng.choice(VALUES)
        if rng.random() < 0.2:
            del holder[key]
        lines[at] = before + json.dumps(event).encode()
    return b"\n\n".join(lines)


def main(name, *arguments):
    import random

    import atheris

    for module in [module for name, module in sys.modules.items() if name.startswith("agent_ext.providers.")]:
        own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
        for function in [*own, *(v for kind in own if isinstance(kind, type) for v in vars(kind).values())]:
            if hasattr(function, "__code__"):
                atheris.instrument_func(function)

    def mutate(data, longest, seed):
        return reshaped(data, random.Random(seed))[:longest] if seed % 2 else atheris.Mutate(data, longest)

    atheris.Setup([name, *arguments], partial(check, name), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
