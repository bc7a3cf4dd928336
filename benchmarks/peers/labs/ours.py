from playwright.sync_api import expect

from tests.browser.driver import Chat
from tests.model_replies import Reply

from ..environments import US
from .lab import Lab


class Ours(Lab):
    name = US
    magics = "agent_ext", "", "%%agent"

    def configure(self):
        # So that `%load_ext` has its work to do.
        self.server.configure(self.model.url, load_magics=False)

    def opening(self):
        chat = Chat(self.page.locator("#agent-panel"))
        self.input, self.stop = chat.input, chat.button("Stop")
        self.allow = chat.approval.get_by_role("button", name="Allow", exact=True)
        return [self.side_tab("Agent").click]

    def cell_script(self, source):
        return [
            lambda _: Reply(calls=[("edit_cells", {"edits": [{"op": "add", "source": source}], "run": True})])
        ]

    def command_call(self, command):
        return "execute_command", {"command": command}

    def steps_with_key(self):
        self.server.configure(None)
        return self.steps_by_magic()

    def steps_without_key(self):
        self.server.configure(None)
        key = self.server.environ.pop("OPENAI_API_KEY")
        self.start().visit()
        card = self.page.get_by_role("form", name="Use a provider")

        def enter_key():
            card.get_by_label("API key").fill(key)
            expect(card.get_by_label("Provider")).to_have_value("openai")
            card.get_by_label("API key").press("Enter")
            card.wait_for(state="detached")

        steps = [*self.opening(), enter_key, lambda: self.ask("Hello")]
        for step in steps:
            step()
        return len(steps)
