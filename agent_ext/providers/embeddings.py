"""Texts as vectors: from a provider's `/embeddings`, or from a local model in a process of its own."""

import asyncio
import math
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

import msgspec

from ..config import Settings
from ..errors import ConfigError, ProviderError
from ..interfaces import Embedder
from ..messages import well_formed
from .connections import Connections
from .endpoints import Endpoints
from .failures import Failure, explain

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_CHARACTERS = 2_000
_BATCH = 32


def embedder(settings: Settings) -> Embedder | None:
    """Under `privacy` no text goes to a provider, so only a local model will do."""
    provider, _, model = settings.memory.embeddings.partition("/")
    if provider == "local":
        return _Local(model or LOCAL_MODEL)
    return _Remote(settings) if provider and not settings.privacy else None


class _Batched:
    name: str
    local = False

    async def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        vectors: list[Sequence[float]] = []
        for start in range(0, len(texts), _BATCH):
            batch = [well_formed(text[:MAX_CHARACTERS]) or " " for text in texts[start : start + _BATCH]]
            found = await self._embed(batch)
            if len(found) != len(batch) or len(set(map(len, found))) != 1 or not found[0]:
                raise ProviderError(f"{self.name} gave no vector for each text. Check `memory.embeddings`.")
            for vector in found:
                length = math.hypot(*vector) or 1
                vectors.append([value / length for value in vector])
        return vectors

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        raise NotImplementedError


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Remote(_Batched):
    def __init__(self, settings: Settings) -> None:
        self.name = settings.memory.embeddings
        self._settings, self._connections = settings, Connections(settings)

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        provider, _, model = self.name.partition("/")
        if not model:
            raise ConfigError(f"`memory.embeddings` must be `provider/model` or `local`, not `{self.name}`.")
        endpoint = Endpoints(self._settings)[provider]
        endpoint.validate()
        body = {"model": model, "input": texts}
        try:
            answer = await self._connections.json(endpoint, "/embeddings", body, seconds=120)
            items = msgspec.convert(answer["data"], list[_Item])
        except Failure as failure:
            raise explain(failure, endpoint, endpoint.secrets(self._settings)) from None
        except (ValueError, TypeError, KeyError):
            return []
        return [item.embedding for item in sorted(items, key=lambda item: item.index)]

    async def close(self) -> None:
        await self._connections.close()


class _Local(_Batched):
    """Loading a model holds the GIL for a good part of a second, which a server can't spare."""

    local = True

    def __init__(self, model: str) -> None:
        self.name = f"local/{model}"
        self._model = model
        self._child: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self._exchange, texts)

    def _exchange(self, texts: list[str]) -> list[list[float]]:
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise ConfigError("Local embeddings need an extra: pip install 'agent-ext[local-models]'.")
        with self._turn:
            command = [sys.executable, "-P", "-m", f"{__package__}.onnx_model", self._model]
            child = self._child = self._child or subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            assert child.stdin and child.stdout
            answer: list[list[float]] | str = "its process ended"
            with suppress(OSError, ValueError):
                child.stdin.write(msgspec.json.encode(texts) + b"\n")
                child.stdin.flush()
                answer = msgspec.json.decode(child.stdout.readline())
            if isinstance(answer, str):
                self._end()
                raise ConfigError(
                    f"The model {self._model} can't be used: {answer}. `memory.embeddings` needs, after "
                    "`local/`, a name on Hugging Face or a folder, with tokenizer.json and onnx/model.onnx."
                )
            return answer

    def _end(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()

    async def close(self) -> None:
        await asyncio.to_thread(self._end)
