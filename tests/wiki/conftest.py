import json
import re

import pytest

from agent_ext.client.local import LocalClient
from tests.jupyter_server import KEY, configure
from tests.model_server import Reply


class Desk:
    """An engine whose model, `mock/m`, refuses what is over its window. `mock/small` takes the notes."""

    def __init__(self, model, home, workspace):
        self.model, self.home, self.workspace = model, home, workspace
        self.window, self.density = 16_000, 3.5
        self.answers, self.notes, self.overflows = [], [], 0
        self.client = LocalClient()
        self.configure()
        model.default = self.reply

    def configure(self, **settings):
        models = [{"id": id, "context_window": self.window} for id in ("m", "small")]
        provider = {"name": "mock", "api": "openai-chat", "base_url": self.model.url, "api_key": KEY}
        configure(
            self.home / "jupyter_config_dir",
            self.model.url,
            providers=[provider | {"models": models}],
            **settings,
        )

    def reply(self, body):
        count = int(len(json.dumps([body["messages"], body.get("tools")])) / self.density)
        if count > self.window:
            self.overflows += 1
            return Reply(status=400, error="maximum context length exceeded")
        system, last = body["messages"][0]["content"], str(body["messages"][-1]["content"])
        if system.startswith("Give a title"):
            return '"Rainfall trends."'
        if system.startswith("You are an agent"):
            said = self.answers.pop(0) if self.answers else "Noted."
        else:
            said = self.notes.pop(0) if self.notes else self.summary(last)
        said = said(body) if callable(said) else said
        said = Reply(said) if isinstance(said, str) else said
        said.usage = count, 5
        return said

    def summary(self, transcript):
        """Files what the user said in the form `Title = statement`."""
        found = re.findall(r"\[turn (\d+)\] user: (.+?) = (.+)", transcript)
        return "# Summary\nSome work." + "".join(f"\n## fact: {t}\n- {s} (turn {n})" for n, t, s in found)

    def call(self, method, path, body=None):
        return self.client.call(method, path, body)

    def session(self, workspace=None, **more):
        return self.call("POST", "sessions", {"workspace": str(workspace or self.workspace), **more})["id"]

    def say(self, session, message, **more):
        result = self.call("POST", f"sessions/{session}/chat", {"message": message, **more})
        self.events = self.client.engine.run(result["run_id"]).events
        return result

    def told(self, type):
        return " ".join(event.text for event in self.events if event.type == type)

    def wiki(self, method, path, body=None, query=""):
        return self.call(method, f"wiki/{path}?workspace={self.workspace}&{query}", body)

    def pages(self, query=""):
        return {page["title"]: page for page in self.wiki("GET", "pages", query=query)["pages"]}

    def facts(self):
        return {title: [fact["text"] for fact in page["facts"]] for title, page in self.pages().items()}

    def learn(self, *statements):
        """A new session that says these, and has them summarised."""
        session = self.session()
        for message in (*statements, "That is all. " * 60, "/compact"):
            self.say(session, message)
        return session

    def settle(self, session):
        """Wait for the session's background work."""

        async def wait():
            for task in list((await self.client.engine.conversation(session)).chores):
                await task

        self.client.submit(wait()).result()

    @property
    def sent(self):
        return self.model.bodies[-1].decode()

    def close(self):
        self.client.submit(self.client.engine.close()).result()


@pytest.fixture
def desk(model, home, tmp_path):
    desk = Desk(model, home, tmp_path)
    yield desk
    desk.close()
