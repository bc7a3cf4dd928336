"""Attachments, and downloads of what the agent wrote."""

import io
import re
from threading import Event

from PIL import Image
from playwright.sync_api import expect

from tests.model_server import Reply

HAND_OVER = """(target, [kind, name, texts]) => {
    const data = new DataTransfer();
    data.items.add(new File([`inside ${name}`], name));
    for (const type of texts) data.setData(type, 'text');
    const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
    target.dispatchEvent(new (kind === 'drop' ? DragEvent : ClipboardEvent)(kind, options));
}"""


def attached(turn):
    return turn.get_by_role("list", name="Attachments").get_by_role("listitem")


def test_picked_dropped_and_pasted_files_reach_the_model_and_stay_on_the_message(page_chat, model):
    chat, picture = page_chat, io.BytesIO()
    Image.new("RGB", (30, 20), "teal").save(picture, "PNG")
    model.script("Seen")
    chat.attach(plot_png=picture.getvalue(), spare_txt=b"not wanted")
    chat.root.evaluate(HAND_OVER, ["drop", "<b>a&b #1.txt", []])
    chat.input.evaluate(HAND_OVER, ["paste", "pasted.txt", []])
    chat.input.evaluate(HAND_OVER, ["paste", "picture of text.txt", ["text/plain", "text/html"]])
    chat.uploaded(4)
    chat.button("Remove spare.txt").click()
    chat.ask("/usage")
    chat.ask("Look")
    expect(chat.drafts).to_have_count(0)
    for text in (b"inside <b>a&b #1.txt", b"inside pasted.txt", b"data:image/png"):
        assert text in model.bodies[0]
    assert b"not wanted" not in model.bodies[0]
    for _ in range(2):
        expect(attached(chat.last)).to_have_text(["plot.png", "<b>a&b #1.txt", "pasted.txt"])
        expect(chat.last.get_by_alt_text("An attached image")).to_be_visible()
        chat.page.reload()


def test_a_file_that_is_refused_or_unfinished_says_why_and_holds_the_message_back(page_chat, server, model):
    chat, held = page_chat, []
    server.configure(model.url, limits={"attachment_bytes": 10_000})
    chat.page.route(re.compile(r"uploads\?name=(big|slow)"), lambda route: held.append(route))
    chat.attach(big_csv=b"x" * 20_000, broken_pdf=b"%PDF-1.4 junk")
    expect(chat.drafts).to_contain_text(["limits.attachment_bytes allows 0.01 MB", "damaged"])
    assert not held
    chat.send("Read")
    expect(chat.root).to_contain_text("big.csv can't be attached")
    chat.button("Remove big.csv").click()
    chat.button("Remove broken.pdf").click()

    chat.root.evaluate(HAND_OVER, ["drop", "slow.txt", []])
    expect(chat.root.get_by_role("progressbar", name="Uploading slow.txt")).to_be_visible()
    chat.input.press("Enter")
    expect(chat.root).to_contain_text("slow.txt is still being uploaded")
    expect(chat.input).to_have_value("Read")
    assert not model.requests


def test_a_file_dragged_from_the_file_browser_joins_a_run_in_progress(lab, chat, model, folder):
    (folder / "notes #1.txt").write_text("a needle")
    go_on = Event()
    model.script(Reply(["Looking.", go_on], calls=[("list_directory", {"path": "."})]), "Found")
    chat.send("Search")
    expect(chat.last).to_contain_text("Looking")
    lab.command("filebrowser:go-to-path", path=folder.name)
    lab.page.locator(".jp-DirListing-item", has_text="notes #1.txt").drag_to(chat.log, steps=5)
    chat.uploaded(1)
    with chat.page.expect_response(re.compile("/runs$|/runs\\?")):
        chat.send("In this")
    go_on.set()
    expect(attached(chat.finished())).to_have_text("notes #1.txt")
    assert b"a needle" in model.bodies[1]
    lab.command("filebrowser:go-to-path", path="/")


def test_what_the_agent_wrote_is_downloaded_from_under_its_answer(page_chat, model):
    chat, name = page_chat, "out/100% #1.html"
    model.script(Reply(calls=[("write_file", {"path": name, "content": "<p>é"})]), "Written", "Welcome")
    expect(chat.workplace).to_have_text("Outputs folder")
    chat.ask("Write")
    chat.ask("Thanks")
    for _ in range(2):
        expect(chat.turns.first.get_by_role("button", name="Download")).to_have_text(name)
        assert chat.download(name) == ("100% #1.html", "<p>é".encode())
        chat.page.reload()
