"""The same job as `benchmarks/mapping.py`, with openai-agents. It runs in an environment of its own."""

import asyncio
import sys
import time

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI


async def main(url, model, rows):
    set_tracing_disabled(True)
    agent = Agent("map", model=OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url, api_key="none")))
    waiting = iter(range(rows))

    async def work():
        for row in waiting:
            result = Runner.run_streamed(agent, f"Describe this row.\n{row}")
            async for _ in result.stream_events():
                pass
            assert result.final_output

    began = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(8)))
    print(rows / (time.perf_counter() - began))


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
