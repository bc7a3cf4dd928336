from tests.model_replies import Reply

from .lab import Lab, write_json

# None is on at first. These match our default tools.
TOOLSETS = ["Notebook edit", "Notebook execute", "File read", "File edit", "Command execute"]


class NotebookIntelligence(Lab):
    name = "notebook-intelligence"
    steps = (
        "open its tab",
        "open the settings",
        "pick a provider",
        "enter a key",
        "enter a model",
        "ask",
    )

    def configure(self):
        values = {
            "api_key": "none",
            "model_id": "mock",
            "base_url": self.model.url,
            "context_window": "128000",
        }
        chat = {"provider": "openai-compatible", "model": "openai-compatible-chat-model"}
        chat["properties"] = [{"id": id, "value": value} for id, value in values.items()]
        config = {"chat_model": chat, "inline_completion_model": {"provider": "none", "model": "none"}}
        write_json(self.server.home / ".jupyter/nbi/config.json", config)
        self.server.environ["NBI_TOUR_DISABLED"] = "true"

    def opening(self):
        self.input = self.page.get_by_role("textbox", name="Ask Notebook Intelligence")
        self.stop = self.page.get_by_role("button", name="Stop generating")
        self.allow = self.page.get_by_role("button", name="Approve", exact=True)
        return [self.side_tab("Notebook Intelligence").click]

    def use_tools(self, wanted):
        self.page.get_by_role("combobox", name="Chat mode").select_option("agent" if wanted else "ask")
        if wanted:
            self.page.get_by_role("button", name="Configure tools").click()
            for name in TOOLSETS:
                self.page.get_by_role("checkbox", name=name, exact=True).check()
            self.page.get_by_role("button", name="Close tools picker").click()

    def cell_script(self, source):
        # `add_code_cell` puts a cell above the active one, so the end has to be asked for.
        def add_run_and_read(request):
            end = {"cell_index": int(request.body["messages"][-1]["content"])}
            cell = end | {"cell_type": "code", "source": source}
            return Reply(calls=[("insert_cell", cell), ("run_cell", end), ("get_cell_output", end)])

        return [lambda _: Reply(calls=[("get_number_of_cells", {})]), add_run_and_read]

    def command_call(self, command):
        return "run_command_in_embedded_terminal", {"command": command}
