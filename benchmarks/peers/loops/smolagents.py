"""It has no async interface, so each run has a thread, and an agent holds one conversation."""

import asyncio

from rich.console import Console
from smolagents import AgentLogger, ChatMessageStreamDelta, LogLevel, OpenAIModel, ToolCallingAgent, tool


def loop(url, model, functions):
    chat, tools = OpenAIModel(model, api_base=url), [tool(f) for f in functions]
    logger = AgentLogger(LogLevel.OFF, Console(quiet=True))

    def run(prompt):
        agent = ToolCallingAgent(tools, chat, stream_outputs=True, logger=logger, max_steps=5000)
        events = agent.run(prompt, stream=True)
        return [event.content or "" for event in events if isinstance(event, ChatMessageStreamDelta)]

    return lambda prompt: asyncio.to_thread(run, prompt)
