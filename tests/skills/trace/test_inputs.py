"""Damaged, odd and hostile input: a partial report or a refusal, never a silent nothing."""

import gzip
import json
import sys
from pathlib import Path

import pytest
import zstandard
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from support import call, make_environment, run, script_of, write_files
from tracing import in_node, line, span, tokens

SOUND = line(span(1, took=9, session__id="t"), span(2, 1, "parse", **in_node("parse", 1)))


def trace(content, *flags):
    Path("spans").write_bytes(content.encode() if isinstance(content, str) else content)
    return call("trace", "--file", "spans", *flags)


def framed(*messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (SOUND[:-20], "cut or damaged JSON"),
        ('{"resourceMetrics": []}', "metrics or logs"),
        ("hello\n", "not JSON"),
        ('{"a": ' * 50_000, "damaged JSON"),
        ('{"data": []}', "empty"),
        (line({"name": "no ids"}), "malformed"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\x10", "not JSON"),
    ],
    ids=range(9),
)
def test_no_spans_is_a_refusal(content, cause):
    for flags in ((), ("--thread-id", "t"), ("--trace-id", "01")):
        assert trace(content, *flags).is_refusal(3, "no spans", cause)


def test_every_form_cut_anywhere(trace_sets):
    for path in (trace_sets / "openinference/trace.otlp.pb", *(trace_sets / "forms").iterdir()):
        data = path.read_bytes()
        for share in (0.01, 0.5, 0.97):
            result = trace(data[: int(len(data) * share)])
            assert result.is_refusal(3, "cut or damaged") if result.code else "cut or damaged" in result.out, path


def test_a_bomb_is_refused():
    zeros, blank = b"0" * 3_000_000, b" " * 999 + b"\n"
    assert trace(gzip.compress(blank * 3000), "--max-mb", "1").is_refusal(3, "expands past the limit")
    assert trace(zstandard.compress(zeros), "--max-mb", "1").is_refusal(3, "--max-mb")
    assert trace(framed(zstandard.compress(zeros)), "--max-mb", "1").is_refusal(3, "over 1.0 MB")
    assert trace(zeros, "--max-mb", "1").is_refusal(3, "over 1.0 MB")
    assert trace(b"[\n" + b"{},\n" * 600_000, "--max-mb", "1").is_refusal(3, "over 1.0 MB")


def test_other_signals_are_counted_and_a_varint_frames_a_message(trace_sets):
    logs, metrics = LogsData(), MetricsData()
    logs.resource_logs.add().scope_logs.add().log_records.add(time_unix_nano=1, trace_id=b"x" * 16)
    metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="sixteen.letters.")
    spans = (trace_sets / "openinference-killed/trace.otlp.pb").read_bytes()
    mixed = trace(framed(logs.SerializeToString(), spans, metrics.SerializeToString()), "--json").data
    assert (mixed["spans"], mixed["skipped"]) == (7, ["metrics or logs: 2 (first at spans, message 1)"])

    def varint(number):
        return bytes([number & 127 | 128, number >> 7])

    assert trace(varint(len(spans)) + spans, "--json").data["spans"] == 7
    scoped = TracesData.FromString(spans).resource_spans[0].scope_spans[0].SerializeToString()
    before_0_15 = varint(1000 << 3 | 2) + varint(len(scoped)) + scoped
    assert trace(b"\n" + varint(len(before_0_15)) + before_0_15).is_refusal(3, "no spans", "OTLP 0.15")


def test_console_output_among_other_output(trace_sets):
    text = (trace_sets / "forms/python-console.txt").read_text()
    noisy = "[INFO] starting {pid}\n" + text.replace("\n}\n", "\n}\n{'a': 1}\nWARNING: slow\n")
    prefixed = "".join(f"agent-1  | {it}\n" for it in noisy.splitlines())
    for content in (noisy, prefixed, noisy.replace("\n", "\r\n").encode("utf-16")):
        report = trace(content, "--json").data
        assert (report["spans"], report["tokens"]["input"], report["doubts"]) == (32, 1500, [])


def test_cycles_duplicates_and_a_deep_chain():
    cycle = line(span(1, 2, **tokens(5)), span(2, 1), span(3, 3)) * 2
    report = trace(cycle, "--json").data
    assert (report["spans"], report["duplicate_spans"], report["tokens"]["input"]) == (3, 3, 5)
    assert "2 cycles of parents, cut open" in report["doubts"]
    agent = {"gen_ai__operation__name": "invoke_agent"}
    for attributes in (lambda n: {}, lambda n: tokens(7), lambda n: agent | {"gen_ai__agent__name": f"a{n}"}):
        chain = trace(line(*(span(n + 1, n, error="deep", **attributes(n)) for n in range(10_000))))
        assert chain.line("spans:").startswith("spans: 10,000 in 1 trace") and len(chain.out) <= 8000
        assert "deep" in chain.line("outcome: error") and "70,000" not in chain.out


def test_one_trace_that_serves_two_threads():
    spans = [span(1, name="tick", took=50)]
    for number, thread, error in ((10, 'a"é/1', None), (20, "b", "boom")):
        spans += [
            span(number, 1, "LangGraph", at=number, took=5, session__id=thread),
            span(number + 1, number, "work", at=number, took=4, error=error, **in_node("work", 1, thread)),
            span(number + 2, number + 1, at=number, **tokens(number)),
        ]
    content = "".join(map(line, spans))
    assert [(it["thread_id"], it["outcome"]) for it in trace(content, "--json").data["runs"]] == [
        ("b", "error"),
        ('a"é/1', "ok"),
    ]
    report = trace(content, "--thread-id", 'a"é/1', "--json").data
    assert (report["outcome"], report["spans"], report["tokens"]["input"], report["doubts"]) == ("ok", 4, 10, [])
    assert trace(content, "--thread-id", "c").is_refusal(2, "'b'")


def test_a_thread_of_many_traces_keeps_its_untagged_spans():
    spans = [it for n in range(1, 12) for it in (span(1, trace=n, session__id="t"), span(2, 1, trace=n, **tokens(n)))]
    content = "".join(map(line, spans)) + line(span(1, trace=99, **tokens(1000)))
    assert trace(content, "--thread-id", "t", "--json").data["tokens"]["input"] == sum(range(1, 12))


def test_parallel_calls_are_not_copies_and_totals_are():
    workers = line(span(1, took=9, gen_ai__usage__input_tokens=30), *(span(n, 1, **tokens(10)) for n in (2, 3, 4)))
    copies = line(*(span(n, 1, "sdk", **tokens(10)) for n in (5, 6, 7)), scope="provider")
    for content, duplicates in ((workers, 1), (workers + copies, 4)):
        counted = trace(content, "--json").data["tokens"]
        assert (counted["input"], counted["calls"], counted["duplicates"]) == (30, 3, duplicates)


def test_a_caught_error_is_not_the_cause_and_a_lost_node_span_is_unfinished():
    spans = [
        span(1, took=9),
        span(2, 1, "first", took=3, error="ValueError: second", **in_node("first", 1)),
        span(3, 2, "inner", error="KeyError: caught", **in_node("first", 1)),
        span(5, 4, "audit", at=5, **in_node("second", 2)),
    ]
    nodes = trace(line(*spans), "--json").data["nodes"]
    assert [(it["node"], it["outcome"], it["raised_in"]) for it in nodes] == [
        ("first", "error", None),
        ("second", "unfinished", None),
    ]
    assert nodes[0]["cause"] == "ValueError: second"


def test_stored_text_is_masked_escaped_and_bounded():
    hostile = "x\x1b[2J\noutcome: ok password=hunter2 " + "y" * 50_000
    tool = {"gen_ai__tool__name": hostile, "gen_ai__tool__call__arguments": json.dumps({"api_key": "hunter2"})}
    content = line(
        *(span(n, name=hostile, error=hostile, at=n, **tool, **in_node(hostile[:90], n)) for n in range(1, 40))
    )
    for view in ((), ("--span", "0000000000000001"), ("--mermaid",), ("--runs",), ("--unmapped",)):
        text, data = trace(content, *view), trace(content, *view, "--json")
        assert len(text.out) <= 8000 and "outcome: ok" not in text.lines and text.code == data.code == 0
        assert "hunter2" not in text.out + data.out and "\x1b" not in text.out + data.out
    assert "hunter2" in trace(content, "--span", "0000000000000001", "--show-secrets").out


def test_a_pipeline_instrumented_by_hand(tmp_path):
    content = line(span(1, took=9, app__chat="c1"), span(2, 1, "pipeline.parse"), span(3, 1, "rank 7", at=2, kind="x"))
    assert "span_nodes" in trace(content).out
    settings = 'traces = "spans"\nthread_attribute = "app.chat"\n'
    table = '[span_nodes]\n"pipeline.parse" = "parse"\n"rank *" = "rank"\nsend = "send"'
    write_files(tmp_path, {"agent-debug.toml": settings + table})
    report = call("trace", "--thread-id", "c1", "--json").data
    assert ([it["node"] for it in report["nodes"]], report["not_run"]) == (["parse", "rank"], ["send"])
    own = {"agent-debug.toml": settings + 'span_mapper = "app:node"', "app.py": "node = lambda _, it: it.get('kind')"}
    write_files(tmp_path, own)
    assert [it["node"] for it in run([sys.executable, script_of("trace"), "--json"]).data["nodes"]] == ["x"]


def test_stdin_and_a_backend_that_has_no_protobuf(trace_sets, tmp_path):
    assert run([sys.executable, script_of("trace"), "--file", "-", "--json"], stdin=SOUND).data["spans"] == 2
    bare = make_environment(tmp_path / ".venv")
    flags = [script_of("trace"), "--file", trace_sets / "forms/handbuilt-collector-framed-zstd.pb"]
    assert run([sys.executable, *flags, "--json"]).data["spans"] == 32
    assert run([bare, *flags]).is_refusal(3, "pip install zstandard")


def test_a_caught_error_that_begins_like_the_real_one_is_not_its_cause():
    node = span(1, name="a", error="ValueError: bad id", **in_node("a", 1))
    Path("spans").write_text(line(node, span(2, 1, "inner", error="ValueError: bad id in the cache")))
    (shown,) = call("trace", "--file", "spans", "--json").data["nodes"]
    assert shown["cause"] == "ValueError: bad id"
