"""Checkpoints and traces of the same runs, against what their tools and models counted themselves."""

import json
import sys

import pytest

from support import ROOT, call, run

LOOPS = {"approved_again_and_again": [7], "second_key": [7]}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    done = run([sys.executable, ROOT / "tests/programs/agents.py"], cwd=folder)
    assert done.code == 0, done.err
    return folder


@pytest.mark.parametrize(("flag", "name"), [("--db", "checkpoints.db"), ("--file", "spans.log")])
def test_what_ran_is_what_is_counted(flag, name, scenes):
    for scene, truth in json.loads((scenes / "ran.json").read_text()).items():
        flags = flag, scenes / name, "--thread-id", scene, "--json"
        calls, loops, spent = (call(it, *flags).data for it in ("tool-calls", "loops", "tokens"))
        listed = [it for it in calls["listed"] if it["outcome"] != "declined" and it["tool"] != "Answer"]
        assert [[it["tool"], it["arguments"]] for it in listed] == truth["ran"], scene
        assert (calls["outcomes"]["unanswered"], calls["skipped"]) == (0, []), scene
        assert calls["outcomes"]["declined"] == (scene == "replaced")
        assert [it["count"] for it in loops["loops"]] == LOOPS.get(scene, []), scene
        assert (spent["model_calls"], spent["tokens"]["input"]) == (len(truth["sizes"]), sum(truth["sizes"])), scene
        assert spent["flagged_jumps"] == 0, scene
        if scene == "agents_as_tools":
            assert {it["name"] for it in spent["agents"]} == {"model", "colleague200", "colleague40000"}


def test_an_update_mends_no_failure_and_a_structured_answer_is_no_tool(scenes):
    def trace(*flags):
        return call("trace", "--file", scenes / "spans.log", "--no-graph", "--json", *flags).data

    assert trace("--thread-id", "failed_then_updated")["outcome"] == "error"
    assert [it["thread_id"] for it in trace()["runs"] if it["outcome"] != "ok"] == ["failed_then_updated"]
    assert trace("--thread-id", "structured")["never_run"] == []
    assert [it["tool"] for it in trace("--thread-id", "replaced")["never_run"]] == ["refund"]


@pytest.mark.parametrize(("flag", "name"), [("--db", "checkpoints.db"), ("--file", "spans.log")])
@pytest.mark.parametrize(
    ("scene", "turns"), [("a_key_called_resume", 3), ("resumed_with_none", 1), ("two_questions", 1)]
)
def test_what_is_a_new_turn_and_what_still_waits(scene, turns, flag, name, scenes):
    data = call("transcript", flag, scenes / name, "--thread-id", scene, "--json").data
    assert (data["turns"], data["status"]) == (turns, "finished")
    assert [it["outcome"] for it in data["events"] if it["kind"] == "interrupt"] == ["ok"] * 2 * (
        scene == "two_questions"
    )
