"""Spans from OTLP protobuf, through opentelemetry-proto. It is never used for JSON, whose ids it corrupts."""

import importlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from ..errors import require
from ..files.inputs import Skipped
from .conventions import of_resource
from .json_forms import OTHER_SIGNALS
from .records import Span, SpanEvent


@cache
def bindings() -> Any:
    return require("opentelemetry.proto.trace.v1.trace_pb2", "opentelemetry-proto")


def spans_in(data: bytes, where: str, skipped: Skipped, forms: set[str]) -> Iterator[Span]:
    """`data` is an export request or a TracesData, which parse alike."""
    trace_pb2 = bindings()
    try:
        resources = trace_pb2.TracesData.FromString(data).resource_spans
        scopes = [(resource, scoped) for resource in resources for scoped in resource.scope_spans]
    except importlib.import_module("google.protobuf.message").DecodeError:
        skipped.add("protobuf messages that are damaged, or are not traces", where)
        return
    if not all(resource.scope_spans for resource in resources):
        skipped.add("resources with no spans that can be read, as from before OTLP 0.15", where)
    for resource, scoped in scopes:
        shared = of_resource(_attributes(resource.resource.attributes))
        for span in scoped.spans:
            if len(span.trace_id) != 16 or len(span.span_id) != 8:  # the other signals nest in the same way
                skipped.add(OTHER_SIGNALS, where, loses_data=False)
                continue
            forms.add("OTLP protobuf")
            yield Span(
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex() if any(span.parent_span_id) else None,
                span.name,
                span.start_time_unix_nano,
                span.end_time_unix_nano or None,
                span.status.code == 2,
                span.status.message,
                shared | _attributes(span.attributes),
                tuple(
                    SpanEvent(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in span.events
                ),
                scoped.scope.name,
                span.dropped_attributes_count,
            )


def _attributes(pairs: Any) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(typed: Any) -> Any:
    kind = typed.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in typed.array_value.values]
    if kind == "kvlist_value":
        return _attributes(typed.kvlist_value.values)
    if kind == "bytes_value":  # some emitters send their JSON so
        return typed.bytes_value.decode(errors="replace")
    return kind and getattr(typed, kind)
