"""The screen, mouse, keyboard, windows and clipboard.

This runs in a child process: the libraries bind to a display on import, and may exit when it goes.
"""

import base64
import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ..errors import ToolError
from ..messages import Image

# Services shrink larger pictures themselves, after which the model's coordinates would be off.
MAX_PIXELS = 1_150_000
NO_DISPLAY = "There is no display. Start Jupyter on a desktop, or set plugins.settings.computer.display."
_ALIASES = dict.fromkeys(("super", "win", "meta", "command"), "cmd") | {"control": "ctrl", "option": "alt"}
_ALIASES |= {"return": "enter", "escape": "esc", "del": "delete", "plus": "+"}
_ALIASES |= {"pageup": "page_up", "pagedown": "page_down"}
Box = tuple[int, int, int, int]
"""Left, top, width and height, in the screen's units."""


@dataclass(frozen=True)
class View:
    """A part of the screen, and the size of the picture that was made of it."""

    box: Box
    width: int
    height: int

    def on_screen(self, x: int, y: int) -> tuple[int, int]:
        if not (0 <= x < self.width and 0 <= y < self.height):
            raise ToolError(
                f"({x}, {y}) is outside the last picture, which is {self.width} by {self.height}."
            )
        left, top, width, height = self.box
        return left + int((x + 0.5) * width / self.width), top + int((y + 0.5) * height / self.height)


def on_display(display: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        import mss
        import mss.exception

        if sys.platform == "linux":
            if not display:
                raise ToolError(NO_DISPLAY)
            os.environ["DISPLAY"] = display
        try:
            mss.MSS().close()
        except mss.exception.ScreenShotError:
            raise ToolError(f"{display or 'The screen'} can't be opened. {NO_DISPLAY}") from None
        return function(*arguments)
    except ModuleNotFoundError as error:
        raise ToolError(f"{error.name} is missing: `pip install 'agent-ext[computer]'`.") from None


def screens() -> list[Box]:
    """The first spans all the others."""
    import mss

    with mss.MSS() as screen:
        return [(m["left"], m["top"], m["width"], m["height"]) for m in screen.monitors]


def capture(part: Box | str | int, side: int) -> tuple[View, Image]:
    """Of a box, a window or a screen."""
    import mss
    import PIL.Image

    known = screens()
    if isinstance(part, int) and part >= len(known):
        raise ToolError(f"There is no screen {part}; there are {len(known) - 1}.")
    x, y, w, h = (
        known[part] if isinstance(part, int) else _window(part).box if isinstance(part, str) else part
    )
    left, top = max(x, known[0][0]), max(y, known[0][1])
    width = min(x + w, known[0][0] + known[0][2]) - left
    height = min(y + h, known[0][1] + known[0][3]) - top
    if min(width, height) < 1:
        raise ToolError("That is off the screen. cu_window can move or restore a window.")
    with mss.MSS() as screen:
        shot = screen.grab({"left": left, "top": top, "width": width, "height": height})
    picture = PIL.Image.frombytes("RGB", (shot.width, shot.height), shot.rgb)
    scale = min(1, side / max(picture.size), (MAX_PIXELS / (shot.width * shot.height)) ** 0.5)
    size = max(1, int(shot.width * scale)), max(1, int(shot.height * scale))
    picture.resize(size, PIL.Image.Resampling.LANCZOS).save(data := io.BytesIO(), "PNG")
    image = Image("image/png", base64.b64encode(data.getvalue()).decode())
    return View((left, top, width, height), *size), image


def _mouse(at: tuple[int, int]) -> Any:
    from pynput import mouse

    pointer = mouse.Controller()
    pointer.position = at
    return pointer


def click(at: tuple[int, int], button: str, count: int, to: tuple[int, int] | None) -> None:
    from pynput.mouse import Button

    pointer = _mouse(at)
    if to is None:
        pointer.click(Button[button], count)
        return
    pointer.press(Button[button])
    # Applications tell a drag from a click by the movement in between.
    for step in range(1, 11):
        time.sleep(0.01)
        pointer.position = tuple(a + (b - a) * step // 10 for a, b in zip(at, to, strict=True))
    pointer.release(Button[button])


def scroll(at: tuple[int, int], right: int, down: int) -> None:
    _mouse(at).scroll(right, -down)


def write(text: str) -> None:
    from pynput import keyboard

    keys = keyboard.Controller()
    for index, character in enumerate(text := text.replace("\r\n", "\n")):
        try:
            keys.type(character)
        except keys.InvalidCharacterException:
            raise ToolError(
                f"Typed {index} of {len(text)} characters. Paste the rest by cu_clipboard."
            ) from None
        # Keys reach an application by two routes, and would overtake one another.
        time.sleep(0.005)


def hotkey(names: list[str]) -> None:
    from pynput.keyboard import Controller, Key

    names = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    if unknown := [name for name in names if len(name) != 1 and name not in Key.__members__]:
        raise ToolError(f"There is no key `{unknown[0]}`. Use a character, or {', '.join(Key.__members__)}.")
    keys = Controller()
    with ExitStack() as held:
        for key in (name if len(name) == 1 else Key[name] for name in names):
            keys.press(key)
            held.callback(keys.release, key)


def _windows() -> list[Any]:
    import pywinctl

    return [w for w in pywinctl.getAllWindows() if w.title]  # type: ignore[no-untyped-call]


def _line(window: Any) -> str:
    facts = window.getHandle(), window.title, ", active" * bool(window.isActive), *window.box
    return "{}: {!r}{}, at ({}, {}), {} by {}".format(*facts)


def windows() -> str:
    return "\n".join(map(_line, _windows())) or "No windows are open, or no window manager is running."


def _window(name: str) -> Any:
    known = _windows()
    found = [window for window in known if name in (str(window.getHandle()), window.title)]
    found = found or [window for window in known if name and name.lower() in window.title.lower()]
    if len(found) != 1:
        listed = "\n".join(map(_line, found or known))
        raise ToolError(f"{len(found)} windows match {name!r}. Give the id of one:\n{listed}")
    return found[0]


def arrange(name: str, action: str, pair: tuple[int, ...]) -> str:
    window = _window(name)
    if action == "close":
        window.close()
        return "It was asked to close."
    method = {"focus": "activate", "move": "moveTo", "resize": "resizeTo"}.get(action, action)
    getattr(window, method)(*pair, wait=True)
    return _line(window)


def clipboard(text: str | None) -> str:
    import pyperclip

    try:
        if text is None:
            return pyperclip.paste() or "The clipboard holds no text."
        pyperclip.copy(text)
    except pyperclip.PyperclipException:
        raise ToolError("The clipboard can't be reached. On Linux, install xclip or wl-clipboard.") from None
    return "Copied."


def findings() -> str:
    """None of it tells what is on the screen."""
    checks: dict[str, Callable[[], object]] = {
        "screenshots": lambda: capture((*screens()[0][:2], 1, 1), 1),
        "mouse and keyboard": lambda: import_module("pynput.mouse").Controller().position,
        "windows": _windows,
        "clipboard": lambda: clipboard(None),
    }
    rows = ["The screen is {2} by {3}.".format(*screens()[0])]
    for name, check in checks.items():
        try:
            check()
            rows.append(f"{name}: ok")
        except Exception as error:
            rows.append(
                f"{name}: {error if isinstance(error, ToolError | ImportError) else type(error).__name__}"
            )
    if os.environ.get("WAYLAND_DISPLAY"):
        rows.append("This is Wayland, where only X11 applications can be seen and driven.")
    if sys.platform == "darwin":
        rows.append(
            "macOS must grant Screen Recording and Accessibility to the program that started Jupyter."
        )
    return "\n".join(rows)
