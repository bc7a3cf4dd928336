"""Drives a provider as the loop does."""

from pathlib import Path

from msgspec.structs import replace

from agent_ext.messages import Message, Stretch, ToolSpec

APIS = ["openai-chat", "openai-responses", "anthropic"]
RUN = ToolSpec(
    "run",
    "Runs code.",
    {"type": "object", "properties": {"code": {"type": "string"}, "n": {"type": "integer"}}},
)


class Heard:
    def __init__(self):
        self.texts, self.thoughts, self.retries = [], [], []

    def text(self, text):
        self.texts.append(text)

    def reasoning(self, text):
        self.thoughts.append(text)

    def retry(self, why):
        self.retries.append(why)
        self.texts, self.thoughts = [], []


class Conversation:
    def __init__(self, catalog, model):
        self.catalog, self.messages, self.heard = catalog, [], Heard()
        self.stretch = Stretch(model, "Be brief.", (RUN,))

    def change(self, **fields):
        self.stretch = replace(self.stretch, **fields)
        return self

    async def reply(self):
        self.heard = Heard()
        model = await self.catalog.model(self.stretch.model, Path())
        message = await model.provider.reply(self.stretch, self.messages, self.heard)
        self.messages.append(replace(message, stretch=self.stretch.id))
        return self.messages[-1]

    async def say(self, text="hi", **fields):
        self.messages.append(Message("user", text, **fields))
        return await self.reply()

    async def answer(self, text="2", **fields):
        for call in self.messages[-1].tool_calls:
            self.messages.append(Message("tool", text, call_id=call.id, name=call.name, **fields))
        return await self.reply()
