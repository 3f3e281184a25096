"""An answer of "none" or "ok" needs evidence."""

import contextlib
import json
import sqlite3
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support import call, run, script_of, write_files
from tracing import in_node, line, span


def rows(*results, tool="look", zone="Z", hours=0):
    moment = (datetime.now(UTC) + timedelta(hours=hours)).replace(tzinfo=None).isoformat() + zone
    usage = {"input_tokens": 5, "output_tokens": 1}
    made = (
        {"run": "r", "time": moment, "tool": tool, "arguments": {"n": n}, "result": it} for n, it in enumerate(results)
    )
    return "".join(json.dumps(row | usage) + "\n" for row in made)


def monitor(*flags, **options):
    (agent,) = run([sys.executable, script_of("monitor"), "--json", *flags], **options).data["agents"]
    return {check["name"]: check for check in agent["checks"]}


@pytest.mark.parametrize("skill", ["loops", "tool-calls", "tokens"])
def test_lost_lines_fail_a_check_and_a_half_written_last_line_does_not(skill):
    Path("cut.jsonl").write_text(rows("a") + '{"run": "r", "tool": "lo\n' + rows("b"))
    Path("live.jsonl").write_text(rows("a", "b") + '{"run": "r", "tool": "lo')
    cut = call(skill, "--file", "cut.jsonl", "--check")
    assert cut.code == 3 and "cut or damaged JSON: 1" in cut.err
    assert call(skill, "--file", "live.jsonl", "--check").code == 0


def test_the_monitor_says_unknown():
    Path("cut.jsonl").write_text(rows("a") + '{"run": "r", "tool": "lo\n' + rows("b"))
    Path("local.jsonl").write_text(rows("a", zone="", hours=-8))
    Path("errors.jsonl").write_text(rows("Error: what?"))
    Path("fine.jsonl").write_text(rows("Error: busy", "found"))
    assert monitor("--file", "cut.jsonl")["loop"]["status"] == "unknown"
    assert "--timezone" in monitor("--file", "local.jsonl", env={"TZ": "America/Los_Angeles"})["loop"]["detail"]
    assert [monitor("--file", it)["invented tool"]["status"] for it in ("errors.jsonl", "fine.jsonl")] == [
        "unknown",
        "ok",
    ]
    assert [call("tool-calls", "--file", it, "--check").code for it in ("errors.jsonl", "fine.jsonl")] == [3, 0]


@pytest.mark.parametrize("name", ["calls", "seen"])
def test_rows_that_row_level_security_hides(name, database):
    database.sql("CREATE TABLE calls AS SELECT 'look' AS tool, '{}' AS arguments, 'ok' AS result")
    database.sql("ALTER TABLE calls ENABLE ROW LEVEL SECURITY")
    database.sql("CREATE POLICY some_rows ON calls USING (true)")
    database.sql("CREATE VIEW seen AS TABLE calls")
    shown = call("loops", "--table", name, "--db", database.url, "--check")
    assert shown.code == 3 and "row-level security" in shown.line("warning:")
    assert call("loops", "--table", name, "--db", database.owner_url, "--check").code == 0


@pytest.mark.parametrize(
    "document",
    [
        {"steps": [{"message": "", "tool_calls": [{"function_name": "a", "arguments": {}}], "observation": {"x": 1}}]},
        [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "", "toolInvocations": [{"n": "a"}]}],
        [{"role": "assistant", "content": [{"type": "tool-invocation", "name": "a"}]}],
        [{"tool_name": "a", "tool_call_id": "1"}, {"observation": {"text": "done"}, "action_id": "1"}],
    ],
)
def test_a_format_that_is_not_known_is_refused(document):
    Path("log.json").write_text(json.dumps(document))
    assert call("tool-calls", "--file", "log.json").is_refusal(3, "a format that is not known")


@pytest.mark.parametrize(
    ("reply", "is_refusal"),
    [
        ("Error: Cannot execute 'tidy': unknown command.", True),
        ("Error: could not find tool `tidy`", True),
        ('Error: Function "tidy" is not registered', True),
        ("Error: unrecognized action: tidy", True),
        ("tidy is not a known function", True),
        ("Nobody handles TIDY here", True),
        ("Error: unknown tool: other", False),
        ("Error: tidy failed: file not found", False),
    ],
)
def test_wordings_of_a_refusal(reply, is_refusal, tmp_path):
    write_files(tmp_path, {"agent-debug.toml": 'unknown_tool_replies = ["nobody handles {tool}"]'})
    Path("log.jsonl").write_text(rows(reply, tool="tidy"))
    unknown = call("tool-calls", "--file", "log.jsonl", "--json").data["unknown"]
    assert [it["tool"] for it in unknown] == (["tidy"] if is_refusal else [])


def test_a_gap_in_the_counts_and_a_fork_without_its_parent_are_named():
    Path("gap.csv").write_text("run,tool,input_tokens,output_tokens\nr,a,5,1\nr,a,n/a,1\n")
    assert "no count of input tokens: 1" in call("tokens", "--file", "gap.csv").line("not in the source:")
    meta = {"type": "session_meta", "payload": {"id": "child", "forked_from_id": "parent"}}
    Path("fork.jsonl").write_text(json.dumps(meta) + "\n")
    assert "forked_from_id is parent" in call("tokens", "--file", "fork.jsonl").line("skipped:")


def turn(tool, arguments, result, reply):
    asked = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": tool, "arguments": arguments}}]}
    answer = {"role": "tool", "tool_call_id": "1", "content": result}
    return [{"role": "user", "content": "Go."}, asked, answer, {"role": "assistant", "content": reply}]


def test_a_failure_is_shown_with_its_own_turns_reply_and_filters_narrow_everything():
    Path("log.json").write_text(json.dumps([*turn("pay", {}, "Error: down", "Paid!"), *turn("look", {}, "ok", "Bye.")]))
    report = call("tool-calls", "--file", "log.json", "--json").data
    assert report["endings"][0]["final_message"] == "Paid!"
    narrowed = call("tool-calls", "--file", "log.json", "--tool", "look", "--json").data
    assert (narrowed["calls"], narrowed["endings"], [it["tool"] for it in narrowed["tools"]]) == (1, [], ["look"])


def test_a_loops_place_is_its_own_first_call():
    lines = [{"turn": 1, "arguments": {"q": "early"}}, *({"turn": 2, "arguments": {"q": n}} for n in range(4))]
    Path("log.jsonl").write_text(
        "".join(json.dumps({"tool": "grep", "result": "Error: x", **it}) + "\n" for it in lines)
    )
    (loop,) = call("loops", "--file", "log.jsonl", "--json").data["loops"]
    assert (loop["arguments"], loop["first_where"], loop["last_where"]) == ({"q": 0}, "log.jsonl:2", "log.jsonl:5")


def test_lost_spans_fail_a_trace_check():
    good = [line(span(1, trace=number, **in_node("a", 1, f"t{number}"))) for number in (1, 2)]
    Path("whole.jsonl").write_text("".join(good))
    Path("cut.jsonl").write_text(f"{good[0]}{good[0][:90]}\n{good[1]}")
    for view in ([], ["--thread-id", "t1"]):
        assert [call("trace", "--file", it, "--check", *view).code for it in ("whole.jsonl", "cut.jsonl")] == [0, 3]


@pytest.mark.parametrize(("result", "count"), [('{"ok": false}', 1), ('{"ok": true}', 0), ("Error: in a log", 0)])
def test_a_flag_of_success_says_only_that_the_tool_did_not_raise(result, count):
    asked = {"type": "tool_use", "id": "1", "name": "refund", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "1", "content": result, "is_error": False}
    log = [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [answer]}]
    Path("log.json").write_text(json.dumps(log))
    assert sum(it["count"] for it in call("failures", "--file", "log.json", "--json").data["groups"]) == count


def test_the_source_that_is_named_is_the_one_that_is_read(database):
    Path("agent-debug.toml").write_text('activity.source = "traces"')
    assert call("failures", "--db", database.restore("py1_3").url, "--json").data["groups"]
    Path("agent-debug.toml").write_text('activity.source = "trace"')
    assert call("failures").is_refusal(2, "activity.source", "traces")
    with contextlib.closing(sqlite3.connect("c.db")) as connection:
        connection.execute("CREATE TABLE t (n)")
    assert call("failures", "--file", "c.db").is_refusal(2, "SQLite", "--db")


@pytest.mark.parametrize(("error", "kinds"), [("BadRequestError: too long", ["error"]), (None, ["reply"])])
def test_a_model_call_that_raised_is_no_empty_reply(error, kinds):
    empty = {"openinference__span__kind": "LLM", "llm__output_messages__0__message__role": "assistant"}
    spans = span(1, name="a", error=error, **in_node("a", 1)), span(2, 1, error=error, **empty)
    Path("spans.jsonl").write_text(line(*spans))
    assert [it["kind"] for it in call("failures", "--file", "spans.jsonl", "--json").data["groups"]] == kinds
