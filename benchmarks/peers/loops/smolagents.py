"""It has no async interface, so each run has a thread, and an agent holds one conversation."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from smolagents import AgentLogger, ChatMessageStreamDelta, LogLevel, OpenAIModel, ToolCallingAgent, tool


def loop(url, model, functions):
    chat, tools = OpenAIModel(model, api_base=url), [tool(f) for f in functions]
    logger = AgentLogger(LogLevel.OFF, Console(quiet=True))

    def run(prompt):
        agent = ToolCallingAgent(tools, chat, stream_outputs=True, logger=logger, max_steps=5000)
        events = agent.run(prompt, stream=True)
        return [event.content or "" for event in events if isinstance(event, ChatMessageStreamDelta)]

    threads = ThreadPoolExecutor(100)
    return lambda prompt: asyncio.wrap_future(threads.submit(run, prompt))
