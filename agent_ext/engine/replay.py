"""Gives a run the replies that it got before, for as long as everything that led to them is the same."""

import base64
import datetime
import difflib
import os
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from ..api import ReplayMode
from ..errors import ReplayMiss
from ..messages import Image, Message, ToolCall, digest
from ..records import CachedStep, Call, Step, new_id
from ..tooling import Action
from ..workspace import Workspace
from . import recordings
from .conversation import Conversation

KERNEL_TOOLS = ("run_code", "edit_cells", "run_cells")
_ADDRESS = re.compile(r"(?<= at )0x[0-9A-Fa-f]{6,16}\b")
# Saving the notebook, or its recording, changes these in a listing.
_INCIDENTAL = re.compile(r"(?<=\.ipynb) \([\d,]+ B\)|\n\[[\d,]+ hidden or out of bounds\]$")
_PNG_METADATA = (b"tEXt", b"iTXt", b"zTXt", b"tIME", b"eXIf")


def named(text: str, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in sorted(variables.keys() & re.findall(r"\w+", text))}


def _pixels(image: Image) -> str:
    """A digest that leaves out when, and by which version of what, the image was made."""
    data = base64.b64decode(image.data)
    kept, at = [], 0
    if data.startswith(b"\x89PNG"):
        at = 8
        while at < len(data):
            end = at + 12 + int.from_bytes(data[at : at + 4])
            kept += [] if data[at + 4 : at + 8] in _PNG_METADATA else [data[at:end]]
            at = end
    elif data.startswith(b"\xff\xd8"):
        at = 2
        while re.fullmatch(rb"\xff[\xe0-\xef\xfe]", data[at : at + 2]):
            at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return digest(b"".join(kept) + data[at:])


def _said(text: str, calls: Sequence[Call | ToolCall]) -> str:
    def strings(value: object) -> str:
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
        return str(value) if parts is None else "\n".join(map(strings, parts))

    return "\n".join([text, *(strings(call.arguments) for call in calls)])


class Replay:
    """The loop's `Cache`, for one run. Nothing is kept unless the run ends well."""

    def __init__(
        self,
        mode: ReplayMode,
        conversation: Conversation,
        workspace: Workspace,
        variables: Mapping[str, str],
        opening: Message,
        depends: list[str],
    ) -> None:
        """`variables` are the kernel's, as they were before the cell first ran. `depends` is what the
        replies depend on besides the text of `opening`, the run's first message."""
        self._mode, self._conversation, self._workspace = mode, conversation, workspace
        self._variables, self._opening, self._depends = variables, opening, depends
        self._steps: list[tuple[Step, set[str], CachedStep | None]] = []
        """Each with the code that the user approved in it, and how the store holds it."""
        self._asking = Step()
        self._unseen = self.went_live = False

    def _inputs(self, message: Message) -> list[str]:
        if message.role == "tool":
            text = _ADDRESS.sub("0x…", message.content)
            if message.name == "edit_cells":
                # A new cell gets another id if the user has changed the one that it was last time.
                for id in re.findall(r"\badded ([0-9a-f]{8})\b", text.partition("\n")[0]):
                    text = text.replace(id, "…")
            elif message.name == "list_directory":
                text = _INCIDENTAL.sub("", text)
            lines = [f"{message.name} {'failed' if message.is_error else 'gave'}: {text}"]
        elif message.role == "assistant":
            calls = [Call(call.name, call.arguments) for call in message.tool_calls]
            lines = [f"assistant: {message.content} {msgspec.json.encode(calls).decode()}"]
        elif message is self._opening:
            variables = named(message.content, self._variables)
            lines = [f"user: {message.content}", *(_ADDRESS.sub("0x…", line) for line in self._depends)]
            lines += [f"variable {name}: {outline}" for name, outline in variables.items()]
        else:
            lines = [f"user: {message.content}", *filter(None, [message.details.get("context")])]
        return lines + [f"image: {_pixels(image)}" for image in message.images]

    async def recall(self, messages: Sequence[Message]) -> Message | None:
        start = next((n for n in range(len(messages), 0, -1) if "thread" in messages[n - 1].details), 0)
        after = messages[start - 1].details["thread"] if start else ""
        self._asking = asking = Step(after, tuple(line for m in messages[start:] for line in self._inputs(m)))
        # Nothing can be cached after a reply that was itself new, so most live rounds need no query.
        if self._mode != "strict" and after and after == self._conversation.newest_thread:
            self._unseen = self.went_live = True
            self._conversation.newest_thread = ""
            return None
        private = await self._conversation.store.steps(str(self._workspace.root), key=asking.key)
        recorded = (await recordings.load(self._workspace)).get(asking.key, [])
        # Of two with one date the first wins, so a recording that was edited does here what it does in CI.
        known = recorded + [cached.step for cached in private]
        self._unseen = not known
        fitting = [s for s in known if s.variables == named(_said(s.text, s.calls), self._variables)]
        if not fitting or self._mode == "fresh":
            self.went_live = True
            if self._mode in ("strict", "only"):
                raise ReplayMiss(await self._explain(known) if self._mode == "strict" else "Not cached.")
            return None
        step = max(fitting, key=lambda step: step.date)
        same = [cached for cached in private if cached.step == step]
        approved = {mark for cached in same for mark in cached.approved}
        self._steps.append((step, approved, same[0] if same else None))
        return Message(
            "assistant",
            step.text,
            details={"thread": step.thread, "replayed": {"date": step.date[:10], "model": step.model}},
            reasoning=step.reasoning,
            tool_calls=tuple(
                ToolCall(f"call_{new_id()[:24]}", c.name, c.arguments, c.malformed) for c in step.calls
            ),
            model=step.model,
        )

    def keep(self, reply: Message) -> Message:
        calls = tuple(Call(call.name, call.arguments, call.malformed) for call in reply.tool_calls)
        step = replace(
            self._asking,
            variables=named(_said(reply.content, calls), self._variables),
            model=reply.model,
            date=datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
            reasoning=reply.reasoning,
            text=reply.content,
            calls=calls,
        )
        if reply.stop:
            return reply
        self._steps.append((step, set(), None))
        self._conversation.newest_thread = step.thread if self._unseen else ""
        return replace(reply, details=reply.details | {"thread": step.thread})

    def _mark(self, tool: str, action: Action) -> str:
        is_kernel_code = tool in KERNEL_TOOLS and "execute" in action.effects and action.preview
        return digest(f"{tool} {action.preview}".encode()) if is_kernel_code and self._steps else ""

    def was_approved(self, tool: str, action: Action) -> bool:
        return bool(mark := self._mark(tool, action)) and mark in self._steps[-1][1]

    def approve(self, tool: str, action: Action) -> None:
        if mark := self._mark(tool, action):
            self._steps[-1][1].add(mark)

    def finish(self) -> list[CachedStep]:
        """The run has ended well: return what the store doesn't hold yet."""
        if path := os.environ.get("AGENT_EXT_RECORD"):
            with open(path, "ab", buffering=0) as file:
                file.write(msgspec.json.Encoder().encode_lines(step for step, _, _ in self._steps))
        session = self._conversation.session.id
        return [
            CachedStep(session, str(self._workspace.root), step, tuple(sorted(approved)))
            for step, approved, stored in self._steps
            if stored is None or approved != set(stored.approved)
        ]

    async def _explain(self, known: list[Step]) -> str:
        def lines(step: Step, variables: Mapping[str, str]) -> list[str]:
            said = [*step.inputs, *(f"variable {name}: {outline}" for name, outline in variables.items())]
            return "\n".join(said).split("\n")

        asking, root = self._asking, str(self._workspace.root)
        if not known:
            known = [s for steps in (await recordings.load(self._workspace)).values() for s in steps]
            known += [
                cached.step for cached in await self._conversation.store.steps(root, after=asking.after)
            ]
        now = set(lines(asking, {}))
        siblings = [step for step in known if step.after == asking.after]
        advice = "Run `jupyter agent record NOTEBOOK` with a model, and commit the recording."
        if not siblings:
            return f"AGENT_EXT_REPLAY is strict, and no reply is recorded at this point. {advice}"
        nearest = min(siblings, key=lambda step: len(now.symmetric_difference(lines(step, {}))))
        current = lines(asking, named(_said(nearest.text, nearest.calls), self._variables))
        difference = difflib.unified_diff(
            lines(nearest, nearest.variables), current, "recorded", "now", n=1, lineterm=""
        )
        shown = "\n".join(line[:400] for line in list(difference)[:40])
        return f"AGENT_EXT_REPLAY is strict, and this differs from what was recorded:\n{shown}\n{advice}"
