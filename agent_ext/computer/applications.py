"""The command lines that start applications, invoke their named actions and open things."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import ToolError

_MAIN = "Desktop Entry"
_ACTION = "Desktop Action "
_STARTFILE = [sys.executable, "-I", "-c", "import os, sys; os.startfile(*sys.argv[1:])"]


def _entries() -> dict[str, configparser.RawConfigParser]:
    """The freedesktop.org menu, where the user's own entries win."""
    shared = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    own = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    found = {}
    for folder in filter(os.path.isabs, [*reversed(shared), own]):
        for path in sorted(Path(folder, "applications").glob("*.desktop")):
            entry = configparser.RawConfigParser(strict=False, delimiters=("=",))
            with suppress(configparser.Error, UnicodeError):
                entry.read(path, "utf-8")
                if entry.has_option(_MAIN, "Exec"):
                    found[path.stem] = entry
    return found


def _actions(entry: configparser.RawConfigParser) -> list[str]:
    return [s.removeprefix(_ACTION) for s in entry if s.startswith(_ACTION) and "Exec" in entry[s]]


def listing() -> str:
    rows = [
        f"{id}: {entry[_MAIN].get('Name', id)}" + "".join(f"; action {name}" for name in _actions(entry))
        for id, entry in _entries().items()
        if entry[_MAIN].get("NoDisplay") != "true"
    ]
    rows += [p.stem for f in ("/Applications", "/System/Applications") for p in sorted(Path(f).glob("*.app"))]
    return "\n".join(rows) or "No applications are listed. cu_app also takes a program on PATH."


def command(app: str | None, action: str | None, arguments: Sequence[str]) -> list[str]:
    """With no `app`, the one that the desktop has for the argument."""
    if app is None:
        return [*{"darwin": ["open"], "win32": _STARTFILE}.get(sys.platform, ["xdg-open"]), *arguments]
    entries = _entries()
    named = (entry for entry in entries.values() if entry[_MAIN].get("Name", "").lower() == app.lower())
    if entry := entries.get(app) or next(named, None):
        if action and action not in _actions(entry):
            raise ToolError(f"{app} has no action `{action}`; it has {', '.join(_actions(entry)) or 'none'}.")
        return _filled(entry[_ACTION + action if action else _MAIN]["Exec"], arguments)
    system: str = sys.platform
    if system == "darwin" and action:
        if not re.fullmatch(r"[\w .-]+", app + action):
            raise ToolError("An application and its AppleScript command are named in plain words.")
        script = (
            f'on run a\ntell application "{app}" to {action}{" (item 1 of a)" * bool(arguments)}\nend run'
        )
        return ["osascript", "-e", script, *arguments]
    if system == "win32" and action:
        return [*_STARTFILE, app, action, subprocess.list2cmdline(arguments)]
    if not action and (program := shutil.which(app)) and os.path.isabs(program):
        return [program, *arguments]
    if system == "darwin":
        return ["open", "-a", app, *arguments]
    raise ToolError(f'There is no application `{app}`{" with actions" * bool(action)}. See cu_list("apps").')


def _filled(line: str, arguments: Sequence[str]) -> list[str]:
    words = shlex.split(line)
    at = next((i for i, word in enumerate(words) if re.fullmatch("%[fFuU]", word)), len(words))
    plain = [[word.replace("%%", "%")] * (not re.fullmatch("%[a-zA-Z]", word)) for word in words]
    return [word for part in [*plain[:at], arguments, *plain[at:]] for word in part]


def launch(command: Sequence[str], environ: Mapping[str, str]) -> str:
    """It is the user's from here on, and outlives the session."""
    nowhere = subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command,
            cwd=Path.home(),
            env=environ,
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"{command[0]} couldn't be started: {error}.") from None
    reaper = threading.Thread(target=process.wait, name="agent-ext application", daemon=True)
    reaper.start()
    reaper.join(1)
    if process.returncode:
        raise ToolError(f"{command[0]} failed, with status {process.returncode}.")
    return "Started. cu_see shows whether it is ready."
