import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logs import on, openai, rows, when
from support import call, public, write_files

POLL = ("poll", {"job": 1}, "queued")


def found(documents, *flags):
    return [(it["tool"], it["count"], it["level"]) for it in on("loops", documents, "--json", *flags).data["loops"]]


def others(count, start=0):
    return [("look", {"id": start + n}, "found") for n in range(count)]


def edit(n):
    return "edit_file", {"new": n}, "done"


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([POLL] * 3, []),
        ([POLL] * 4, [("poll", 4, "warn")]),
        ([POLL] * 5, [("poll", 5, "warn")]),
        ([POLL] * 6, [("poll", 6, "loop")]),
        ([POLL] * 101, [("poll", 101, "loop")]),
        ([it for n in range(6) for it in (POLL, *others(2, 2 * n))], [("poll", 6, "loop")]),
        ([("t", {"a": 1, "b": [2]} if n % 2 else {"b": [2], "a": 1}, "x") for n in range(6)], [("t", 6, "loop")]),
        (
            [("poll", {}, f"none at {when(n)} in {n}.2s, id {uuid.UUID(int=n)}") for n in range(6)],
            [("poll", 6, "loop")],
        ),
        ([("sh", {"try": n}, "Error: no such file") for n in range(7)], [("sh", 7, "loop")]),
        ([("sh", {}, "Error: no such file")] * 7, [("sh", 7, "loop")]),
        ([POLL, ("wait", {}, "")] * 3, [("poll", 3, "warn"), ("wait", 3, "warn")]),
        ([POLL, ("wait", {}, "")] * 2 + [POLL], []),
        ([POLL, ("wait", {}, "")] * 6, [("poll", 6, "loop"), ("wait", 6, "loop")]),
        (others(40), []),
        ([("look", {"id": str(uuid.UUID(int=n))}, "ok") for n in range(9)], []),
        ([("next_page", {}, f"rows from {20 * n}") for n in range(9)], []),
        ([("poll", {}, f"{n}% done") for n in range(9)], []),
        ([it for n in range(8) for it in (edit(n), ("test", {}, "5 passed in 0.1s"))], []),
        ([it for n in range(8) for it in (edit(n), ("test", {}, f"Exit code 1\n{9 - n} failed"))], []),
        ([it for n in range(8) for it in (edit(n), ("test", {}, "Exit code 1\n1 failed"))], [("test", 8, "warn")]),
        ([edit(1), ("test", {}, "ok")] * 7, [("edit_file", 7, "loop"), ("test", 7, "loop")]),
    ],
    ids=range(21),
)
def test_the_rule(calls, expected):
    assert found(rows(calls)) == found([openai(calls)]) == found(rows(calls)[::-1]) == expected


@pytest.mark.parametrize(
    "again",
    [
        lambda n: ({"job": 7, "attempt": n}, "status unclear"),
        lambda n: ({"job": 7, "options": {"retryCount": n}}, "ok"),
        lambda n: ({"command": f"curl localhost/jobs/7?attempt={n}"}, f"attempt {n}: queued"),
        lambda n: ({"job": 7, "nonce": f"x{n}y"}, "ok"),
        lambda n: ({"job": 7, "at": when(n)}, "ok"),
        lambda n: ({"job": 7, "n": n}, {"state": "pending"}),
        lambda n: ({"job": 7, "reason": "again " * n}, "not ready"),
        lambda n: ({"query": ("refund policy", "Policy refund")[n % 2] + "?" * n}, "No results."),
    ],
)
def test_asking_again_with_an_unchanged_result_is_a_loop(again):
    (loop,) = on("loops", rows([("ask", *again(n)) for n in range(9)], every=1), "--json").data["loops"]
    assert (loop["count"], loop["level"], loop["kind"], loop["variants"]) == (9, "loop", "similar arguments", 9)


@pytest.mark.parametrize(
    "each",
    [
        lambda n: ({"job": 7, "attempt": n}, f"{n}0% done"),
        lambda n: ({"job": n, "attempt": 1}, "pending"),
        lambda n: ({"cart": 7, "item": n}, "ok"),
        lambda n: ({"attempt_id": n}, "ok"),
        lambda n: ({"file": "a", "n": n}, "ok"),
        lambda n: ({"ticket": 7, "note": f"part {n}"}, "saved"),
        lambda n: ({"room": 7, "at": when(86400 + 1800 * n)}, "free"),
        lambda n: ({"query": f"order {n}"}, "No results."),
    ],
)
def test_a_batch_and_polling_that_progresses_are_no_loop(each):
    assert found(rows([("ask", *each(n)) for n in range(30)], every=1)) == []


def test_either_window_will_do():
    spread = [it for n in range(6) for it in (POLL, *others(12, 12 * n))]
    assert found(rows([POLL] * 6, every=3600)) == found(rows(spread)) == [("poll", 6, "loop")]
    assert found(rows(spread, every=60)) == []
    assert (
        found(rows(spread, every=60), "--window-calls", "70") == found(rows(spread, every=60), "--window", "2h") != []
    )
    long_cycle = others(7) * 6
    assert found([openai(long_cycle)]) == [("look", 6, "loop")] * 7


def test_turns_runs_thresholds_and_allowances(tmp_path):
    chat = [it for _ in range(6) for it in openai([POLL])]
    assert found([chat]) == [] and found([chat], "--across-turns") == [("poll", 6, "loop")]
    assert "--across-turns" in on("loops", [chat]).line("repeated across user turns")
    assert found([row | {"run_id": n} for n, row in enumerate(rows([POLL] * 9))]) == []
    polls = rows([POLL] * 50, every=100)
    assert found(polls, "--more-than", "60") == [("poll", 50, "warn")] and found(polls, "--allow", "po*=50") == []
    write_files(tmp_path, {"agent-debug.toml": "loop_allowances = { poll = 49 }"})
    assert found(polls) == [("poll", 50, "loop")]
    assert [on("loops", rows([("a", {}, "")] * n), "--check").code for n in (5, 6)] == [0, 1]


def test_the_classic_rule():
    calls = [("search", {"q": f"refund policy for order {n}"}, f"hit {n}") for n in range(6)]
    assert found(rows(calls)) == [] and found(rows(calls), "--rule", "similar") == [("search", 6, "loop")]
    (loop,) = on("loops", rows(calls), "--json", "--rule", "similar").data["loops"]
    assert (loop["arguments"], loop["result"], loop["first_where"]) == (*calls[0][1:], "log:1")
    assert found(rows(calls, every=300), "--rule", "similar") == []
    assert (
        found(
            rows([("search", {"q": uuid.uuid5(uuid.NAMESPACE_URL, str(n)).hex}, "") for n in range(9)]),
            "--rule",
            "similar",
        )
        == []
    )


def test_what_a_loop_cost_and_where_it_is():
    documents = rows([*others(3), *[POLL] * 7], every=30, input_tokens=100, output_tokens=11)
    report = on("loops", documents, "--json").data
    (loop,) = report["loops"]
    assert [loop[key] for key in ("tokens", "seconds", "first_where", "last_where")] == [777, 180, "log:4", "log:10"]
    assert report["runs"] == [{"run": "r", "calls": 10, "distinct": 4, "diversity": 0.4}]


def test_hidden_arguments_are_no_loop_and_no_pass():
    hidden = [{"run": "r", "tool": "poll"}] * 9
    assert on("loops", hidden).line("loops:") == "loops: unknown, with no arguments to compare"
    assert on("loops", hidden, "--check").is_refusal(3, "nothing to check")


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=30))
def test_within_one_window_the_count_decides(names):
    loops = {(tool, count) for tool, count, level in found(rows([(name, {}, "") for name in names])) if level == "loop"}
    assert loops == {(name, names.count(name)) for name in names if names.count(name) > 5}


def test_public_logs():
    sessions = public("claude-code")
    report = call("loops", "--file", sessions, "--json").data
    assert (report["calls"], report["loops"]) == (251, [])
    assert call("tokens", "--file", sessions, "--json", "--price", "*=1,1").data["tokens"]["output"] == 40_569
    path = public("tau-airline/gpt-4o-airline.json")
    noted = [
        (it["name"], it["content"])
        for run in json.loads(path.read_text())
        for it in run["traj"]
        if it["role"] == "tool"
    ]
    assert [
        (it["tool"], it["result"]) for it in call("tool-calls", "--file", path, "--raw-json").data["listed"]
    ] == noted
