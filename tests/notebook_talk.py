"""A conversation over REST in which the scripted model calls the notebook tools."""

import nbformat

from tests.model_server import Reply

PYTHON = {"name": "python3", "display_name": "Python 3", "language": "python"}


def write(file, *cells, kernelspec=PYTHON, minor=5):
    """A string is a code cell. The cells' ids are a, b, c and so on."""
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    for index, cell in enumerate(cells):
        cell.id = chr(ord("a") + index) if index < 26 else cell.id
        if minor < 5:
            del cell["id"]
    file.parent.mkdir(parents=True, exist_ok=True)
    notebook = {
        "cells": cells,
        "metadata": {"kernelspec": kernelspec},
        "nbformat": 4,
        "nbformat_minor": minor,
    }
    nbformat.write(nbformat.from_dict(notebook), file)
    return file


def saved(file):
    notebook = nbformat.read(file, nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    return notebook.cells


def sources(file):
    return [cell.source for cell in saved(file)]


def ids(outline):
    return [line.split()[0] for line in outline.splitlines()[2:]]


def add(source, **more):
    return {"op": "add", "source": source, **more}


def replace(id, source, **more):
    return {"op": "replace", "id": id, "source": source, **more}


def delete(id):
    return {"op": "delete", "id": id}


def move(id, after):
    return {"op": "move", "id": id, "after": after}


READ = ("read_notebook", {})


def edit(*edits, **more):
    return "edit_cells", {"edits": list(edits), **more}


def run(*cells, **more):
    return "run_cells", {"cells": list(cells), **more}


class Talk:
    """The user writes from `file`."""

    def __init__(self, server, model, file):
        self.server, self.model, self.file = server, model, file
        self.path = file.relative_to(server.root).as_posix()
        self.id = server.api("POST", "sessions", {"notebook": self.path})["id"]

    def say(self, message):
        body = {"message": message, "notebook": self.path}
        return self.server.api("POST", f"sessions/{self.id}/chat", body)["text"]

    def start(self, *calls, approve=True):
        """Begin a turn with one call a round, and return its events."""
        self.model.replies.clear()
        self.model.script(*(Reply(calls=[call]) for call in calls), "Done.")
        body = {"message": "go", "notebook": self.path, "approve": approve}
        self.run = self.server.api("POST", f"sessions/{self.id}/runs", body)["run_id"]
        self.events = self.server.events("GET", f"runs/{self.run}/events")
        return self.events

    def next(self, kind):
        return next(event for event in self.events if event["type"] == kind)

    def answer(self, request, decision="once"):
        self.server.api("POST", f"requests/{request['id']}", {"decision": decision})

    def finish(self):
        """The result of the last call."""
        return [event for event in self.events if event["type"] == "tool_execution_end"][-1]

    def result(self, *calls):
        self.start(*calls)
        return self.finish()

    def do(self, *calls):
        result = self.result(*calls)
        assert not result["is_error"], result["text"]
        return result["text"]

    def fails(self, *calls):
        result = self.result(*calls)
        assert result["is_error"], result["text"]
        return result["text"]

    @property
    def context(self):
        """The latest message, as the model got it."""
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "user"][-1]

    def reviews(self):
        return self.server.request("GET", "reviews", params={"notebook": self.path}).json()["reviews"]


def held(name="release"):
    """Code that waits until the test makes this file beside the notebook."""
    return (
        f"import os, time\nprint('begun', flush=True)\nwhile not os.path.exists({name!r}): time.sleep(0.01)\n"
    )
