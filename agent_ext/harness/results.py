"""What may be said of a tool's result: without secrets, within the cap, and in privacy mode without data."""

import zlib

from ..messages import ToolResult, well_formed
from ..outputs import MAX_IMAGE_BASE64
from ..tooling import Surroundings

KEPT_RESULTS = 20
MAX_RESULT = 2_000_000
MARGIN = 10_000


def finish(result: ToolResult, run: Surroundings, *, discreet: bool, pageable: bool) -> ToolResult:
    text = result.text
    if len(text) > MAX_RESULT:
        # The cuts may run through a secret, so a margin is given up at each.
        head = run.secrets.redact(text[: MAX_RESULT // 2])[:-MARGIN]
        tail = run.secrets.redact(text[-MAX_RESULT // 2 :])[MARGIN:]
        text = f"{head}\n[Over {len(text) - MAX_RESULT:,} characters were dropped]\n{tail}"
    images = tuple(image for image in result.images if len(image.data) <= MAX_IMAGE_BASE64)
    if len(images) < len(result.images):
        text += "\n[An image was too large to send. Make it smaller.]"
    text, details = run.secrets.redact(well_formed(text)), run.secrets.redact_json(result.details)
    if run.private and not discreet:
        pictures = [{"media_type": image.media_type, "data": image.data} for image in images]
        details |= {"withheld": {"text": text[: run.settings.limits.result_characters], "images": pictures}}
        outcome = "It failed." if result.is_error else "Done."
        outline = run.secrets.redact(well_formed(result.outline)) or outcome
        text, images = f"{outline}\n[Privacy mode: only the user sees the whole result.]", ()
    return ToolResult(_cap(text, run, pageable), images, result.is_error, details)


def _cap(text: str, run: Surroundings, pageable: bool) -> str:
    """Keep the beginning, and the end, where errors are."""
    limit = run.settings.limits.result_characters
    if len(text) <= limit:
        return text
    head, tail = (limit - 200) * 3 // 4, (limit - 200) // 4
    # Named by its content, so that a replayed call finds it.
    number = zlib.crc32(text.encode()) % 1_000_000
    run.overflow.pop(number, None)
    run.overflow[number] = text
    if len(run.overflow) > KEPT_RESULTS:
        del run.overflow[next(iter(run.overflow))]
    way = f"read_more(result={number}, offset={head}) shows them" if pageable else "ask for less"
    return f"{text[:head]}\n[{len(text) - head - tail:,} characters were cut here; {way}]\n{text[-tail:]}"
