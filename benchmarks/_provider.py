"""A Chat Completions service with no latency, in a process of its own, and what the benchmarks share.

The model `ROUNDS-DELTAS` calls a tool until the request holds that many results, and streams that many
deltas in each reply. So does any other model, for a message with `script ROUNDS-DELTAS`.
"""

import asyncio
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

_ABOUT = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_USAGE = {"usage": {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}}


def _event(body):
    return f"data: {json.dumps(_ABOUT | body)}\n\n".encode()


def _chunk(delta, finish=None):
    return _event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def _framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@functools.cache
def _text(deltas):
    first, later = _chunk({"role": "assistant", "content": "word "}), _chunk({"content": "word "})
    return _framed(first) + _framed(later) * (deltas - 1) if deltas else b""


def _call(number, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    return _chunk({"tool_calls": [call]}, "tool_calls")


def _reply(request):
    rounds, deltas = map(int, re.search(rb'(?:"model":\s*"|script )(\d+)-(\d+)', request).groups())
    # smolagents sends results as user messages, and ends a run only by a call of `final_answer`.
    done = request.count(b'"tool_call_id"') or request.count(b"Observation:\\nresult")
    if done < rounds:
        end = _call(done, f"tool_{done % 10}", query=f"q{done}")
    elif b'"final_answer"' in request:
        end = _call(done, "final_answer", answer="done")
    else:
        end = _chunk({}, "stop")
    end += _event({"choices": []} | _USAGE) + b"data: [DONE]\n\n"
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return head + _text(deltas) + _framed(end) + b"0\r\n\r\n"


async def _converse(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            writer.write(
                _reply(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            )
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError, TypeError):  # The last is a request with no body.
        writer.close()


async def _serve():
    server = await asyncio.start_server(_converse, "127.0.0.1", 0, backlog=1000)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


@contextmanager
def provider():
    """Yield its URL and a scratch home, which this process now uses, with the service as `mock`."""
    from tests.jupyter_server import configure, isolated_environment

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "agent_ext"], check=True)
    pipe = subprocess.PIPE
    with (
        subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, text=True) as process,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
    ):
        url, home = process.stdout.readline().strip(), Path(directory)
        environ = isolated_environment(home)
        os.environ.clear()
        os.environ.update(environ)
        configure(home / "jupyter_config_dir", url)
        yield url, home


def median(measure, times=5):
    return statistics.median(measure() for _ in range(times))


def report(what, value, unit, target=None):
    verdict = "" if target is None else f"target {target:g}: {'met' if value <= target else 'MISSED'}"
    print(f"{what:58} {value:9.2f} {unit:4} {verdict}", flush=True)


if __name__ == "__main__":
    asyncio.run(_serve())
