"""One Chromium, and the steps taken in it. All of this runs on the browser's own loop."""

import asyncio
import base64
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from playwright.async_api import BrowserContext, Dialog, Error, Page, async_playwright
from playwright.async_api import TimeoutError as PlaywrightTimeout

from ...errors import AgentError, ToolError
from ...messages import Image
from ...outputs import MAX_IMAGES, plain
from ...process import environment
from ...tooling import Action, Context
from . import html
from .relay import NO_NETWORK, Permit, Relay
from .steps import Step

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Without these a mailto: link can't open a program on the user's desktop.
_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS")
_LAUNCH_SECONDS = 60
MAX_TABS = 5
_TEXT = """(all, most) => all
    .map(e => e.matches('input, textarea, select') ? e.value : e.innerText ?? e.textContent)
    .join('\\n').slice(0, most)"""
_JSON = "(v, most) => (typeof v == 'string' ? v : JSON.stringify(v) ?? String(v)).slice(0, most)"
_SOURCE = "most => document.documentElement.outerHTML.slice(0, most)"


@dataclass
class Outcome:
    parts: list[str] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    failed: bool = False
    url: str = ""


class Chromium:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._window: BrowserContext | None = None
        self._clock: asyncio.Timeout | None = None
        self._asking = 0

    async def close(self) -> None:
        self._window = None
        await self._stack.aclose()

    async def _start(self, context: Context) -> BrowserContext:
        if self._window and self._window.browser and self._window.browser.is_connected():
            return self._window
        await self.close()
        playwright = await self._stack.enter_async_context(async_playwright())
        program = context.settings.web.chromium or next(filter(None, map(shutil.which, _PROGRAMS)), None)
        if not os.path.isfile(program or playwright.chromium.executable_path):
            raise ToolError(
                f"There is no Chromium{f' at {program}' if program else ''}. Install it, or run "
                "`playwright install chromium`, or set `web.chromium` in agent.yaml to its path."
            )
        try:
            browser = await playwright.chromium.launch(
                executable_path=program,
                args=NO_NETWORK,
                chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
                env={k: v for k, v in environment(context.run.secrets).items() if k not in _DESKTOP},
                timeout=_LAUNCH_SECONDS * 1000,
            )
        except Error as error:
            hint = " Its sandbox needs user namespaces." * ("sandboxing failed" in error.message.lower())
            raise ToolError(f"Chromium didn't start.{hint} {error.message[:600]}") from None
        self._stack.push_async_callback(browser.close)
        window = await browser.new_context(accept_downloads=False)
        window.set_default_timeout(0)
        window.on("page", self._adopt)
        window.on("dialog", self._confirm)
        self._relay = Relay(await browser.new_browser_cdp_session(), window)
        await self._relay.start()
        self._window = window
        return window

    async def _adopt(self, page: Page) -> None:
        page.on("download", lambda file: self._permit.note(f"Downloads are off: {file.url}"))
        for old in page.context.pages[:-MAX_TABS]:
            await old.close()

    async def _confirm(self, dialog: Dialog) -> None:
        self._permit.note(f"The page's {dialog.type} dialog was accepted: {dialog.message}")
        with suppress(Error):
            await dialog.accept(dialog.default_value)

    async def visit(
        self,
        context: Context,
        steps: Sequence[Step],
        hosts: set[str],
        write: bool,
        authorise: Callable[[Action], Awaitable[None]],
    ) -> Outcome:
        """`hosts` gains those that are approved on the way."""
        seconds = context.settings.web.seconds

        async def ask(action: Action) -> None:
            self._asking += 1
            self._wind(seconds)
            try:
                await authorise(action)
            finally:
                self._asking -= 1
                self._wind(seconds)

        window, outcome = await self._start(context), Outcome()
        permit = self._permit = Permit(context.settings, hosts, write, ask)
        if steps[0].action == "open":
            await self._close_tabs(window)
        elif not window.pages:
            raise ToolError("No page is open. Begin with the step `open`.")
        self._relay.begin(permit)
        try:
            for number, step in enumerate(steps, 1):
                if problem := await self._attempt(context, window, step, outcome):
                    outcome.parts.append(f"Step {number} ({str(step)[:200]}) failed: {problem}")
                    outcome.failed = True
                    break
        except asyncio.CancelledError:
            await self._close_tabs(window)
            raise
        finally:
            await self._relay.end()
        outcome.url = window.pages[-1].url if window.pages else ""
        outcome.parts += [f"[{note}]" for note in permit.notes]
        if permit.blocked:
            listed = "".join(f"\n{host} ({url})" for host, url in permit.blocked.items())
            outcome.parts.append(f"Blocked hosts. If needed, name them in `allow` and open again:{listed}")
        return outcome

    def _wind(self, seconds: float) -> None:
        """The time that the user takes to answer is not the step's."""
        if self._clock and not self._clock.expired():
            self._clock.reschedule(None if self._asking else asyncio.get_running_loop().time() + seconds)

    async def _close_tabs(self, window: BrowserContext) -> None:
        """This is also the only way to stop a step that Playwright has begun."""
        for page in window.pages:
            with suppress(Error):
                await page.close()
        await self._relay.forget()

    async def _attempt(self, context: Context, window: BrowserContext, step: Step, outcome: Outcome) -> str:
        """What went wrong, if anything."""
        problem, seconds = "", context.settings.web.seconds
        try:
            page = window.pages[-1] if window.pages else await window.new_page()
            async with asyncio.timeout(None) as self._clock:
                self._wind(seconds)
                await self._take(context, page, step, outcome)
                if step.action not in ("text", "outline", "screenshot", "wait"):
                    await self._relay.settle()
                    for tab in window.pages[-1:]:
                        await tab.wait_for_load_state("domcontentloaded")
        except TimeoutError:
            await self._close_tabs(window)
            problem = f"It didn't finish in {seconds:g} s (web.seconds), so the page was closed."
        except (Error, AgentError) as error:
            problem = plain(str(error))[:800]
        finally:
            self._clock = None
        return str(self._permit.failure or problem)

    async def _take(self, context: Context, page: Page, step: Step, outcome: Outcome) -> None:
        value, matches = step.value or "", page.locator(step.selector or "body")
        target = matches.filter(visible=True).first if step.selector else matches
        limits = context.settings.web
        if step.selector:
            try:
                await target.wait_for(timeout=limits.seconds * (900 if step.action == "wait" else 200))
            except PlaywrightTimeout:
                raise ToolError("Nothing visible matches. The step `outline` shows what is there.") from None
        text = None
        match step.action:
            case "open":
                await page.goto(value, wait_until="domcontentloaded")
            case "text" if step.selector:
                text = await matches.filter(visible=True).evaluate_all(_TEXT, html.MAX_TEXT)
            case "text":
                source = await page.evaluate(_SOURCE, limits.response_bytes)
                text = await html.parsed(context, html.markdown, source, page.url, True)
            case "outline":
                text = (await target.aria_snapshot())[: html.MAX_TEXT]
            case "screenshot":
                if len(outcome.images) == MAX_IMAGES:
                    raise ToolError(f"One call takes {MAX_IMAGES} screenshots at most.")
                if step.selector:
                    await target.scroll_into_view_if_needed()
                # Clipped to the window, so that a long element doesn't make an image that models refuse.
                data = await page.screenshot(clip=await target.bounding_box() if step.selector else None)
                outcome.images.append(Image("image/png", base64.b64encode(data).decode()))
                text = f"[screenshot {len(outcome.images)}]"
            case "evaluate":
                text = await (await page.evaluate_handle(value)).evaluate(_JSON, html.MAX_TEXT)
            case "click":
                # The click itself has no time limit of its own, since it may wait for an approval.
                await target.click(trial=True, timeout=limits.seconds * 500)
                await target.click()
            case "type":
                await target.fill(value, timeout=limits.seconds * 500)
            case "select":
                await target.select_option(value, timeout=limits.seconds * 500)
            case "press":
                await (target.press(value) if step.selector else page.keyboard.press(value))
        if text is not None:
            cut = f"\n[Cut at {html.MAX_TEXT:,} characters.]" * (len(text) == html.MAX_TEXT)
            outcome.parts.append(text + cut or "[No text.]")
