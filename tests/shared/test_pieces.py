"""With a memory, files give what a plain reading gives, and only what is new in them is parsed."""

import csv
import gzip
import io
import json
import os
import random
import sys
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from _shared.errors import Unreadable
from _shared.events import pieces
from _shared.logs.files import LogFiles
from _shared.logs.rows import Rows
from _shared.spans import json_forms
from file_sources import FOLDER, IMPORTS, KeptInPickles, as_lines, coding_agent, opened, read, read_or_refusal, write
from logs import when
from support import ROOT, run_cold
from tracing import agent, line, span, tool

SEEDS = range(int(os.environ.get("AGENT_DEBUG_ROUNDS", "2")))
SAID = "Zoë said"
ODD_CELLS = [
    {"time": f"{SAID} no time"},
    {"time": "2026-03-01 12:00:00"},
    {"time": "25/03/2026 12:00"},
    {"status": "cancelled"},
    {"seconds": f"{SAID} a while"},
    {"result": f"{SAID}\ntwo lines"},
    {"result": None},
    {"tool": None, "call_id": None},
]


def span_lines(path):
    """A line for each span, in the order in which they ended."""
    request = MessageToDict(ExportTraceServiceRequest.FromString(path.read_bytes()))
    found = [
        (int(one["endTimeUnixNano"]), {**resource, "scopeSpans": [{**scope, "spans": [one]}]})
        for resource in request["resourceSpans"]
        for scope in resource["scopeSpans"]
        for one in scope["spans"]
    ]
    return as_lines({"resourceSpans": [resource]} for _, resource in sorted(found, key=lambda pair: pair[0]))


def nested_threads():
    outer = (span(1, trace=n, **agent("desk"), **{"session.id": f"outer{n % 2}"}) for n in range(1, 6))
    inner = (span(2, 1, trace=n, **tool("look", SAID), **{"session.id": f"inner{n}"}) for n in range(1, 6))
    return "".join(map(line, (*inner, *outer))).encode() + b'starting up\n{"resourceMetrics": [{}]}\n'


def trace_files(chance, sets):
    lines = [span_lines(sets / name / "trace.otlp.pb") for name in ("openinference-double", "otel-genai-edge")]
    names = ["handbuilt-collector.jsonl", "handbuilt-collector.jsonl.gz", "python-console.txt"]
    others = [*(sets / "forms" / name for name in names), sets / "openai-agents/trace.otlp.pb"]
    return [*lines, nested_threads(), chance.choice(others).read_bytes()]


def some_rows(chance, count=120):
    for number in range(count):
        row = {
            "thread_id": f"t{number // 10 + chance.randrange(3)}",
            "time": when(number + chance.randrange(20)),
            "call_id": f"c{number // 2}",
            "tool": "look",
            "arguments": json.dumps({"n": number}),
            "result": SAID,
            "status": None,
            "seconds": None,
            "input_tokens": number,
        }
        yield row | (chance.choice(ODD_CELLS) if chance.random() < 0.1 else {})


def as_csv(rows):
    rows = list(rows)
    text = io.StringIO("Calls in March\r\n", newline="")
    text.seek(0, io.SEEK_END)
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows([*rows, {"thread_id": "Total", "input_tokens": sum(row["input_tokens"] for row in rows)}])
    return text.getvalue().encode("utf-8-sig")


def row_files(chance, sets):
    sparse = as_lines({key: value for key, value in row.items() if value} for row in some_rows(chance, 260))
    without_results = as_lines({"thread_id": f"u{n // 9}", "tool": "look", "call_id": n} for n in range(40))
    return [sparse, without_results, as_csv(some_rows(chance)), gzip.compress(as_lines(some_rows(chance, 20)))]


def mixed_files(chance, sets):
    export = (ROOT / "tests/data/exports/format_1.jsonl").read_bytes()
    agents = [*coding_agent("claude_code"), *coding_agent("codex")]
    return chance.sample([*agents, export, as_lines(some_rows(chance)), nested_threads()], 4)


def change(chance, wholes):
    """One file grows, is cut, edited, rotated or removed."""
    number = chance.randrange(len(wholes))
    path = Path(FOLDER, f"{number}.log")
    held = path.read_bytes() if path.exists() else b""
    what = chance.choice(["grow"] * 6 + ["finish", "finish", "cut", "edit", "rotate", "remove", "nothing"])
    if what in ("grow", "finish"):
        end = len(held) + chance.randrange(len(wholes[number]) // 2) if what == "grow" else len(wholes[number])
        end = wholes[number].find(b"\n", end) + 1 or end if chance.random() < 0.5 else end
        write(path.name, held + wholes[number][len(held) : end])
    elif held and what == "cut":
        write(path.name, held[: chance.randrange(len(held))])
    elif held and what == "edit":
        place = chance.randrange(len(held))
        write(path.name, held[:place] + held[place:].replace(b"1", chance.choice([b"2", b"", b"\n", b"\xe9"]), 1))
    elif held and what == "rotate":
        path.rename(path.with_suffix(".1"))
    elif held and what == "remove":
        path.unlink()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("way", "make"),
    [
        ("traces", trace_files),
        ("beside", trace_files),
        *(("files", make) for make in (trace_files, row_files, mixed_files)),
    ],
)
def test_whatever_happens_to_the_files(way, make, seed, trace_sets, monkeypatch):
    chance = random.Random(f"{way} {seed}")
    monkeypatch.setattr(pieces, "PIECE_BYTES", chance.choice([1, 700, 16_000]))
    wholes = make(chance, trace_sets)
    memory = KeptInPickles()
    write("0.log", wholes[0][: len(wholes[0]) // 2])
    for _ in range(14):
        change(chance, wholes)
        stored = {f"inner{number}" for number in range(6) if chance.random() < 0.2}
        plain = read_or_refusal(way, stored=stored)
        if not isinstance(plain, str) and chance.random() < 0.5:
            only = [name for name, _ in plain.tokens if chance.random() < 0.3]
            assert read(way, memory, stored=stored, only=only) == read(way, stored=stored, only=only)
        else:
            assert read_or_refusal(way, memory, stored=stored) == plain
        assert SAID.encode() not in b"".join(memory.values())


def call(thread_id, number):
    return {"thread_id": thread_id, "time": when(number), "tool": "look", "arguments": number, "result": SAID}


def as_spans(calls):
    spans = (span(1, trace=1 + one["arguments"], **tool("look", SAID), session__id=one["thread_id"]) for one in calls)
    return "".join(map(line, spans)).encode()


def as_plain_csv(calls):
    return "".join(",".join(map(str, row)) + "\n" for row in [calls[0], *(one.values() for one in calls)]).encode()


GROWING = [
    ("traces", as_spans),
    ("beside", as_spans),
    ("files", as_spans),
    ("files", as_lines),
    ("files", as_plain_csv),
]
CALLS = [call(f"thread-{number // 3}-", number) for number in range(60)]


@pytest.fixture
def parsed(monkeypatch):
    """The numbers of the lines that reach a reader of spans or of rows. Each line is a piece."""
    numbers = []
    spans_in, add = json_forms.spans_in, Rows.add

    def counted_spans(document, where, *rest):
        numbers.append(int(where.rpartition(":")[2]))
        return spans_in(document, where, *rest)

    def counted_row(rows, shape, values, place, position):
        numbers.append(position)
        add(rows, shape, values, place, position)

    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)
    monkeypatch.setattr(json_forms, "spans_in", counted_spans)
    monkeypatch.setattr(Rows, "add", counted_row)
    return numbers


@pytest.mark.parametrize(("way", "spell"), GROWING)
def test_what_is_parsed(way, spell, parsed):
    def lines_parsed(only):
        parsed.clear()
        read(way, memory, only=only)
        return sorted(number - (spell is as_plain_csv) for number in parsed)

    memory = KeptInPickles()
    write("log", spell(CALLS))
    assert lines_parsed(None) == list(range(1, 61))
    assert lines_parsed([]) == []
    assert lines_parsed(["thread-1-"]) == [4, 5, 6]
    write("log", spell([*CALLS, call("thread-2-", 60), call("new", 61)]))
    # The line that was last may have been half written, so it is parsed again.
    assert lines_parsed(["thread-2-", "new"]) == [7, 8, 9, 60, 61, 62]


@pytest.mark.parametrize(("way", "spell"), GROWING)
def test_nothing_remains_of_a_thread_that_is_gone(way, spell):
    memory = KeptInPickles()
    write("log", spell(CALLS))
    read(way, memory)
    assert b"thread-7-" in b"".join(memory.values())
    write("log", spell([one for one in CALLS if one["thread_id"] != "thread-7-"]))
    read(way, memory)
    assert b"thread-7-" not in b"".join(memory.values())
    write("log", b"")
    read_or_refusal(way, memory)
    assert b"thread-" not in b"".join(memory.values())


def test_a_folder_of_coding_agents_logs_is_not_parsed_while_it_stays_the_same(monkeypatch):
    for number, data in enumerate([*coding_agent("claude_code"), *coding_agent("codex")]):
        write(f"{number}.jsonl", data)
    memory = KeptInPickles()
    first = read("files", memory, only=[])
    monkeypatch.delattr(LogFiles, "_take")
    assert read("files", memory, only=[]) == first


def test_a_span_mapper_is_asked_each_time():
    """In another process, since loading the user's code sets the guard."""
    write("log", as_spans(CALLS))
    Path("agent-debug.toml").write_text('span_mapper = "names:node"')
    tokens = set()
    for node in ("one", "another"):
        Path("names.py").write_text(f"def node(name):\n    return {node!r}\n")
        script = "from file_sources import *; print(read('traces', kept := KeptInPickles()).tokens[0][1], kept)"
        token, memory = run_cold([sys.executable, "-c", script], env=IMPORTS).lines[0].split()
        assert memory == "{}"
        tokens.add(token)
    assert len(tokens) == 2


@pytest.mark.parametrize(("way", "spell"), GROWING)
def test_a_file_that_is_rewritten_meanwhile(way, spell):
    memory = KeptInPickles()
    write("log", spell(CALLS))
    read(way, memory)
    with opened(way, memory) as (source, _, _):
        source.versions()
        write("log", spell(CALLS[3:]))
        with pytest.raises(Unreadable, match="was rewritten while it was read"):
            list(source.read(["thread-1-"]))


def test_rows_before_a_line_in_a_code_page_count_once():
    write("log", as_lines(CALLS[:2]) + as_lines(CALLS[2:3]).decode().encode("cp1252"))
    assert [len(thread.events) for thread in read("files", KeptInPickles()).threads] == [3]


def test_nothing_remains_of_traces_beside_a_store_once_their_file_is_gone():
    memory = KeptInPickles()
    write("log", as_spans(CALLS))
    read("beside", memory)
    Path(FOLDER, "log").unlink()
    assert read_or_refusal("beside", memory) == f"the folder {FOLDER} holds no files"
    assert b"thread-" not in b"".join(memory.values())
