"""Spans from a JSON document: OTLP in its dialects, Jaeger, Zipkin, Phoenix, the console exporter and exports."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ..files.inputs import Skipped
from ..files.json_stream import parsed
from . import exports
from .conventions import of_resource
from .records import SPAN_ID, TRACE_ID, Span, SpanEvent, hex_id, nanoseconds

OTHER_SIGNALS = "metrics or logs"
UNKNOWN_JSON = "JSON that holds no spans"
BAD_SPANS = "malformed spans"

Json = Mapping[str, Any]
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_WRAPPERS = ("data", "result", "trace", "spans", "traces", "runs")
_WHOLE_VALUES = re.compile(r"(?:^|[._])(?:metadata|value|arguments|args|result|content|usage_details)$|put\.messages$")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def spans_in(document: Any, where: str, skipped: Skipped, forms: set[str]) -> Iterator[Span]:
    """Adds the names of the forms that it meets to `forms`."""
    pending = [document]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending.extend(reversed(item))
            continue
        try:
            for form, make in _makers(item, pending, where, skipped):
                try:
                    span = make()
                except _MALFORMED:
                    skipped.add(BAD_SPANS, where)
                else:
                    forms.add(form)
                    yield span
        except _MALFORMED:
            skipped.add(BAD_SPANS, where)


def _makers(item: Any, pending: list[Any], where: str, skipped: Skipped) -> Iterator[tuple[str, Callable[[], Span]]]:
    if not isinstance(item, dict):
        skipped.add(UNKNOWN_JSON, where, loses_data=False)
    elif resources := _first(item, *_RESOURCES):
        for resource in resources:
            shared = of_resource(_attributes((resource.get("resource") or {}).get("attributes")))
            for scoped in _first(resource, *_SCOPES) or ():
                scope = str((_first(scoped, "scope", "instrumentationLibrary") or {}).get("name") or "")
                for span in scoped.get("spans") or ():
                    yield "OTLP/JSON", partial(_otlp, span, scope, shared)
    elif isinstance(item.get("processes"), dict) and isinstance(item.get("spans"), list):
        pending += (_with_process(span, item["processes"]) for span in reversed(item["spans"]))
    elif "operationName" in item:
        yield "Jaeger JSON", partial(_jaeger, item)
    elif "run_type" in item and "start_time" in item:
        yield "LangSmith runs", partial(exports.langsmith_run, item)
        pending += item.get("child_runs") or ()
    elif isinstance(item.get("observations"), list):
        for observation in item["observations"]:
            yield "Langfuse export", partial(exports.langfuse_observation, observation, item.get("trace") or item)
    elif item.keys() >= {"traceId", "type", "startTime"} or item.keys() >= {"trace_id", "type", "start_time", "id"}:
        yield "Langfuse export", partial(exports.langfuse_observation, item, {})
    elif "traceId" in item and "id" in item:
        yield "Zipkin JSON", partial(_zipkin, item)
    elif "start_time" in item and ("context" in item or "context.span_id" in item):
        yield "Phoenix JSON" if "span_kind" in item else "console exporter", partial(_sdk, item)
    elif "start_time_unix_nano" in item and "span_id" in item:
        yield "Phoenix JSON", partial(_otlp, item, "", {})
    elif item.keys() & {"resourceMetrics", "resourceLogs", "resource_metrics", "resource_logs", "severity_number"}:
        skipped.add(OTHER_SIGNALS, where, loses_data=False)
    elif inner := [item[key] for key in _WRAPPERS if isinstance(item.get(key), dict | list)]:
        if str(item.get("status")).upper() in ("PARTIAL", "1"):
            skipped.add("traces that the server returned only in part", where)
        pending += inner
    elif not item.keys() & _RESOURCES:
        skipped.add(UNKNOWN_JSON, where, loses_data=False)


def _first(item: Json, *keys: str) -> Any:
    for key in keys:
        if item.get(key):
            return item[key]
    return None


def _ids(trace_id: Any, span_id: Any, parent_id: Any) -> tuple[str, str, str | None]:
    trace, span = hex_id(trace_id, TRACE_ID), hex_id(span_id, SPAN_ID)
    if trace is None or span is None:
        raise ValueError("a span without an id")
    return trace, span, hex_id(parent_id, SPAN_ID)


def _otlp(span: Json, scope: str, resource: Json) -> Span:
    status = span.get("status") or {}
    code = _status(status.get("code"))
    made = Span(
        *_ids(
            _first(span, "traceId", "trace_id"),
            _first(span, "spanId", "span_id"),
            _first(span, "parentSpanId", "parent_span_id"),
        ),
        str(span.get("name") or ""),
        _whole(_first(span, "startTimeUnixNano", "start_time_unix_nano")) or 0,
        _whole(_first(span, "endTimeUnixNano", "end_time_unix_nano")),
        code == "error",
        str(status.get("message") or ""),
        {**resource, **_attributes(span.get("attributes"))},
        tuple(
            _event(
                it.get("name"), _whole(_first(it, "timeUnixNano", "time_unix_nano")), _attributes(it.get("attributes"))
            )
            for it in span.get("events") or ()
        ),
        scope,
        _whole(_first(span, "droppedAttributesCount", "dropped_attributes_count")) or 0,
        other_status="" if code == "error" else code,
    )
    return _with_tags(made) if "otel.status_code" in made.attributes else made  # it passed through Zipkin's form


def _status(code: Any) -> str:
    """Empty for one that is unset or fine."""
    if not code:
        return ""
    word = str(code).lower().removeprefix("status_code_").removeprefix("statuscode.")
    return {"0": "", "unset": "", "1": "", "ok": "", "2": "error"}.get(word, word)


def _attributes(pairs: Any) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        value = pair.get("value") or {}
        found[str(pair["key"])] = value.get("stringValue") or _value(value)
    return found


def _value(typed: Json) -> Any:
    for kind, value in typed.items():
        if value is None:
            continue
        if kind.startswith("int"):
            return _whole(value) or 0
        if kind.startswith("array"):
            return [_value(item) for item in value.get("values") or ()]
        return _attributes(value.get("values")) if kind.startswith("kvlist") else value
    return None


def _whole(number: Any) -> int | None:
    return None if number is None else int(number)


def _with_process(span: Any, processes: Json) -> Any:
    """Jaeger's name for a resource."""
    return {"process": processes.get(str(span.get("processID"))), **span} if isinstance(span, dict) else span


def _tags(holder: Json) -> dict[str, Any]:
    return {str(tag["key"]): tag.get("value") for tag in holder.get("tags") or ()}


def _jaeger(span: Json) -> Span:
    references = [it for it in span.get("references") or () if it.get("traceID", span["traceID"]) == span["traceID"]]
    parent = min(references, key=lambda it: it.get("refType") != "CHILD_OF")["spanID"] if references else None
    events = []
    for log in span.get("logs") or ():
        fields = {str(it["key"]): it.get("value") for it in log.get("fields") or ()}
        events.append(_event(fields.pop("event", None), int(log["timestamp"]) * 1000, fields))
    ids = _ids(span["traceID"], span["spanID"], parent or span.get("parentSpanID"))
    process = span.get("process") or {}
    tags = of_resource({"service.name": process.get("serviceName"), **_tags(process)}) | _tags(span)
    interval = _microseconds(span.get("startTime"), span.get("duration"))
    return _with_tags(Span(*ids, str(span["operationName"]), *interval, False, "", tags, tuple(events)))


def _zipkin(span: Json) -> Span:
    events = tuple(_event(it["value"], int(it["timestamp"]) * 1000, {}) for it in span.get("annotations") or ())
    ids = _ids(span["traceId"], span["id"], span.get("parentId"))
    interval = _microseconds(span.get("timestamp"), span.get("duration"))
    service = of_resource({"service.name": (span.get("localEndpoint") or {}).get("serviceName")})
    tags = service | dict(span.get("tags") or {})
    return _with_tags(Span(*ids, str(span.get("name") or ""), *interval, False, "", tags, events))


def _microseconds(start: Any, duration: Any) -> tuple[int, int | None]:
    begun = int(start or 0) * 1000
    return begun, None if duration is None else begun + int(duration) * 1000


def _with_tags(span: Span) -> Span:
    """Jaeger and Zipkin keep in tags what OTLP has fields for."""
    tags = span.attributes
    flag = tags.get("error", False)
    span.is_error |= tags.get("otel.status_code") == "ERROR" or flag not in (False, "false")
    said = flag if isinstance(flag, str) and flag not in ("true", "false") else ""
    span.status_message = span.status_message or str(_first(tags, "otel.status_description", "error.message") or said)
    span.scope = span.scope or str(_first(tags, "otel.scope.name", "otel.library.name") or "")
    span.dropped = span.dropped or int(tags.get("otel.dropped_attributes_count") or 0)
    return span


def _event(name: Any, time: int | None, attributes: Json) -> SpanEvent:
    name = name or attributes.get("event") or "log"  # Jaeger's logs have no name
    packed = parsed(name)  # Zipkin's form: {"exception": {...}}
    if isinstance(packed, dict) and len(packed) == 1 and isinstance(inner := next(iter(packed.values())), dict):
        return SpanEvent(next(iter(packed)), time, inner)
    return SpanEvent(str(name), time, dict(attributes))


def _sdk(span: Json) -> Span:
    """The console exporter's form, on which Phoenix's is based. A Phoenix dataframe has it flattened."""
    context = span.get("context") or {name: span[f"context.{name}"] for name in ("trace_id", "span_id")}
    status = span.get("status") or {}
    code = _status((status or span).get("status_code"))
    columns = {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
    resource = span.get("resource") or {}
    shared = of_resource(resource.get("attributes") or resource) if isinstance(resource, dict) else {}
    attributes = _flattened(shared | dict(span.get("attributes") or {}) | columns)
    if span.get("span_kind") not in (None, "UNKNOWN"):
        attributes.setdefault("openinference.span.kind", span["span_kind"])
    return Span(
        *_ids(context["trace_id"], context["span_id"], span.get("parent_id")),
        str(span.get("name") or ""),
        nanoseconds(span["start_time"]) or 0,
        nanoseconds(span.get("end_time")),
        code == "error",
        str(status.get("description") or span.get("status_message") or ""),
        attributes,
        tuple(
            _event(it.get("name"), nanoseconds(it.get("timestamp")), it.get("attributes") or {})
            for it in span.get("events") or ()
        ),
        other_status="" if code == "error" else code,
    )


def _flattened(attributes: Json) -> dict[str, Any]:
    """Phoenix nests what it was sent under dotted names: `llm.input_messages` is a list of `{"message.role": …}`."""
    flat = {}
    pending = list(attributes.items())[::-1]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict) and not _WHOLE_VALUES.search(key):
            pending += reversed([(f"{key}.{name}", item) for name, item in value.items()])
        elif isinstance(value, list) and value and isinstance(value[0], dict) and not _WHOLE_VALUES.search(key):
            pending += reversed([(f"{key}.{place}", item) for place, item in enumerate(value)])
        elif value is not None:
            flat[key] = value
    return flat
