import json
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from support import call
from tracing import START, line, span, tokens

CALL = span(1, session__id="t", **tokens(7))
VERSION = {"key": "service.version", "value": {"stringValue": "1.4"}}
TAGS = {"session.id": "t", "gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}


def otlp():
    return json.dumps({"resourceSpans": [{"resource": {"attributes": [VERSION]}, "scopeSpans": [{"spans": [CALL]}]}]})


def protobuf():
    data = TracesData()
    resource = data.resource_spans.add()
    resource.resource.attributes.add(key="service.version").value.string_value = "1.4"
    made = resource.scope_spans.add().spans.add(trace_id=b"1" * 16, span_id=b"2" * 8, start_time_unix_nano=START)
    made.attributes.add(key="gen_ai.operation.name").value.string_value = "chat"
    made.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = 7
    return data.SerializeToString()


def jaeger():
    tags = [{"key": key, "value": value} for key, value in TAGS.items()]
    made = {"traceID": "a1", "spanID": "b2", "operationName": "chat", "startTime": 1, "processID": "p1", "tags": tags}
    process = {"serviceName": "shop", "tags": [{"key": "service.version", "value": "1.4"}]}
    return json.dumps({"data": [{"spans": [made], "processes": {"p1": process}}]})


def langfuse():
    made = {"id": "o", "type": "GENERATION", "startTime": "2026-03-31T10:00:00Z", "usageDetails": {"input": 7}}
    return json.dumps({"trace": {"id": "t", "projectId": "p", "release": "1.4"}, "observations": [made]})


def with_attributes(**attributes):
    return line(span(1, session__id="t", **tokens(7), **attributes))


FILES = {
    "resource": otlp(),
    "resource in protobuf": protobuf(),
    "process of Jaeger": jaeger(),
    "export of Langfuse": langfuse(),
    "langfuse.release": with_attributes(langfuse__release="1.4"),
    "metadata before the service": with_attributes(metadata='{"git_sha": "1.4"}', service__version="9"),
    **{
        name: with_attributes(metadata=json.dumps({name: "1.4"}))
        for name in ("release", "version", "app_version", "git_sha", "revision_id")
    },
}


@pytest.mark.parametrize("place", FILES)
def test_the_release_is_found_wherever_it_is_kept(place):
    content = FILES[place]
    Path("spans").write_bytes(content if isinstance(content, bytes) else content.encode())
    shares = call("tokens", "--file", "spans", "--by", "release", "--json").data["by"]
    assert [(share["name"], share["input"]) for share in shares] == [("1.4", 7)]
    assert call("tokens", "--file", "spans", "--meta", "release=1.4", "--json").data["tokens"]["input"] == 7


def test_a_requests_span_with_only_the_release_hides_no_metadata():
    request = span(1, name="POST /chat", took=9, service__version="1.4")
    run = span(2, 1, session__id="t", user__id="kim", service__version="1.4", **tokens(7))
    Path("spans").write_text(line(request, run))
    spent = call("tokens", "--file", "spans", "--meta", "release=1.4", "user_id=kim", "--json")
    assert spent.data["tokens"]["input"] == 7
