"""`jupyter agent record`: run a notebook, and write down the replies that its agent cells got."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..api import NOBODY
from ..disk import explained, write_atomically
from ..engine import recordings
from ..errors import BadRequest, RunFailed
from ..records import Step
from ..workspace import Workspace
from .verify import notebook_file, run_through


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebook", type=notebook_file, help="it is run from top to bottom, and not changed")
    parser.add_argument("--fresh", action="store_true", help="ask the model again for every reply")


def _in_order(steps: list[Step]) -> Iterator[Step]:
    """Thread by thread, in an order that doesn't depend on which of a map's rows finished first."""
    known = {step.thread: step for step in steps}
    children: dict[str, list[Step]] = {}
    for step in sorted(known.values(), key=lambda step: step.inputs, reverse=True):
        children.setdefault(step.after if step.after in known else "", []).append(step)
    stack = children.get("", [])
    while stack:
        yield (step := stack.pop())
        stack += children.get(step.thread, [])


def main(options: argparse.Namespace) -> int:
    notebook = options.notebook
    with tempfile.TemporaryDirectory() as scratch:
        (log := Path(scratch, "steps.jsonl")).touch()
        os.environ.update(AGENT_EXT_RECORD=str(log), AGENT_EXT_REPLAY="fresh" if options.fresh else "on")
        result = run_through(notebook, approve=True)
        steps = list(_in_order(msgspec.json.Decoder(Step).decode_lines(log.read_bytes())))
    if result.is_error:
        raise RunFailed(f"Nothing was recorded. {result.text}")
    if any(NOBODY in line for step in steps for line in step.inputs):
        raise RunFailed(
            "Nothing was recorded: a cell needed an approval. Give that cell --yes, which CI needs too."
        )
    if not steps:
        raise BadRequest(f"{notebook.name} got no reply from a model, so there is nothing to record.")
    path = Workspace(notebook.parent).resolve(f"{recordings.FOLDER}/{notebook.stem}.yaml")
    with explained(str(path)):
        write_atomically(path, recordings.dump(steps))
    print(f"Recorded {len(steps)} replies in {path}.")
    print("It holds the prompts and the tools' results, so read it before you commit it.")
    return 0
