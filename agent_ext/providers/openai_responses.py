"""OpenAI's Responses, used without state: the service stores nothing, and every item is sent back."""

from collections import Counter

from ..interfaces import Deltas
from ..messages import Json, Message, Usage
from .failures import reported
from .markup import RawCall
from .reading import Reader, counted
from .writing import Writer, arguments_text, data_url, items, wire_name


def _said(item: Json) -> str:
    """The text of a message or of a reasoning item."""
    if summary := item.get("summary"):
        return "\n\n".join(part["text"] for part in summary)
    return "".join(part.get("text") or part.get("refusal") or "" for part in item.get("content") or ())


class ResponsesWriter(Writer[bytes]):
    path = "/responses"
    field = "input"

    def head(self) -> Json:
        effort, cap = self.options.reasoning_effort, self.options.max_output_tokens
        reasoning = {"effort": effort} if effort else {}
        thinks = (effort or self.target.reasoning_gpt) and effort != "none"
        if thinks and "summary" not in self.refused:
            reasoning["summary"] = "auto"
        return {
            "store": False,
            "temperature": self.temperature,
            "reasoning": reasoning or None,
            "text": (schema := self.json_schema()) and {"format": {"type": "json_schema"} | schema},
            "max_output_tokens": cap and max(cap, 16),
            "instructions": self.stretch.system or None,
            "tools": [{"type": "function", **tool, "strict": False} for tool in self.tools()] or None,
        }

    def piece(self, message: Message) -> bytes:
        text, images = self.content(message)
        if message.role == "assistant":
            return items(self._assistant(message, text))
        shown = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
        content = [{"type": "input_text", "text": text}, *shown] if images else text
        if message.role == "tool":
            id = self.call_id(message.call_id, message.name)
            return items([{"type": "function_call_output", "call_id": id, "output": content}])
        return items([{"type": "message", "role": "user", "content": content}])

    def _assistant(self, message: Message, text: str) -> list[Json]:
        output = []
        for item, call in self.replay(message, "function_call"):
            if call:
                id, name = self.call_id(call.id, call.name), wire_name(call.name)
                item = item | {"call_id": id, "name": name, "arguments": arguments_text(call)}
            output.append(item)
        said = [item for item in output if item["type"] == "message"]
        if "".join(map(_said, said)) != text:
            # The history is foreign, or markup or a key has been taken out of the text.
            rewritten: Json = {"type": "message", "role": "assistant", "content": text}
            if said:
                rewritten = said[0] | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            at = output.index(said[0]) if said else 0
            output = [item for item in output if item["type"] != "message"]
            output[at:at] = [rewritten] if text or said else []
        # Reasoning is refused without the item that came after it.
        while output[-1]["type"] == "reasoning":
            output.pop()
        if self.target.is_a("deepseek") and output[0]["type"] != "reasoning":
            thought = [{"type": "reasoning_text", "text": message.reasoning or " "}]
            output.insert(0, {"type": "reasoning", "summary": [], "content": thought})
        return output

    def join(self, pieces: list[bytes]) -> list[bytes]:
        return pieces


class ResponsesReader(Reader):
    def __init__(self, deltas: Deltas) -> None:
        super().__init__(deltas)
        self._items: list[Json] = []
        self._streamed: set[str] = set()
        """The types of item that have come in deltas."""

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed.add("message")
                self.text.feed(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed.add("reasoning")
                self.reasoning.feed(event["delta"])
            case "response.reasoning_summary_part.added" if "reasoning" in self._streamed:
                self.reasoning.feed("\n\n")
            case "response.output_item.done":
                self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.whole(event["response"])
            case kind if kind == "error" or event.get("error"):
                raise reported(event)

    def _item(self, item: Json) -> None:
        self._items.append(item)
        sieve = {"message": self.text, "reasoning": self.reasoning}.get(item["type"])
        if sieve and item["type"] not in self._streamed:
            sieve.feed(_said(item))
        if any(part.get("type") == "refusal" for part in item.get("content") or ()):
            self.stop = "refusal"

    def whole(self, response: Json) -> None:
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise reported(response.get("error") or {"code": "server_error"})
        if "output" not in response and not self._items:
            raise ValueError("not a response")
        # An item may have had no event of its own, as when the cap cut it short.
        seen = Counter(item["type"] for item in self._items)
        for item in response.get("output") or ():
            seen[item["type"]] -= 1
            if seen[item["type"]] < 0:
                self._item(item)
        if response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            self.stop = "refusal" if filtered else "length"
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = (usage.get("input_tokens"), usage.get("output_tokens"))
        cache = (details.get("cached_tokens"), details.get("cache_write_tokens"))
        self.usage = Usage(*counted(*counts, *cache))
        self.complete = self.ended = True

    def calls(self) -> list[RawCall]:
        made = [item for item in self._items if item["type"] == "function_call"]
        return [RawCall(item["name"], item.get("arguments"), item.get("call_id", "")) for item in made]

    def kept(self) -> list[Json] | None:
        # The service has stored nothing, so reasoning that is only an id can't go back, nor ids tied to it.
        thoughts = [item for item in self._items if item["type"] == "reasoning"]
        if not all(item.get("encrypted_content") or item.get("content") for item in thoughts):
            return None
        return [{k: v for k, v in item.items() if k != "arguments" and v is not None} for item in self._items]
