"""A real Jaeger; Tempo and Phoenix as mocks that give their documented and saved replies; and `receive`."""

import contextlib
import gzip
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from debugging import PATH
from support import ENVIRONMENT, absent, call, run, script_of
from tracing import chat, line, said, span, tokens

THREAD = "1711900000.000100"
LISTENERS = "admin.http. collector.grpc-server. collector.http-server. http-server. query.grpc-server."
LISTENERS += " query.http-server. collector.zipkin. processor.jaeger-binary.server- processor.jaeger-compact.server-"
LISTENERS += " processor.zipkin-compact.server-"


@pytest.fixture
def jaeger():
    program = shutil.which("jaeger-all-in-one", path=PATH) or absent("Jaeger")
    with contextlib.ExitStack() as held:
        sockets = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in LISTENERS.split()}
        addresses = {name: f"127.0.0.1:{it.getsockname()[1]}" for name, it in sockets.items()}
    flags = [f"--{name}host-port={address}" for name, address in addresses.items()]
    flags.append(f"--reporter.grpc.host-port={addresses['collector.grpc-server.']}")
    process = subprocess.Popen([program, *flags], env={"JAEGER_DISABLED": "true"}, stderr=subprocess.PIPE, text=True)
    try:
        assert any('"status":"ready"' in said for said in process.stderr)
        yield f"http://{addresses['query.http-server.']}", f"http://{addresses['collector.zipkin.']}/api/v2/spans"
    finally:
        process.kill()
        process.wait()


def test_jaeger(jaeger, trace_sets):
    url, intake = jaeger
    spans, now = json.loads((trace_sets / "forms/zipkin-v2.json").read_text()), int(time.time() * 1e6)
    shift = now - 10**9 - spans[0]["timestamp"]
    spans = [it | {"timestamp": it["timestamp"] + shift} for it in spans]
    busy = {"id": "1" * 16, "name": "turn", "duration": 5, "localEndpoint": {"serviceName": "other"}}
    busy["tags"] = {"gen_ai.conversation.id": "busy"}
    spans += [busy | {"traceId": f"{n:032x}", "timestamp": now - n * 1000} for n in range(1, 238)]
    urllib.request.urlopen(
        urllib.request.Request(intake, json.dumps(spans).encode(), {"Content-Type": "application/json"})
    )
    for _ in range(50):  # it stores them from a queue
        listing = call("trace", "--url", url, "--json")
        if listing.code == 0 and listing.data["spans"] == len(spans):
            break
        time.sleep(0.1)
    assert [(it["thread_id"], it["traces"]) for it in listing.data["runs"]] == [("busy", 237), (THREAD, 2)]
    report = call("trace", "--url", url, "--thread-id", THREAD, "--json").data
    assert (report["spans"], len(report["nodes"]), report["tokens"]["input"]) == (32, 17, 1500)
    assert report["nodes"][-3]["outcome"] == "interrupted" and "(Jaeger, searched from" in report["source"]
    assert call("trace", "--url", url, "--trace-id", spans[0]["traceId"], "--json").data["spans"] == 29
    few = call("trace", "--url", url, "--thread-id", "busy", "--max-traces", "7", "--json").data
    assert {int(it["trace_id"], 16) for it in few["traces"]} == {*range(1, 8)} and "--max-traces" in few["skipped"][0]
    assert call("trace", "--url", url, "--thread-id", THREAD, "--since", "1m").is_refusal(2, "--since")
    assert call("trace", "--url", url, "--trace-id", "f" * 32).is_refusal(2, "0 traces")
    assert call("trace", "--url", url, "--trace-id", "no-such-trace").is_refusal(2, "0 traces")
    assert call("trace", "--url", url, "--service", "nope").is_refusal(2, "support-agent")


@contextlib.contextmanager
def mock_server(answer):
    """`answer(path, query, headers)` gives a JSON value, or a status and headers, or None for 404."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            reply = answer(address.path, dict(parse_qsl(address.query)), self.headers)
            status, headers = reply if isinstance(reply, tuple) else (404 if reply is None else 200, {})
            with contextlib.suppress(OSError):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(reply if status == 200 else self.headers["Authorization"]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("has_v2", [True, False])
def test_tempo(has_v2):
    starts = {n: int(time.time()) - 7 * n for n in range(1, 131)}

    def tempo(path, query, _):
        if path == "/api/search":
            assert 'span.session.id = "a\\"b"' in query["q"] and int(query["end"]) - int(query["start"]) <= 168 * 3600
            found = [n for n, start in starts.items() if int(query["start"]) <= start <= int(query["end"])]
            page = sorted(found, key=lambda n: n % 7)[: int(query["limit"])]
            return {"traces": [{"traceID": f"{n:x}", "startTimeUnixNano": f"{starts[n] * 10**9}"} for n in page]}
        if path.startswith("/api/v2/traces/" if has_v2 else "/api/traces/"):
            number = int(path.rpartition("/")[2], 16)
            document = json.loads(line(span(1, trace=number, at=9 * number, session__id='a"b', **tokens(1))))
            status = {"status": "PARTIAL"} if number == 5 else {}
            return {"trace": document, **status} if has_v2 else {"batches": document["resourceSpans"]}
        return {"tagNames": []} if path == "/api/search/tags" else None

    with mock_server(tempo) as url:
        report = call("trace", "--url", url, "--thread-id", 'a"b', "--json").data
    assert (report["tokens"]["input"], "(Tempo" in report["source"]) == (130, True)
    assert ["only in part" in it for it in report["skipped"]] == [True] * has_v2


def test_a_server_in_the_settings_is_joined_with_one_thread():
    spans = json.loads(line(span(1, session__id="t1", **chat([said("user", "Hi")], said("assistant", "Hello")))))
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    Path("chats.jsonl").write_text(json.dumps({"thread_id": "t1", "messages": messages}))

    def jaeger(path, query, _):
        return {"/api/v3/traces": {"result": spans}, "/api/v3/services": {"services": ["agent"]}}.get(path)

    with mock_server(jaeger) as url:
        Path("agent-debug.toml").write_text(f'traces = "{url}"\nactivity.files = "chats.jsonl"')
        spent = call("tokens", "--thread-id", "t1", "--json").data
    assert "+ traces in " in spent["source"]
    assert spent["model_calls"] == 1
    assert spent["tokens"]["input"] == 10


def test_tempo_is_searched_a_week_at_a_time():
    windows = []

    def tempo(path, query, _):
        windows.extend([(int(query["start"]), int(query["end"]))] if path == "/api/search" else [])
        return {"traces": []} if path.startswith("/api/search") else None

    with mock_server(tempo) as url:
        assert call("trace", "--url", url, "--since", "20d").is_refusal(3, "has no traces")
    assert len(windows) == 3 and all(end - start <= 168 * 3600 for start, end in windows)
    assert windows[0][1] - windows[2][0] >= 20 * 86400 and windows[0][0] <= windows[1][1]


@pytest.mark.parametrize("attribute", [{"session.id": "t1"}, {"metadata": '{"thread_id": "t1"}'}])
def test_jaeger_with_only_its_v3_api(attribute):
    document = json.loads(line(span(1, **attribute, **tokens(23)), span(1, trace=2, **tokens(5))))

    def jaeger(path, query, _):
        if path == "/api/v3/traces" and query["query.service_name"] == "agent" and query["query.start_time_min"]:
            return {"result": document} if json.loads(query.get("query.attributes", "{}")) in ({}, attribute) else None
        return {"services": ["agent"]} if path == "/api/v3/services" else None

    with mock_server(jaeger) as url:
        assert call("trace", "--url", url, "--thread-id", "t1", "--json").data["tokens"]["input"] == 23


def test_phoenix_with_paging_and_a_token(trace_sets):
    saved = json.loads((trace_sets / "forms/phoenix-spans.json").read_text())["data"]

    def phoenix(path, query, headers):
        if headers["Authorization"] != "Bearer s3cret":
            return 401, {}
        if path == "/v1/projects/UHJvamVjdDox/spans":
            is_thread = query.get("attribute") == f'session.id:"{THREAD}"'
            found = [it for it in saved if is_thread or it["context"]["trace_id"] == query.get("trace_id")]
            start = int(query.get("cursor", 0))
            return {"data": found[start : start + 10], "next_cursor": str(start + 10) if found[start + 10 :] else None}
        return (
            {"data": [{"name": "default", "id": "UHJvamVjdDox"}], "next_cursor": None}
            if path == "/v1/projects"
            else None
        )

    with mock_server(phoenix) as url:
        Path(".env").write_text("AGENT_DEBUG_TRACE_HEADERS='Authorization: Bearer wr0ng'")
        refused = call("trace", "--url", url)
        assert refused.is_refusal(3, "401", "AGENT_DEBUG_TRACE_HEADERS") and "wr0ng" not in refused.err
        Path(".env").write_text("AGENT_DEBUG_TRACE_HEADERS=Authorization=Bearer%20s3cret,X-Scope-OrgID=1")
        report = call("trace", "--url", url, "--thread-id", THREAD, "--json").data
    assert (report["spans"], len(report["nodes"]), report["tokens"]["input"]) == (32, 17, 1500)


def test_tempo_is_searched_as_far_back_as_it_keeps_traces():
    start = int(time.time()) - 13 * 86400

    def tempo(path, query, _):
        if path == "/api/search":
            return {"traces": [{"traceID": "1"}] if int(query["start"]) <= start <= int(query["end"]) else []}
        return json.loads(line(span(1, **tokens(23)))) if path.startswith("/api/v2/traces/") else None

    with mock_server(tempo) as url:
        assert call("tokens", "--url", url, "--server", "tempo", "--json").data["tokens"]["input"] == 23


@pytest.mark.parametrize("filters_by_trace", [False, True], ids=["before 13.9", "before 14.9"])
def test_a_phoenix_that_ignores_filters(filters_by_trace):
    def saved(number):
        attributes = {"session.id": "old" if number < 7 else "busy", "llm.token_count.prompt": 1}
        times = dict.fromkeys(("start_time", "end_time"), f"2026-05-01T10:{number:02}:00Z")
        context = {"trace_id": f"{number + 1:032x}", "span_id": "1" * 16}
        return {"context": context, "span_kind": "LLM", "attributes": attributes, **times}

    spans = [saved(number) for number in reversed(range(40))]
    whole_passes = []

    def phoenix(path, query, _):
        if path == "/v1/projects":
            return {"data": [{"name": "default", "id": "p"}]}
        wanted = query.get("trace_id") if filters_by_trace else None
        found = [one for one in spans if wanted in (None, one["context"]["trace_id"])]
        start = int(query.get("cursor", 0))
        whole_passes.extend([query] if start == 30 else [])
        return {"data": found[start : start + 10], "next_cursor": str(start + 10) if found[start + 10 :] else None}

    with mock_server(phoenix) as url:
        flags = "--url", url, "--server", "phoenix", "--max-traces", 10
        report = call("trace", *flags, "--thread-id", "old", "--json").data
    assert report["tokens"]["input"] == 7
    assert report["skipped"] == []
    assert len(whole_passes) == (1 if filters_by_trace else 2)


def test_a_server_that_is_slow_redirects_or_is_something_else():
    asked = []
    with mock_server(lambda *request: asked.append(request)) as other:
        with mock_server(lambda *_: (302, {"Location": other})) as url:
            assert call("trace", "--url", url).is_refusal(3, "redirects are not followed") and not asked
        assert call("trace", "--url", other).is_refusal(3, "does not answer as Jaeger, Tempo or Phoenix")
    with mock_server(lambda *_: time.sleep(0.5)) as url:
        assert call("trace", "--url", url, "--timeout", "50ms").is_refusal(3, "within 0.05 s")
    with mock_server(lambda *_: {"data": 7}) as url:
        assert call("trace", "--url", url, "--server", "phoenix").is_refusal(3, "did not answer as Phoenix")


def test_receive(trace_sets):
    Path("traces.jsonl").write_text('{"cut')
    command = [sys.executable, script_of("trace"), "receive"]
    process = subprocess.Popen([*command, "--port", "0"], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    try:
        address = urlsplit(process.stdout.readline().split()[1])

        def post(body, kind="application/x-protobuf", **headers):
            connection = http.client.HTTPConnection(address.netloc)
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("POST", "/v1/traces", body, {"Content-Type": kind, **headers})
            return connection.getresponse().status

        assert address.hostname == "127.0.0.1"
        assert (
            post(gzip.compress((trace_sets / "langsmith/trace.otlp.pb").read_bytes()), Content_Encoding="gzip") == 200
        )
        assert post(iter([line(span(1, **tokens(3))).encode()]), "application/json") == 200  # sent in chunks
        assert [post(b"\n\x7fcut"), post(b"", "text/plain"), post(b"", Origin="null")] == [400, 415, 403]
        assert post(gzip.compress(bytes(70 * 2**20), 1), Content_Encoding="gzip") == 413
        assert run([*command, "--port", address.port]).is_refusal(2, "cannot listen")
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    assert [it["spans"] for it in call("trace", "--json").data["runs"]] == [32, 1]
    assert run([*command, "--out", "new", "--", "sh", "-c", "exit 7"]).code == 7
    assert os.stat("new").st_mode & 0o777 == 0o600
