from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def loop(url, model, functions):
    agent = create_agent(ChatOpenAI(model=model, base_url=url, use_responses_api=False), functions)

    async def run(prompt):
        stream = agent.astream({"messages": [prompt]}, {"recursion_limit": 5000}, stream_mode="messages")
        return [message.content async for message, _ in stream if message.type != "tool"]

    return run
