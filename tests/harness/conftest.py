import pytest

from agent_ext import Agent
from tests.jupyter_server import configure
from tests.model_server import Reply


@pytest.fixture
def attempt(model, tmp_path, home):
    """Make calls in one round; return their results and the approvals that were asked for."""
    workspace = tmp_path / "workspace"
    workspace.mkdir()

    def attempt(*calls, answer=False, **arguments):
        asked = []
        model.script(Reply(calls=list(calls)), "ok")
        arguments = {
            "workspace": workspace,
            "approve": lambda request: asked.append(request) or answer,
        } | arguments
        with Agent(**arguments) as agent:
            return [event.text for event in agent.stream("go") if event.type == "tool_execution_end"], asked

    attempt.workspace = workspace
    attempt.configure = lambda **settings: configure(home / "jupyter_config_dir", model.url, **settings)
    return attempt
