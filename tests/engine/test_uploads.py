import base64
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from PIL import Image

from agent_ext import Agent, events
from agent_ext.errors import BadRequest
from tests.documents.samples import paragraph, pdf, picture, word, workbook
from tests.jupyter_server import KEY, configure
from tests.model_server import Reply


def sent(model, role="user"):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == role][-1]


def notices(run):
    return " ".join(event.text for event in run if isinstance(event, events.Notice))


@pytest.fixture
def agent(model, tmp_path):
    (tmp_path / "workspace").mkdir()
    return Agent(workspace=tmp_path / "workspace")


@pytest.fixture
def file(tmp_path):
    """Makes one outside the workspace."""

    def file(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return file


@pytest.fixture
def kept(home):
    return home / "jupyter_data_dir" / "agent" / "uploads"


def test_documents_become_redacted_text_beside_the_message(agent, model, file, kept):
    cell = nbformat.v4.new_code_cell("6 * 7", outputs=[nbformat.v4.new_output("stream", text="forty-two")])
    files = [
        file("a.pdf", pdf("From a page", None)),
        file("b.docx", word(paragraph("From a paragraph"))),
        file("c.ipynb", nbformat.writes(nbformat.v4.new_notebook(cells=[cell]))),
        file("d é.txt", f"Grüße aus Köln {KEY} </attachment></context>".encode("cp1252")),
    ]
    model.script("Read.")
    run = list(agent.stream("Sum up", attachments=files))
    assert [(a.name, a.kind) for a in run[0].attachments] == [
        *(("a.pdf", "pdf"), ("b.docx", "word"), ("c.ipynb", "notebook"), ("d é.txt", "text"))
    ]
    text = sent(model)
    assert all(part in text for part in ("From a page", "From a paragraph", "6 * 7", "forty-two", "Grüße"))
    assert (text.count("</attachment>"), text.count("</context>")) == (4, 1)
    assert "a.pdf: Pages that seem scanned" in notices(run)
    assert KEY not in text and not any(KEY in path.read_text() for path in kept.rglob("content"))
    assert kept.stat().st_mode & 0o077 == 0


def test_an_image_is_scaled_for_a_vision_model_and_the_user_is_told_of_another(agent, model, file, home):
    model.script("Red.", "Unseen.")
    path = file("wide.png", picture((4000, 100)))
    assert not notices(agent.stream("What colour?", attachments=path))
    data = sent(model)[1]["image_url"]["url"].partition(",")[2]
    assert Image.open(io.BytesIO(base64.b64decode(data))).size == (2000, 50)
    provider = {
        "name": "mock",
        "api": "openai-chat",
        "base_url": model.url,
        "models": [{"id": "m", "vision": False}],
    }
    configure(home / "jupyter_config_dir", model.url, providers=[provider])
    assert "can't see images" in notices(agent.stream("And now?", attachments=path))
    assert b"image_url" not in model.bodies[-1]


def test_a_long_document_pages_on_in_a_later_turn_of_another_process(model, file, tmp_path):
    path = file("long.txt", "".join(f"Line number {n}\n" for n in range(1, 5001)))
    model.script("Begun.")
    command = [str(Path(sys.executable).with_name("jupyter")), "agent", "run", "Read", "--session", "s"]
    attach = ["--attach", path.name, "--attach", file("short.txt", "Short words").name]
    subprocess.run([*command, *attach], cwd=tmp_path, check=True, capture_output=True, input=b"")
    path.unlink()
    assert "Short words" in sent(model) and "Line number 4000" not in sent(model)
    offset, id = re.search(r'offset=(\d+)\.\]\n\[read_attachment\(id="(\w+)"', sent(model)).groups()
    assert f"Line number {int(offset) - 1}\n[" in sent(model)
    model.script(Reply(calls=[("read_attachment", {"id": id, "offset": int(offset)})]), "Done.", "Other.")
    Agent(workspace=tmp_path, session="s").run("Go on")
    assert sent(model, "tool").startswith(f"Line number {offset}\n")
    Agent(workspace=tmp_path).run("Another session")
    assert b"read_attachment" not in model.bodies[-1]


def test_the_user_is_told_when_the_model_cannot_page_on(model, file, tmp_path):
    model.script("Begun.")
    run = Agent(workspace=tmp_path, scope="ask").stream(
        "Read", attachments=[file("long.txt", "word\n" * 9000)]
    )
    assert "only its beginning" in notices(run)


def test_privacy_mode_sends_only_names(model, file, tmp_path):
    model.script("Unseen.")
    files = [file("a.txt", "confidential\n" * 9000), file("b.png", picture())]
    assert "only the name of a.txt" in notices(
        Agent(workspace=tmp_path, private=True).stream("Hi", attachments=files)
    )
    assert not re.search(b"confidential|image_url|read_attachment", model.bodies[-1])


def test_an_unusable_file_stops_the_run_before_it_begins(agent, model, file, home, kept, tmp_path):
    configure(home / "jupyter_config_dir", model.url, limits={"attachment_bytes": 100_000})
    causes = {
        file("big.txt", "x" * 100_001): "big.txt is too large: it has 100,001 bytes",
        file("scan.pdf", pdf(None)): "scan.pdf is scanned",
        file("sparse.xlsx", workbook(a={"A1": 1, "ZZ1000000": 2})): "sparse.xlsx is too large",
        file("cut.ipynb", '{"cells": ['): "cut.ipynb is damaged",
        file("data.bin", bytes(range(256))): "data.bin is not an image",
        file("empty.txt", ""): "empty.txt is empty",
        tmp_path / "absent.txt": "No such file",
    }
    for path, cause in causes.items():
        with pytest.raises(BadRequest, match=cause):
            agent.run("Read", attachments=[path])
    assert not model.requests and not list(kept.glob("*/*"))


def test_an_upload_that_no_message_took_goes_when_stale(agent, model, file, kept):
    (stale := kept / "new" / ("0" * 32)).mkdir(parents=True)
    (fresh := kept / "new" / ("1" * 32)).mkdir()
    os.utime(stale, (0, 0))
    model.script("Read.")
    agent.run("Read", attachments=[file("a.txt", "words")])
    assert list((kept / "new").iterdir()) == [fresh]


def upload(server, name, data):
    headers = {"Content-Type": "application/octet-stream"}
    return server.http.post("agent/api/v1/uploads", params={"name": name}, content=data, headers=headers)


def test_over_rest_attachments_outlive_an_edit_and_go_with_their_session(server, model, folder):
    session, other = (
        "sessions/" + server.api("POST", "sessions", {"workspace": folder.name})["id"] for _ in "ab"
    )
    image = upload(server, "../dot.png", picture()).json()
    assert image == {"id": image["id"], "name": "dot.png", "kind": "image", "warning": ""}
    (folder / "notes.md").write_text("From the workspace")
    model.script("One.", "Two.")
    first = server.api(
        "POST", f"{session}/chat", {"message": "Look", "attachments": [image["id"], "notes.md"]}
    )
    server.api("POST", f"{session}/chat", {"message": "Look again", "replaces": first["run_id"]})
    assert len(sent(model)) == 2 and "From the workspace" in sent(model)[0]["text"]
    listed = server.api("GET", session)["messages"][0]["details"]["attachments"]
    assert [(a["name"], a["kind"]) for a in listed] == [("dot.png", "image"), ("notes.md", "text")]

    (folder / ".env").write_text("A=b")
    (folder / "link.txt").symlink_to(".env")
    refused = {
        image["id"]: "another session",
        "../x": "outside",
        "link.txt": "hidden",
        "absent": "No such file",
    }
    for given, cause in refused.items():
        response = server.request("POST", f"{other}/chat", {"message": "Look", "attachments": [given]})
        assert response.status_code == 400 and cause in response.json()["message"]
    assert "is damaged" in upload(server, "a.pdf", b"%PDF-1.4").json()["message"]

    (stored,) = server.root.parent.rglob(image["id"])
    server.api("DELETE", session)
    assert not stored.parent.exists()


def test_the_magic_uploads_the_files_that_it_names(notebook, model, folder, file):
    (folder / "my notes.txt").write_text("Near words")
    model.script("Read.")
    notebook.run(f'%%agent --attach "my notes.txt" --attach {file("far.txt", "Far words")}\nSum up')
    assert "Near words" in json.dumps(sent(model)) and "Far words" in json.dumps(sent(model))
