from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import open_page
from tests.jupyter_server import JupyterServer

TUTOR = Path(__file__).parents[2] / "jupyter-config/tutor.policy.yaml"


def test_locked_controls_say_so(context, model, tmp_path):
    policy = tmp_path / "policy.yaml"
    site = f"privacy: true\nmodel: site/m\nproviders: [{{name: site, base_url: '{model.url}'}}]\n"
    policy.write_text(TUTOR.read_text() + site)
    with JupyterServer(tmp_path, env={"AGENT_EXT_POLICY": str(policy)}) as server:
        chat = open_page(context, server)
        for picker, role, name in (
            ("Scope", "menuitemradio", "coding"),
            ("Tools", "menuitem", "Other tools"),
            ("Model", "menuitem", "Other models"),
            ("Model", "menuitem", "Add a provider…"),
        ):
            chat.picker(picker).click()
            expect(chat.root.get_by_role(role, name=f"{name} Locked by your administrator")).to_be_disabled()
            chat.page.keyboard.press("Escape")
        assert "administrator has locked" in chat.root.get_by_role("switch").get_attribute("title")
