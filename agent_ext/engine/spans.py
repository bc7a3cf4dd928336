"""Operations as OpenTelemetry spans, in the GenAI conventions."""

from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from .. import __version__
from .observing import SINKS, Operation

AGENT = "agent-ext"
PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
}
_tracer = trace.get_tracer("agent_ext", __version__)


def connect(exports: bool) -> None:
    """The process's own tracer provider is used if it has one, and is never set or replaced."""
    global _tracer
    if exports and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": AGENT}))
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        _tracer = provider.get_tracer("agent_ext", __version__)
    if _record not in SINKS:
        SINKS.append(_record)


def _start(operation: Operation) -> trace.Span:
    kind, subject = operation.kind, operation.name
    attributes: dict[str, Any] = {"gen_ai.operation.name": kind, "agent_ext.run.id": operation.run_id}
    attributes["gen_ai.conversation.id"] = operation.session_id
    if kind == "execute_tool":
        attributes |= {"gen_ai.tool.name": subject or "unknown", "gen_ai.tool.type": "function"}
    elif subject:
        provider, _, model = subject.partition("/")
        subject = attributes["gen_ai.request.model"] = model or provider
        attributes["gen_ai.provider.name"] = PROVIDERS.get(provider, provider)
    if kind == "invoke_agent":
        subject = attributes["gen_ai.agent.name"] = AGENT
    parent = operation.parent and operation.parent.span
    return _tracer.start_span(
        f"{kind} {subject}".strip(),
        trace.set_span_in_context(parent) if parent else None,
        trace.SpanKind.CLIENT if kind == "chat" else trace.SpanKind.INTERNAL,
        attributes,
        start_time=int(operation.began * 1e9),
    )


def _record(operation: Operation) -> None:
    span = operation.span = operation.span or _start(operation)
    if not operation.outcome:
        return
    span.set_attribute("agent_ext.outcome", operation.outcome)
    if usage := operation.usage:
        span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
        span.set_attribute("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens)
    if operation.outcome not in ("done", "cancelled"):
        span.set_attribute("error.type", operation.outcome)
        span.set_status(trace.StatusCode.ERROR)
    span.end(int((operation.began + operation.seconds) * 1e9))
