import time
from datetime import datetime

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from chats import HOUR, Chats
from logs import START as FIRST_CALL
from logs import on, when
from support import call, thread


def test_a_known_workload_with_a_shift_inside_a_release(database):
    chats = Chats(database.saver())
    for number in range(61):
        seconds, release = (2 if number < 25 else 9) + number / 1000, f"v{1 + number // 40}"
        chats.say(
            f"t{number}",
            ago=(70 - number) * HOUR,
            calls=[("look", {}, "")],
            seconds=seconds,
            metadata={"release": release},
        )
    data = call("latency", "--db", database.url, "--by", "release", "--json").data
    groups = {(group["kind"], group["name"]): group for group in data["groups"]}
    look = groups["tool", "look"]
    assert [look[name] for name in ("count", "p50", "p95", "max")] == pytest.approx([61, 9.030, 9.057, 9.060], abs=1e-4)
    assert (look["shift"]["before"], look["shift"]["after"]) == pytest.approx((2.012, 9.0425), abs=1e-4)
    assert datetime.fromisoformat(look["shift"]["at"]).timestamp() == pytest.approx(time.time() - 45 * HOUR, abs=120)
    assert look["shift"]["at"] < data["values"][1]["first_seen"]
    assert (groups["model", "m"]["count"], groups["model", "m"]["shift"]) == (122, None)
    assert data["slowest_threads"][0] == {"thread_id": "t60", "seconds": pytest.approx(11.06, abs=1e-3)}
    assert "11.1s working" in call("latency", "--db", database.url, "--thread-id", "t60").line("time:")
    assert call("latency", "--db", database.url, "--check").code == 1


def test_waiting_for_a_person_is_no_latency(database):
    saver = database.saver()
    clock = Chats(saver)
    nodes = [("before", lambda _: None), ("ask", lambda _: interrupt("May I?") and None)]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "before").compile(saver)
    graph.invoke({"messages": ["Go."]}, thread(), durability="sync")
    clock.now += HOUR
    graph.invoke(Command(resume=True), thread(), durability="sync")
    data = call("latency", "--db", database.url, "--json").data
    assert [(group["name"], group["max"]) for group in data["groups"]] == [("before", 0)] and data["untimed"] == 1


def log_of(durations):
    return [
        {"run_id": f"r{n}", "timestamp": when(60 * n), "tool": "look", "result": "ok", "milliseconds": 1000 * seconds}
        for n, seconds in enumerate(durations)
    ]


def test_a_slow_spell_that_passed_is_shown_and_fails_no_check():
    log = log_of([1] * 100 + [9] * 30 + [1] * 100)
    shown = on("latency", log, "--check")
    assert shown.line("lasting shifts:").startswith("lasting shifts: none")
    assert f"  tool look from {when(6000)} to {when(7800)}: median 1.0s before, 9.0s after" in shown.out
    assert shown.code == 0


def test_a_shift_of_only_some_calls():
    (group,) = on("latency", log_of([1] * 100 + [20, 1, 1] * 17), "--json").data["groups"]
    tail = group["tail_shift"]
    assert datetime.fromisoformat(tail["at"]).timestamp() == FIRST_CALL + 6000
    assert (tail["slow_before"], tail["slow_after"], tail["of_after"], tail["slow_median"]) == (0, 17, 51, 20)
