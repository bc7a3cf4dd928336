"""On an Xvfb display, with a window manager and a window, all started here."""

import base64
import io
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import Agent, AgentError
from agent_ext.computer.desktop import View
from tests.faces import from_each_face
from tests.jupyter_server import configure, until

pytestmark = pytest.mark.needs("Xvfb", "openbox", "xclip")


@pytest.fixture(autouse=True)
def no_desktop_of_the_developers(monkeypatch, tmp_path):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_SESSION_TYPE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    """The display, and the window's log."""
    folder = tmp_path_factory.mktemp("desktop")
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, **options))
            stack.callback(process.terminate)
            return process

        screen = start(
            "Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1920x1080x24", stdout=subprocess.PIPE
        )
        display = f":{int(screen.stdout.readline())}"
        environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "DISPLAY": display, "LANG": "C.UTF-8"}
        start("openbox", "--sm-disable", "--startup", f"touch {folder}/managed", env=environ)
        until((folder / "managed").exists)
        start(sys.executable, Path(__file__).with_name("window.py"), folder / "log", env=environ)
        until((folder / "log").exists)
        yield display, folder / "log"


@pytest.fixture
def settings(home, model, desktop):
    plugins = {"settings": {"computer": {"display": desktop[0]}}}
    return lambda **more: configure(home / "jupyter_config_dir", model.url, plugins=plugins, **more)


@pytest.fixture
def agent(settings, tmp_path):
    settings()
    with Agent(workspace=tmp_path, scope="computer_use", approve=True) as agent:
        yield agent


def do(agent, name, /, **arguments):
    result = agent.call(name, **arguments)
    assert not result.is_error, result.text
    return result


def red_box(result):
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(result.images[0].data)))
    red, green, _ = picture.split()
    mask = PIL.Image.composite(red, green.point(lambda _: 0), green.point(lambda g: 255 * (g < 30)))
    return picture.size, mask.point(lambda r: 255 * (r > 230)).getbbox()


def test_a_window_is_seen_and_receives_clicks_text_keys_and_scrolling(agent, desktop):
    def received(line):
        return until(lambda: [s for s in desktop[1].read_text().splitlines() if s.startswith(line)], 20)[-1]

    assert "cu_see first" in agent.call("cu_click", x=1, y=1).text
    size, (left, top, right, bottom) = red_box(do(agent, "cu_see"))
    assert size == (1280, 720)
    middle = {"x": (left + right) // 2, "y": (top + bottom) // 2}
    do(agent, "cu_click", **middle)
    assert [int(n) for n in received("click").split()[1:]] == pytest.approx([100, 100], abs=3)
    do(agent, "cu_type", text="Héllo, $x ü!\n")
    assert received("entered") == "entered Héllo, $x ü!"
    do(agent, "cu_clipboard", text="copied é")
    assert do(agent, "cu_clipboard").text == "copied é"
    do(agent, "cu_hotkey", keys=["Control", "s"])
    assert received("saved") == "saved copied é"
    do(agent, "cu_scroll", down=1, **middle)
    assert received("scrolled") == "scrolled down"
    assert "outside the last picture" in agent.call("cu_click", x=1280, y=0).text
    size, box = red_box(do(agent, "cu_image", x=left + 2, y=top + 2, width=101, height=101))
    assert size[0] == pytest.approx(151, abs=1) and box == (0, 0, *size)


def test_windows_are_listed_seen_and_moved(agent):
    assert "'Target window'" in do(agent, "cu_list").text
    assert "Target window" in agent.call("cu_window", window="absent").text
    do(agent, "cu_window", window="target", action="move", to=[300, 200])
    size, box = red_box(do(agent, "cu_see", window="target"))
    assert size[0] < 450 and box[2] - box[0] == pytest.approx(200, abs=3)
    assert do(agent, "cu_doctor").text.count(": ok") == 4


def test_applications_start_and_their_actions_and_targets_follow_the_rules(agent, tmp_path, settings):
    settings(rules=[{"decision": "deny", "path": "barred"}])
    (tmp_path / "applications").mkdir()
    entry = f"[Desktop Entry]\nName=Maker\nExec=touch %F\n[Desktop Action new]\nExec=cp %f {tmp_path}/copy\n"
    (tmp_path / "applications" / "maker.desktop").write_text(entry)
    assert do(agent, "cu_list", what="apps").text == "maker: Maker; action new"
    do(agent, "cu_app", app="Maker", arguments=[str(tmp_path / "a $(b)")])
    until((tmp_path / "a $(b)").exists)
    do(agent, "cu_call", app="maker", action="new", target="a $(b)")
    until((tmp_path / "copy").exists)
    os.utime(tmp_path / "copy", (0, 0))
    do(agent, "cu_open", target="copy", app="maker")
    until(lambda: (tmp_path / "copy").stat().st_mtime)
    assert "it has new" in agent.call("cu_call", app="maker", action="old").text
    for target, said in (("barred", "forbids"), ("..", "outside"), (tmp_path.as_uri(), "http(s) address")):
        assert said in agent.call("cu_open", target=target, app="maker").text


def test_privacy_mode_withholds_what_is_seen(agent, settings):
    settings(privacy=True)
    seen = do(agent, "cu_see")
    assert not seen.images and seen.details["withheld"]["images"]
    assert "Target" not in do(agent, "cu_list").text


def test_only_the_computer_use_scope_has_them_and_a_missing_display_is_named(model, tmp_path):
    model.script("Hi.", "Hi.")
    for scope, count in (("coding", 0), ("computer_use", 13)):
        with Agent(workspace=tmp_path, scope=scope, approve=True) as agent:
            agent.run("hi")
            assert sum(t["function"]["name"].startswith("cu_") for t in model.requests[-1]["tools"]) == count
            try:
                said = agent.call("cu_see").text
            except AgentError as error:
                said = str(error)
            assert ("There is no display" if count else "no tool `cu_see`") in said


@given(st.integers(1, 5000), st.integers(1, 2000), st.floats(0, 1, exclude_max=True))
def test_a_point_of_the_picture_lands_within_what_was_pictured(width, pictured, share):
    x, _ = View((-50, 0, width, 1), pictured, 1).on_screen(min(int(share * pictured), pictured - 1), 0)
    assert -50 <= x < width - 50


async def test_it_works_on_every_face(server, model, notebook, desktop):
    server.configure(model.url, plugins={"settings": {"computer": {"display": desktop[0]}}})
    said = await from_each_face(server, model, notebook, "cu_see", {}, "computer_use")
    assert [face for face, text in said.items() if "1280 by 720" in str(text)] == ["panel", "magic", "mcp"]
