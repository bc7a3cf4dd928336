"""A run's events, and a session's stored messages, as ACP's session updates."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acp import schema

from .. import events, markdown
from ..client.lines import call_line
from ..messages import Image, Message
from ..tooling import Tool

LIVE_CHARACTERS = 4_000
_KINDS: dict[str | None, Any] = {"read": "read", "write": "edit", "execute": "execute", "network": "fetch"}
_STEPS: dict[str, Any] = {"pending": "pending", "doing": "in_progress", "done": "completed"}


class Updates:
    def __init__(self, workspace: Path, tools: Mapping[str, Tool]) -> None:
        self._workspace, self._tools = workspace, tools
        self._streamed = False
        self._output: dict[str, str] = {}
        self.stop = ""
        """Why the latest reply was incomplete."""

    def of_event(self, event: events.Event) -> Iterator[Any]:
        match event:
            case events.MessageStart():
                self._streamed = False
            case events.MessageDelta():
                self._streamed = True
                yield _said(event.text)
            case events.ReasoningDelta():
                yield schema.AgentThoughtChunk(content=_text(event.text))
            case events.MessageEnd(message=message):
                self.stop = message.stop
                if message.content and not self._streamed:
                    yield _said(message.content)
            case events.Notice() | events.Compaction():
                yield _said(f"\n\n{event.text}\n\n")
            case events.ToolCall():
                yield self._began(event)
            case events.ToolExecutionStart():
                yield schema.ToolCallProgress(tool_call_id=event.call_id, status="in_progress")
            case events.ToolProgress(call_id=id):
                # An update replaces the content, so only the end of a long output is sent each time.
                self._output[id] = (self._output.get(id, "") + event.text)[-LIVE_CHARACTERS:]
                yield schema.ToolCallProgress(tool_call_id=id, content=[block(self._output[id])])
            case events.ToolExecutionEnd():
                yield from _ended(event)

    def of_message(self, message: Message) -> Iterator[Any]:
        if message.role == "user":
            yield schema.UserMessageChunk(content=_text(message.content))
            yield from (schema.UserMessageChunk(content=_image(image)) for image in message.images)
        elif message.role == "tool":
            result = message.content, message.is_error, message.images, message.details
            yield from _ended(events.ToolExecutionEnd(message.call_id, message.name, *result))
        else:
            if message.reasoning:
                yield schema.AgentThoughtChunk(content=_text(message.reasoning))
            if message.content:
                yield _said(message.content)
            for call in message.tool_calls:
                yield self._began(events.ToolCall(call.id, call.name, call.arguments))

    def _began(self, call: events.ToolCall) -> schema.ToolCallStart:
        tool, path = self._tools.get(call.name), call.arguments.get("path")
        places = [schema.ToolCallLocation(path=str(self._workspace / path))] if isinstance(path, str) else []
        return schema.ToolCallStart(
            tool_call_id=call.call_id,
            title=call_line(call),
            kind=_KINDS.get(tool.effect if tool else None, "other"),
            status="pending",
            raw_input=call.arguments,
            locations=places,
        )


def block(text: str, language: str = "") -> schema.ContentToolCallContent:
    """Editors render Markdown, so what a tool printed goes in a fence that it can't close."""
    return schema.ContentToolCallContent(content=_text(markdown.fenced(text, language)))


def _ended(end: events.ToolExecutionEnd) -> Iterator[Any]:
    content: list[Any] = [block(end.text)]
    content += [block(diff, "diff")] if (diff := end.details.get("diff")) else []
    content += [schema.ContentToolCallContent(content=_image(image)) for image in end.images]
    yield schema.ToolCallProgress(
        tool_call_id=end.call_id, status="failed" if end.is_error else "completed", content=content
    )
    if steps := end.details.get("todo"):
        yield schema.AgentPlanUpdate(entries=[_step(**step) for step in steps])


def _step(text: str, status: str) -> schema.PlanEntry:
    return schema.PlanEntry(content=text, priority="medium", status=_STEPS[status])


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def _image(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.data, mime_type=image.media_type)


def _said(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=_text(text))
