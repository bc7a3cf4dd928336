"""The gateway under a real Hub, beside LiteLLM's proxy: the time that each adds, and 500 streams at once."""

import asyncio
import os
import statistics
import time

import aiohttp
import psutil
import yaml
from aiohttp import web

from benchmarks._provider import provider, report
from benchmarks.peers import environments
from tests.hub.site import PREFIX, Site, running
from tests.ports import free_port

STREAMS, DELTAS = 500, 50
PEER_KEY = "sk-benchmark-0123456789"
PEER_DOWNLOADS = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
SHAPES = {"0-5": 100, "0-500": 100, "0-50": 100_000}
"""Models that reply at once with so many deltas, each with the characters of its prompt."""


async def call(http, way, model, size=100):
    """Seconds to the first byte and to the last, and the deltas if the stream came to its end."""
    url, key = way
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": "ab " * (size // 3)}]}
    began = time.perf_counter()
    async with http.post(
        f"{url}/chat/completions", json=body, headers={"authorization": f"Bearer {key}"}
    ) as r:
        data = await r.content.readany()
        first = time.perf_counter() - began
        data += await r.read()
    return first, time.perf_counter() - began, data.count(b"word ") * (b"[DONE]" in data)


async def latency(http, ways):
    for model, size in SHAPES.items():
        samples, deltas = {name: [] for name in ways}, int(model[2:])
        # In turns, so that each meets the same load on the machine.
        for _ in range(120):
            for name, way in ways.items():
                samples[name].append(await call(http, way, model, size))
                assert samples[name][-1][2] == deltas
        for index, moment in enumerate(("first", "last")):
            direct, ours, peer = (statistics.median(s[index] for s in samples[name][20:]) for name in ways)
            report(
                f"{size:,} characters in, {deltas} deltas: added to {moment} byte",
                (ours - direct) * 1e3,
                "ms",
            )
            report("  by LiteLLM", (peer - direct) * 1e3, "ms")
            report("  ours as a share of theirs", (ours - direct) / (peer - direct), "", 0.5)


async def crowd(http, ways, port):
    """No stream gets its second delta until all are open."""
    delta = b'data: {"id":"c","choices":[{"index":0,"delta":{"content":"word "}}]}\n\n'
    end = b'data: {"id":"c","choices":[{"index":0,"delta":{},"finish_reason":"stop"}],'
    end += b'"usage":{"prompt_tokens":9,"completion_tokens":9,"total_tokens":18}}\n\ndata: [DONE]\n\n'

    async def reply(request):
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for n in range(DELTAS):
            await response.write(delta)
            await (asyncio.sleep(0.05) if n else everyone.wait())
        await response.write(end)
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    await (runner := web.AppRunner(app, shutdown_timeout=1)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    for name, way in ways.items():
        everyone, began = asyncio.Barrier(STREAMS), time.perf_counter()
        ended = await asyncio.gather(
            *(call(http, way, "slow") for _ in range(STREAMS)), return_exceptions=True
        )
        lost = sum(isinstance(result, Exception) or result[2] != DELTAS for result in ended)
        report(f"{STREAMS} streams of 2.5 s at once, {name}", time.perf_counter() - began, "s")
        report("  lost", lost, "", 0)
    await runner.cleanup()


async def measure(url, slow_port, gateway, token, peer):
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(120)
    )
    async with session as http:
        await latency(http, {"direct": (url, ""), "ours": (f"{gateway}quick/v1", token), "LiteLLM": peer})
        direct = (f"http://127.0.0.1:{slow_port}/v1", "")
        await crowd(
            http, {"direct": direct, "ours": (f"{gateway}slow/v1", token), "LiteLLM": peer}, slow_port
        )


def main():
    environments.install("litellm")
    program, slow_port, peer_port = (
        environments.directory("litellm") / "bin/litellm",
        free_port(),
        free_port(),
    )
    with provider() as (url, home):
        served = {"quick": (url, list(SHAPES)), "slow": (f"http://127.0.0.1:{slow_port}/v1", ["slow"])}
        price = {"input": 1, "output": 2}
        providers = [
            {
                "name": name,
                "base_url": at,
                "api_key": PEER_KEY,
                "models": [{"id": m, "price": price} for m in ids],
            }
            for name, (at, ids) in served.items()
        ]
        budget = {"daily_tokens": 10**9, "monthly_cost": 10**4, "requests_per_minute": 10**4}
        site = Site(home, {"providers": providers, "gateway": {"budgets": {"default": budget}}})
        models = [
            {"model_name": m, "litellm_params": {"model": f"openai/{m}", "api_base": at, "api_key": PEER_KEY}}
            for at, ids in served.values()
            for m in ids
        ]
        (folder := home / "peer").mkdir()
        # By default it ends a reply at the hundredth delta that is like the one before.
        options = {"telemetry": False, "REPEATED_STREAMING_CHUNK_LIMIT": 10_000}
        settings = {"general_settings": {"master_key": PEER_KEY}, "litellm_settings": options}
        (folder / "peer.yaml").write_text(yaml.safe_dump(settings | {"model_list": models}))
        environ = {"PATH": os.defpath, "HOME": str(folder), "LITELLM_LOG": "ERROR", "HF_HUB_OFFLINE": "1"}
        environ |= {f"LITELLM_LOCAL_{name}": "True" for name in PEER_DOWNLOADS.split()}
        environ |= {"LITELLM_TELEMETRY": "False", "AWS_EC2_METADATA_DISABLED": "true"}
        command = [
            program,
            "--config=peer.yaml",
            "--host=127.0.0.1",
            f"--port={peer_port}",
            "--telemetry=False",
        ]
        peer = f"http://127.0.0.1:{peer_port}"
        with site.hub(), running(command, folder, environ, f"{peer}/health/liveliness") as theirs:
            gateway, token = f"http://127.0.0.1:{site.ports[3]}{PREFIX}", site.token("user")
            asyncio.run(measure(url, slow_port, gateway, token, (f"{peer}/v1", PEER_KEY)))
            ours = next(p for p in psutil.Process(site.process.pid).children() if "gateway" in p.cmdline())
            for name, process in {"ours": ours, "LiteLLM": psutil.Process(theirs.pid)}.items():
                report(f"memory at the end, {name}", process.memory_info().rss / 2**20, "MiB")


if __name__ == "__main__":
    main()
