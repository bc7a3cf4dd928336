import re

from tests.model_replies import Reply
from tests.ports import free_port

from .lab import NOTEBOOK, Lab, write_json


class JupyterAI(Lab):
    name = "jupyter-ai"
    steps = (
        *("open its tab", "New chat", "open the settings", "Add secret", "enter its name", "enter its value"),
        *("save it", "pick a model", "ask"),
    )

    def configure(self):
        model, url = "openai/mock", self.model.url
        naut = {"initial_language_model": model, "model_parameters": {model: {"api_base": url}}}
        config = {"JupyternautExtension": naut, "MCPExtensionApp": {"mcp_port": free_port()}}
        write_json(self.server.config_dir / "jupyter_server_config.json", config)
        self.magics = "jupyter_ai_magic_commands", f"%ai alias m {model} --api-base {url}", "%%ai m"

    def opening(self):
        self.input = self.page.get_by_role("combobox", name="Type a chat message")
        self.stop = self.page.get_by_role("button", name="Stop generating", disabled=False)
        self.allow = self.page.get_by_role("button", name="Allow")

        def new_chat():
            self.page.get_by_role("button", name="New chat").first.click()
            self.page.get_by_role("button", name="Jupyternaut", exact=True).wait_for()

        return [self.side_tab("Jupyter Chat").click, new_chat]

    def cell_script(self, source):
        def run(request):
            cell = re.search(r'cellId":\s*"([\w-]+)', str(request.body["messages"][-1]))[1]
            return Reply(calls=[("run_cell", {"cell_id": cell, "file_path": NOTEBOOK})])

        return [lambda _: Reply(calls=[("add_cell", {"file_path": NOTEBOOK, "content": source})]), run]

    def command_call(self, command):
        return "bash", {"command": command}

    def steps_with_key(self):
        extension, alias, _ = self.magics
        return self.steps_by_magic(f"%load_ext {extension}\n{alias}")
