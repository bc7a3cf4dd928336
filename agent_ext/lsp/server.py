"""One language server's process. Every method blocks: Jupyter on Windows has no asyncio subprocesses."""

import atexit
import json
import os
import queue
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from lsprotocol import types
from pygls import io_, uris
from pygls.exceptions import JsonRpcException
from pygls.lsp.client import LanguageClient
from pygls.protocol import LanguageServerProtocol

from ..errors import ToolError
from ..process import TAG, kill_tree
from .options import ServerOptions

SETTLE_SECONDS = 0.5
"""A server that doesn't say which version it has checked may have more to say."""
_CAPABILITIES = types.ClientCapabilities(
    workspace=types.WorkspaceClientCapabilities(configuration=True),
    text_document=types.TextDocumentClientCapabilities(
        publish_diagnostics=types.PublishDiagnosticsClientCapabilities(version_support=True),
        diagnostic=types.DiagnosticClientCapabilities(),
    ),
)
_CHATTER = (types.WINDOW_LOG_MESSAGE, types.WINDOW_SHOW_MESSAGE, types.CLIENT_REGISTER_CAPABILITY)


class _Protocol(LanguageServerProtocol):
    def get_result_type(self, method: str) -> Any:
        """lsprotocol fails on the notebook capabilities of real servers, so those stay untyped."""
        return None if method == types.INITIALIZE else super().get_result_type(method)


class Problem(NamedTuple):
    line: int
    severity: str
    message: str


class Server:
    def __init__(self, options: ServerOptions, root: Path, seconds: float) -> None:
        self._options, self._root, self._seconds = options, root, seconds
        self._settings = _as_json(options.settings)
        self._process: subprocess.Popen[bytes] | None = None
        self._ended: Future[str] = Future()
        self._published: queue.SimpleQueue[types.PublishDiagnosticsParams | None] = queue.SimpleQueue()
        self._busy, self._life, self._tag = threading.Lock(), threading.Lock(), uuid.uuid4().hex
        self._open, self._version, self._pulls = "", 0, False

    @property
    def alive(self) -> bool:
        return not self._ended.done()

    def start(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        """Does nothing the second time."""
        with self._turn():
            if self._process:
                return
            self._connect(command, environ)
            hello = types.InitializeParams(
                _CAPABILITIES,
                process_id=os.getpid(),
                root_uri=self._root.as_uri(),
                workspace_folders=[types.WorkspaceFolder(self._root.as_uri(), self._root.name)],
                initialization_options=_as_json(self._options.initialization),
            )
            can = self._ask(types.INITIALIZE, hello).capabilities
            self._pulls = getattr(can, "diagnosticProvider", None) is not None
            self._client.initialized(types.InitializedParams())
            self._client.workspace_did_change_configuration(
                types.DidChangeConfigurationParams(self._settings)
            )

    def _connect(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        client = self._client = LanguageClient("agent-ext", "1", _Protocol)
        client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self._published.put(params))
        client.feature(types.WORKSPACE_CONFIGURATION)(lambda p: [self._section(i.section) for i in p.items])
        for chatter in _CHATTER:
            client.feature(chatter)(lambda params: None)
        # Not in the workspace, from which interpreters and launchers would take modules and settings.
        folder = tempfile.TemporaryDirectory(prefix="agent-lsp-", ignore_cleanup_errors=True)
        log = Path(folder.name, "errors")
        with self._life, log.open("wb") as errors:
            if not self.alive:
                raise self._failure()
            self._process = subprocess.Popen(
                command,
                cwd=folder.name,
                env={**environ, TAG: self._tag},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        atexit.register(self.stop)
        process: Any = self._process
        client.protocol.set_writer(io_.StdoutWriter(process.stdin))

        def garbled(*_: object) -> None:
            self.stop("sent something that can't be read, and was stopped")

        def listen(output: IO[bytes]) -> None:
            with folder, suppress(OSError), process:
                io_.run(threading.Event(), output, client.protocol, error_handler=garbled)
                said = log.read_text(errors="replace").strip().rpartition("\n")[2]
                self.stop(f"ended: {said}" if said else "ended")

        threading.Thread(target=listen, args=(process.stdout,), name="agent-ext lsp", daemon=True).start()

    def _section(self, name: str | None) -> Any:
        value = self._settings
        for key in name.split(".") if name else ():
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def stop(self, why: str = "was stopped") -> None:
        """It holds nothing of the user's, so it isn't asked."""
        with self._life:
            if self.alive:
                if self._process:
                    kill_tree(self._process.pid, self._tag)
                self._ended.set_result(why)
                self._published.put(None)
                atexit.unregister(self.stop)

    def _failure(self) -> ToolError:
        return ToolError(f"The {self._options.language} language server {self._ended.result()}.")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Ending a silent server also frees a write that it never read."""
        why = f"gave no answer in {self._seconds:g} s (plugins.settings.lsp.seconds), and was stopped"
        with self._busy:
            if not self.alive:
                raise self._failure()
            deadline = threading.Timer(self._seconds, self.stop, [why])
            deadline.daemon = True
            deadline.start()
            try:
                yield
            except BrokenPipeError:
                # The reader is about to learn why it ended.
                raise self._failure() from None
            except OSError as error:
                self.stop(f"can't be used: {error}")
                raise self._failure() from None
            finally:
                deadline.cancel()

    def _ask(self, method: str, params: object) -> Any:
        answer = self._client.protocol.send_request(method, params)
        wait([answer, self._ended], return_when=FIRST_COMPLETED)
        if not answer.done():
            raise self._failure()
        try:
            return answer.result()
        except JsonRpcException as error:
            if method == types.INITIALIZE:
                self.stop()
            raise ToolError(f"The language server refused {method}: {error.message}") from None

    def _show(self, path: Path, text: str) -> types.TextDocumentIdentifier:
        """One document is open at a time, so that the server reads all others from the disk, as they are."""
        uri, client, text = path.as_uri(), self._client, text.encode(errors="replace").decode()
        self._version += 1
        while not self._published.empty():
            self._published.get()
        if uri == self._open:
            whole = types.TextDocumentContentChangeWholeDocument(text)
            document = types.VersionedTextDocumentIdentifier(self._version, uri)
            client.text_document_did_change(types.DidChangeTextDocumentParams(document, [whole]))
        else:
            if self._open:
                closed = types.TextDocumentIdentifier(self._open)
                client.text_document_did_close(types.DidCloseTextDocumentParams(closed))
            item = types.TextDocumentItem(uri, self._options.language, self._version, text)
            client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self._open = uri
        return types.TextDocumentIdentifier(uri)

    def problems(self, path: Path, text: str) -> list[Problem]:
        with self._turn():
            document = self._show(path, text)
            if self._pulls:
                found = self._ask(
                    types.TEXT_DOCUMENT_DIAGNOSTIC, types.DocumentDiagnosticParams(document)
                ).items
            else:
                found = self._pushed(path)
        return sorted(
            Problem(d.range.start.line, types.DiagnosticSeverity(d.severity or 1).name.lower(), d.message)
            for d in found
        )

    def _pushed(self, path: Path) -> Sequence[types.Diagnostic]:
        latest = None
        while self.alive:
            try:
                news = self._published.get(timeout=None if latest is None else SETTLE_SECONDS)
            except queue.Empty:
                return latest or []
            if news and _path(news.uri) == path:
                if news.version == self._version:
                    return news.diagnostics
                latest = news.diagnostics if news.version is None else latest
        raise self._failure()

    def places(self, path: Path, text: str, at: tuple[int, int], references: bool) -> list[tuple[Path, int]]:
        """Files, with lines counted from 0."""
        with self._turn():
            where: Any = {"text_document": self._show(path, text), "position": types.Position(*at)}
            if references:
                everywhere = types.ReferenceParams(types.ReferenceContext(True), **where)
                found = self._ask(types.TEXT_DOCUMENT_REFERENCES, everywhere)
            else:
                found = self._ask(types.TEXT_DOCUMENT_DEFINITION, types.DefinitionParams(**where))
        found = [found] if isinstance(found, types.Location) else found or []
        return sorted({(_path(place.uri), place.range.start.line) for place in found})


def _as_json(value: object) -> Any:
    return json.loads(json.dumps(value or {}, default=str))


def _path(uri: str) -> Path:
    return Path(uris.to_fs_path(uri) or os.devnull)
