import gzip
import json
from pathlib import Path

import pytest

from support import call, write_files
from tracing import line, span, tokens


def spans_of(thread_id, given, trace=1):
    return line(span(1, trace=trace, session__id=thread_id, **tokens(given)))


def test_rotated_and_compressed_files_are_read_together():
    write_files(Path(), {"var/otel.jsonl": spans_of("a", 100), "var/otel.jsonl.1": spans_of("b", 20, trace=2)})
    Path("var/otel.jsonl.2.gz").write_bytes(gzip.compress(spans_of("c", 3, trace=3).encode()))
    assert call("tokens", "--json").data["tokens"]["input"] == 123


def test_a_file_is_told_by_its_content_and_the_trace_skill_reads_it():
    write_files(Path(), {"logs/worker.out": spans_of("a", 100), "logs/traces.json": '{"spans": 3}'})
    assert call("trace").out.startswith("source: logs/worker.out (OTLP/JSON; found in the backend's folder)")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tests/traces.jsonl", spans_of("a", 1)),
        ("examples/var/traces.jsonl", spans_of("a", 1)),
        ("var/otel-metrics.json", json.dumps({"resourceMetrics": [{"scopeMetrics": []}]})),
        ("var/app.log", json.dumps({"message": spans_of("a", 1)})),
        ("var/traces.jsonl", ""),
    ],
)
def test_a_look_alike_is_no_source(name, content):
    write_files(Path(), {name: content})
    assert "no log is named, and no database was found" in call("tokens").err


@pytest.mark.parametrize("name", ["traces.jsonl", "var/traces.jsonl"])
def test_a_setting_switches_it_off(name):
    write_files(Path(), {name: spans_of("a", 1), "agent-debug.toml": "traces = false"})
    assert "no log is named, and no database was found" in call("tokens").err
    assert "traces: switched off" in call("doctor").out


def test_traces_are_read_where_the_database_holds_no_store(database):
    write_files(Path(), {"var/traces.jsonl": spans_of("a", 7), ".env": f"DATABASE_URL={database.url}"})
    assert call("tokens", "--json").data["tokens"]["input"] == 7


def test_they_do_not_stand_in_for_a_database_that_is_down():
    write_files(Path(), {"var/traces.jsonl": spans_of("a", 7), "agent-debug.toml": 'db = "gone.db"'})
    assert call("tokens").code != 0
