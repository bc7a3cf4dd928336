"""The one way from a call to its effect: validate, hooks, policy, approval, execute, redact, audit."""

import asyncio
import dataclasses
import difflib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from .. import events
from ..api import AuditEntry
from ..errors import AgentError, Refused, ToolError
from ..loop import Emit, Prepared
from ..messages import Json, ToolCall, ToolResult, well_formed
from ..tooling import Action, Context, Surroundings, Tool, Watcher
from . import audit, hooks, results, rules
from .approvals import Approvals, Declined

MAX_PROGRESS = 200_000


@dataclass
class Gate:
    run: Surroundings
    tools: Mapping[str, Tool]
    approvals: Approvals
    emit: Emit
    audit: audit.AuditSink
    signature: AuditEntry
    """What every audit entry of this run has in common."""
    hooks: Sequence[object] = ()
    watchers: Sequence[Watcher] = ()

    async def prepare(self, call: ToolCall) -> Prepared:
        workspace = rules.restricted(self.run.workspace, self.run.settings.rules, call.name)
        context = Context(self.run, call.id, self._progress(call), restricted=workspace)
        discreet = True
        try:
            tool = self._find(call)
            arguments = tool.parse(call.arguments)
            if self.hooks:
                rewritten = await hooks.apply(
                    self.hooks, "before_tool", context, dict(call.arguments), call.name
                )
                call, arguments = replace(call, arguments=rewritten), tool.parse(rewritten)
            discreet = tool.discreet
            action = await tool.action(context, arguments)
        except Exception as error:
            return Prepared(partial(self._turn_away, call, error, discreet), parallel=True)
        parallel = action.parallel or (bool(action.effects) and action.effects <= {"read", "network"})
        return Prepared(partial(self._pass, call, tool, arguments, action, context), parallel)

    def _find(self, call: ToolCall) -> Tool:
        if call.name not in self.tools:
            names = difflib.get_close_matches(call.name, self.tools, n=40, cutoff=0)
            raise ToolError(f"There is no tool `{call.name}`; the tools are {', '.join(names) or 'none'}.")
        if call.malformed:
            raise ToolError(
                f"The arguments are not a JSON object: {call.malformed[:200]}. Send the call again."
            )
        return self.tools[call.name]

    async def _turn_away(self, call: ToolCall, error: Exception, discreet: bool) -> ToolResult:
        if isinstance(error, Refused):
            path = str(call.arguments.get("path", ""))[:300]
            with suppress(Exception):
                await self._record(call, Action(), "refused", "not run", path)
        return self._finish(_failure(error), discreet or isinstance(error, Refused))

    async def _authorise(self, call: ToolCall, action: Action) -> str:
        try:
            decision = await self.approvals.require(call, action)
        except Refused as refusal:
            decision = "declined" if isinstance(refusal, Declined) else "refused"
            await self._record(call, action, decision, "not run")
            raise
        if action.effects - {"read"}:
            await self._record(call, action, decision, "started")
        return decision

    async def _pass(
        self, call: ToolCall, tool: Tool, arguments: Json, action: Action, context: Context
    ) -> ToolResult:
        steps: list[tuple[Action, str]] = []

        async def authorise(step: Action) -> None:
            steps.append((step, await self._authorise(call, step)))

        try:
            await authorise(action)
        except Exception as error:
            return self._finish(_failure(error), discreet=True)
        outcome, context = "stopped", dataclasses.replace(context, authorise=authorise)
        try:
            result = await self._execute(call, tool, arguments, action, context)
            outcome = "failed" if result.is_error else "ok"
            return result
        finally:
            # The effect has happened, so its result must not be lost to the audit's trouble.
            with suppress(Exception):
                for step, decision in steps:
                    await self._record(call, step, decision, outcome)

    async def _execute(
        self, call: ToolCall, tool: Tool, arguments: Json, action: Action, context: Context
    ) -> ToolResult:
        self.emit(events.ToolExecutionStart(call.id, call.name))
        began, discreet = time.perf_counter(), tool.discreet
        execute: Callable[[], Awaitable[ToolResult]] = partial(tool.run, context, arguments)
        for watcher in self.watchers:
            execute = partial(watcher, context, action, execute)
        try:
            result = await execute()
        except (Exception, SystemExit) as error:
            result, discreet = _failure(error), discreet or isinstance(error, Refused)
        finally:
            context.stopped.set()
        details = result.details | {"seconds": time.perf_counter() - began}
        details |= {"ran": context.ran} if context.ran else {}
        try:
            text = await hooks.apply(
                self.hooks, "after_tool", context, result.text, call.name, call.arguments
            )
        except AgentError as veto:
            return self._finish(replace(_failure(veto), details={"seconds": details["seconds"]}), discreet)
        return self._finish(replace(result, text=text, details=details), discreet)

    async def _record(
        self, call: ToolCall, action: Action, decision: str, outcome: str, target: str = ""
    ) -> None:
        target = self.run.secrets.redact(well_formed(target or audit.target(action, self.run.workspace)))
        await self.audit(
            replace(
                self.signature,
                time=time.time(),
                call_id=call.id,
                tool=call.name,
                effects=tuple(sorted(action.effects)),
                target=target,
                decision=decision,
                outcome=outcome,
            )
        )

    def _progress(self, call: ToolCall) -> Callable[[str], object]:
        room = MAX_PROGRESS

        def show(text: str) -> None:
            nonlocal room
            if room > 0:
                text = self.run.secrets.redact(well_formed(text))[:room]
                room -= len(text)
                self.emit(events.ToolProgress(call.id, text if room else f"{text}\n[still running]"))

        loop = asyncio.get_running_loop()
        return lambda text: loop.call_soon_threadsafe(show, text)

    def _finish(self, result: ToolResult, discreet: bool) -> ToolResult:
        return results.finish(result, self.run, discreet=discreet, pageable="read_more" in self.tools)


def _failure(error: BaseException) -> ToolResult:
    kind = type(error).__name__
    if isinstance(error, AgentError):
        details = {"declined": error.reason} if isinstance(error, Declined) else {}
        return ToolResult(str(error), is_error=True, details=details)
    return ToolResult(f"{kind}: {error}", is_error=True, outline=f"It raised {kind}.")
