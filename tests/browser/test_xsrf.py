from playwright.sync_api import expect

from tests.browser.driver import new_context, open_page


def test_the_page_works_beside_another_servers_xsrf_cookie(browser, server, model):
    model.script("Hello.", "Hello again.")
    with new_context(browser) as context:
        chat = open_page(context, server)
        expect(chat.picker("Model")).to_have_text("m")
        context.add_cookies([{"name": "_xsrf", "value": "00ff", "domain": "127.0.0.1", "path": "/"}])
        statuses = []
        chat.page.on("response", lambda response: statuses.append(response.status))
        expect(chat.ask("hi")).to_contain_text("Hello.")
        assert 403 in statuses
        statuses.clear()
        expect(chat.ask("hi again")).to_contain_text("Hello again.")
        assert 403 not in statuses
