"""One question to a model, with no tools, outside the conversation."""

import time

from msgspec.structs import replace

from ..interfaces import Model
from ..messages import Message, Options, Stretch, Usage, well_formed
from ..providers.reading import Unheard
from ..records import Entry, new_id
from .job import Job


async def ask(
    job: Job,
    system: str,
    question: str,
    *,
    context: str = "",
    model: Model | None = None,
    options: Options | None = None,
) -> Message:
    """The reply of `model`, or else of the small one. Only its usage is stored, under the job's session.

    Secrets are redacted here. Keeping data out in privacy mode is the caller's part.
    """
    model = model or await job.small_model()
    system, question, context = (job.secrets.redact(well_formed(t)) for t in (system, question, context))
    stretch, began = Stretch(model.name, system, (), options or Options()), time.perf_counter()
    message = Message("user", question, context=context)
    with job.run.observer.aside(model.name) as chat:
        reply = await model.provider.reply(stretch, [message], Unheard())
        chat.usage = reply.usage
    usage = replace(reply.usage or Usage(), seconds=time.perf_counter() - began)
    job.run.asides += usage
    # No turn has this id, so no branch shows the entry.
    spent = Entry(job.run.session_id, new_id(), 1, Message("assistant", "", model=model.name, usage=usage))
    await job.conversation.store.write(spent)
    return replace(reply, content=well_formed(reply.content), model=model.name, usage=usage)
