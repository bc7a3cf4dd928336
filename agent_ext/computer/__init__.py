"""A plugin: the desktop of the machine that the agent runs on, in the `computer_use` scope only."""

import asyncio
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from traitlets import HasTraits, Int, Unicode

from ..child import Overrun, in_child
from ..errors import ToolError
from ..messages import ToolResult
from ..process import environment
from ..tooling import Action, Context, tool
from ..tools.danger import danger
from . import applications, desktop

SCOPES = ("computer_use",)
Size = Annotated[int, Meta(ge=1)]
Notches = Annotated[int, Meta(ge=-100, le=100)]


class Options(HasTraits):
    display = Unicode(help="The X display, such as `:1`; default: DISPLAY.")
    max_side = Int(
        1280, min=100, max=2000, help="Screenshots are scaled to this many pixels on the long side."
    )


def _display(context: Context) -> str:
    return context.options("computer", Options).display or os.environ.get("DISPLAY", "")


async def _do(context: Context, function: Callable[..., Any], *arguments: Any) -> Any:
    call = partial(desktop.on_display, _display(context), function, *arguments)
    try:
        return await in_child(call, 120, 2000, context.stopped, inherits=True) or "Done."
    except Overrun as error:
        raise ToolError(f"Using the desktop {error}. cu_doctor checks the set-up.") from None


async def _picture(context: Context, part: desktop.Box | str | int) -> ToolResult:
    view, image = await _do(context, desktop.capture, part, context.options("computer", Options).max_side)
    context.run.notes[__name__] = view
    return ToolResult(
        f"{view.width} by {view.height} pixels. Coordinates now refer to this picture.", (image,)
    )


def _point(context: Context, x: int, y: int) -> tuple[int, int]:
    view: desktop.View | None = context.run.notes.get(__name__)
    if view is None:
        raise ToolError("Coordinates refer to the last picture, and there is none. Call cu_see first.")
    return view.on_screen(x, y)


@tool(effect="read", scopes=SCOPES)
async def cu_see(context: Context, window: str | None = None, screen: Size = 1) -> ToolResult:
    """Take a screenshot of a screen, or of where a window is (its id, or a part of its title)."""
    return await _picture(context, window or screen)


@tool(effect="read", scopes=SCOPES)
async def cu_image(context: Context, x: int, y: int, width: Size, height: Size) -> ToolResult:
    """Take a closer picture of a rectangle of the last one, to read small text or aim at a small target."""
    (left, top), (right, bottom) = _point(context, x, y), _point(context, x + width - 1, y + height - 1)
    return await _picture(context, (left, top, right - left + 1, bottom - top + 1))


@tool(effect="execute", scopes=SCOPES)
async def cu_click(
    context: Context,
    x: int,
    y: int,
    button: Literal["left", "middle", "right"] = "left",
    count: Annotated[int, Meta(ge=0, le=3)] = 1,
    drag_to: Annotated[list[int], Meta(min_length=2, max_length=2)] | None = None,
) -> Any:
    """Click at a point of the last picture, or drag from it to [x, y]. A count of 0 only moves the mouse."""
    to = _point(context, *drag_to) if drag_to else None
    return await _do(context, desktop.click, _point(context, x, y), button, count, to)


@tool(effect="execute", scopes=SCOPES)
async def cu_type(context: Context, text: Annotated[str, Meta(max_length=5000)]) -> Any:
    """Type text into what has the focus. A newline presses Enter."""
    return await _do(context, desktop.write, text)


@tool(effect="execute", scopes=SCOPES)
async def cu_hotkey(context: Context, keys: Annotated[list[str], Meta(min_length=1, max_length=5)]) -> Any:
    """Press keys together, such as ["ctrl", "s"] or ["enter"]."""
    return await _do(context, desktop.hotkey, keys)


@tool(effect="execute", scopes=SCOPES)
async def cu_scroll(context: Context, x: int, y: int, down: Notches = 0, right: Notches = 0) -> Any:
    """Turn the mouse wheel by so many notches, at a point of the last picture. Negative is up, or left."""
    return await _do(context, desktop.scroll, _point(context, x, y), right, down)


@tool(effect="execute", scopes=SCOPES)
async def cu_window(
    context: Context,
    window: str,
    action: Literal["focus", "minimize", "maximize", "restore", "move", "resize", "close"] = "focus",
    to: list[int] | None = None,
) -> Any:
    """Act on a window, named by its id or a part of its title.

    Args:
        to: For move [x, y], for resize [width, height], in the screen's own units, as cu_list gives them.
    """
    if len(to or ()) != 2 * (action in ("move", "resize")):
        raise ToolError("move and resize need `to`, two numbers. The other actions take none.")
    return await _do(context, desktop.arrange, window, action, tuple(to or ()))


@tool(effect="read", scopes=SCOPES)
async def cu_list(context: Context, what: Literal["windows", "apps", "screens"] = "windows") -> Any:
    """List the open windows, the installed applications with their named actions, or the screens."""
    if what == "apps":
        return await asyncio.to_thread(applications.listing)
    if what == "windows":
        return await _do(context, desktop.windows)
    boxes = (await _do(context, desktop.screens))[1:]
    return "\n".join("{}: at ({}, {}), {} by {}".format(n, *box) for n, box in enumerate(boxes, 1))


def _launching(
    context: Context,
    app: str | None = None,
    action: str | None = None,
    target: str | None = None,
    arguments: Sequence[str] | None = None,
) -> Action:
    """With the command, path and host spelt out, so that the user's rules hold here too."""
    if not (app or target) or (action and not app):
        raise ToolError("Name an `app`, with an `action` if you like, or a `target` to open.")
    url = urlsplit(target or "")
    host = url.netloc.rpartition("@")[2].lower() if url.scheme in ("http", "https") else ""
    if target and not host and len(url.scheme) > 1:
        raise ToolError("A target is an http(s) address, or a path in the workspace.")
    reads = (context.workspace.resolve(target),) if target and not host else ()
    if reads and not reads[0].exists():
        raise ToolError(f"{target} doesn't exist. Find it with search.")
    words = [*(arguments or ()), *map(str, reads), *[url.geturl()] * bool(host)]
    line = shlex.join(applications.command(app or None, action, words))
    if host:
        return Action(frozenset({"execute", "network"}), command=line, hosts=(host,), preview=line)
    return Action(frozenset({"execute"}), reads=reads, command=line, preview=line, danger=danger(line))


async def _launch(context: Context, **what: Any) -> str:
    await _do(context, desktop.screens)
    line = (await asyncio.to_thread(_launching, context, **what)).command
    environ = environment(context.run.secrets) | (
        {"DISPLAY": _display(context)} if sys.platform == "linux" else {}
    )
    return await asyncio.to_thread(applications.launch, shlex.split(line), environ)


@tool(effect="execute", scopes=SCOPES, describe=_launching)
async def cu_app(context: Context, app: str, arguments: list[str] | None = None) -> str:
    """Start an application that cu_list names, or a program on PATH. cu_window focuses or closes it."""
    return await _launch(context, app=app, arguments=arguments)


@tool(effect="execute", scopes=SCOPES, describe=_launching)
async def cu_open(context: Context, target: str, app: str | None = None) -> str:
    """Open a web address, or a file or folder of the workspace, in its usual application or in `app`."""
    return await _launch(context, app=app, target=target)


@tool(effect="execute", scopes=SCOPES, describe=_launching)
async def cu_call(
    context: Context, app: str | None = None, action: str | None = None, target: str | None = None
) -> str:
    """Invoke a named action of an application, such as new-window, or open a target. cu_list has them."""
    return await _launch(context, app=app, action=action, target=target)


@tool(effect="execute", scopes=SCOPES)
async def cu_clipboard(context: Context, text: str | None = None) -> Any:
    """Read the clipboard's text, or replace it with `text`."""
    return await _do(context, desktop.clipboard, text)


@tool(effect="read", scopes=SCOPES, discreet=True)
async def cu_doctor(context: Context) -> Any:
    """Check the display, and whether screenshots, input, windows and the clipboard work."""
    return await _do(context, desktop.findings)
