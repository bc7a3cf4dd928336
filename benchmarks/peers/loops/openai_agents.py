from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


def loop(url, model, functions):
    set_tracing_disabled(True)
    chat = OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url))
    agent = Agent("agent", model=chat, tools=[function_tool(f) for f in functions])

    async def run(prompt):
        return [
            event.data.delta
            async for event in Runner.run_streamed(agent, prompt, max_turns=5000).stream_events()
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
        ]

    return run
