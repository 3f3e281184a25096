"""LangChain under OpenInference and the real SDK."""

import contextlib
from pathlib import Path

from openinference.instrumentation import TraceConfig
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor


@contextlib.contextmanager
def traced_into(name, *, limit=None, most_attributes=None, is_hidden=False, resource=None):
    """What LangChain runs inside it is added to that file."""
    limits = SpanLimits(max_attribute_length=limit, max_span_attributes=most_attributes)
    provider = TracerProvider(resource=Resource.create(resource), shutdown_on_exit=False, span_limits=limits)
    config = TraceConfig(hide_inputs=is_hidden, hide_outputs=is_hidden)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "a") as file:
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        LangChainInstrumentor().instrument(tracer_provider=provider, config=config)
        try:
            yield
        finally:
            LangChainInstrumentor().uninstrument()
