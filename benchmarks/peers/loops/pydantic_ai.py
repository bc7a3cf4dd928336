from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def loop(url, model, functions):
    agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=url)), tools=functions)

    async def run(prompt):
        streamed = []

        async def follow(context, events):
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(text)) | PartDeltaEvent(delta=TextPartDelta(text)):
                        streamed.append(text)

        await agent.run(prompt, event_stream_handler=follow, usage_limits=UsageLimits(request_limit=None))
        return streamed

    return run
