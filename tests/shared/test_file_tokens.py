"""The tokens of logs and traces: equal only for equal threads, and kept while other threads change."""

import sys
from pathlib import Path

import pytest

from file_sources import IMPORTS, as_lines, coding_agent, read, write
from logs import when
from support import run_cold
from tracing import agent, line, span, tool

PRINT_TOKENS = "import sys, file_sources; print(file_sources.read(sys.argv[1]).tokens)"


def tokens(way, **options):
    return dict(read(way, **options).tokens)


def call(thread_id, number, **more):
    return {"thread_id": thread_id, "time": when(number), "tool": "look", "arguments": {"n": number}, **more}


def traced(thread_id, trace, result):
    return line(span(1, trace=trace, **tool("look", result), **{"session.id": thread_id})).encode()


@pytest.mark.parametrize("way", ["files", "traces"])
def test_another_process_gives_the_same(way, trace_sets):
    write("traces.pb", (trace_sets / "openinference-double/trace.otlp.pb").read_bytes())
    if way == "files":
        for number, data in enumerate([*coding_agent("claude_code"), *coding_agent("codex")]):
            write(f"{number}.jsonl", data)
    environment = {**IMPORTS, "PYTHONHASHSEED": "7"}
    other = run_cold([sys.executable, "-c", PRINT_TOKENS, way], cwd=Path.cwd(), env=environment)
    assert other.lines == [str(read(way).tokens)]


def test_a_thread_of_rows_keeps_its_token_when_the_pages_fall_otherwise():
    rows = as_lines(call(f"t{number % 7}", number, result="found") for number in range(300))
    write("b.jsonl", rows)
    before = tokens("files")
    write("a.jsonl", as_lines(call("other", number, result="found") for number in range(45)))
    write("b.jsonl", rows + as_lines([call("t3", 300, result="found")]))
    after = tokens("files")
    assert [name for name in before if after[name] != before[name]] == ["t3"]


def test_another_threads_row_may_change_what_a_call_without_a_result_means():
    write("log.jsonl", as_lines([call("a", 1, call_id="c1")]))
    before = read("files")
    write("log.jsonl", as_lines([call("a", 1, call_id="c1"), call("b", 2, call_id="c2", result="found")]))
    after = read("files")
    assert [found.threads[0].events[0].outcome for found in (before, after)] == ["unknown", "unanswered"]
    assert after.tokens[0] != before.tokens[0]


def test_a_span_that_is_edited_changes_only_its_thread():
    write("traces.jsonl", traced("a", 1, "found") + traced("b", 2, "found"))
    before = tokens("traces")
    write("traces.jsonl", traced("a", 1, "found") + traced("b", 2, "fount"))
    after = tokens("traces")
    assert [name for name in before if after[name] != before[name]] == ["b"]


def test_the_nodes_that_the_user_names_count():
    write("traces.jsonl", traced("a", 1, "found"))
    Path("agent-debug.toml").write_text('span_nodes = {span = "first"}')
    before = tokens("traces")
    Path("agent-debug.toml").write_text('span_nodes = {span = "second"}')
    assert tokens("traces") != before


def test_an_inner_thread_that_the_store_gets_changes_the_outer_one():
    outer = span(1, **agent("desk"), **{"session.id": "outer"})
    inner = span(2, 1, **tool("look", "found"), **{"session.id": "inner"})
    write("traces.jsonl", line(outer, inner).encode())
    assert tokens("beside", stored={"inner"})["outer"] != tokens("beside")["outer"]
