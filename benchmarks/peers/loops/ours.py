"""agent-ext as installed: every call passes the policy and is audited, and every message goes to DuckDB."""

from agent_ext import Agent
from agent_ext.events import MessageDelta

# It indexes new messages for search once it has been left alone for a second or two. That is counted too.
AFTERWORK_SECONDS = 2.1


def loop(url, model, functions):
    async def run(prompt):
        agent = Agent(f"openai/{model}", workspace="~/work", tools=functions, max_rounds=5000)
        return [event.text async for event in agent.astream(prompt) if isinstance(event, MessageDelta)]

    return run


def map_rows(model, prompt, rows, at_once):
    return Agent(f"openai/{model}", workspace="~/work").map(rows, prompt, concurrency=at_once, progress=False)
