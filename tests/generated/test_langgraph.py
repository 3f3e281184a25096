"""Random LangGraph agents against their own count. AGENT_DEBUG_ROUNDS sets how many."""

import contextlib
import itertools
import os
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from _shared.analysis.recoveries import ended_its_run
from _shared.events.records import Note
from instrumented import traced_into
from random_agents import Backend
from support import call, thread, threads

ROUNDS = int(os.environ.get("AGENT_DEBUG_ROUNDS", "60"))
RUNTIMES_REPLIES = ("Model call failed after", "Model call limits exceeded", "Tool call limit reached")


class Turn(NamedTuple):
    question: str
    status: str
    got: Any  # the last message, or the error


class Caller:
    """Talks to an agent, and keeps what the runtime streams."""

    def __init__(self, backend, thread_id):
        self.backend = backend
        self.config = thread(thread_id) | {"recursion_limit": 500}
        self.durability = backend.choose.choice(["sync", "async"])
        self.results = {}  # by the call's id
        self.turns = []
        self.turns_that_raised = set()
        self.around_a_run = contextlib.nullcontext

    def talk(self):
        count = self.backend.choose.randint(1, 3)
        for number in range(count):
            question = f"Question {number} from kim@example.com"
            self.turns.append(Turn(question, *self._turn(question, may_wait=number == count - 1)))
            if self.turns[-1].status == "failed" and any("react" in part for part in self.backend.parts):
                return  # it refuses a history with an unanswered call

    def _turn(self, question, may_wait):
        choose = self.backend.choose
        given = {"messages": [choose.choice([("user", question), {"role": "user", "content": question}])]}
        while True:
            try:
                with self.around_a_run():
                    self._run(given)
            except (TimeoutError, ConnectionError) as error:
                self.turns_that_raised.add(len(self.turns) + 1)
                if choose.random() < 0.6:
                    return "failed", error
                given = None
                continue
            state = self.backend.graph.get_state(self.config)
            if not state.interrupts:
                return "finished", state.values["messages"][-1]
            if may_wait and choose.random() < 0.2:
                return "interrupted", None
            answers = {one.id: self.backend.decide(one.value) for one in state.interrupts}
            given = Command(resume=answers if len(answers) > 1 else next(iter(answers.values())))

    def _run(self, given):
        options = {"stream_mode": "updates", "subgraphs": True, "durability": self.durability}
        for _, update in self.backend.graph.stream(given, self.config, **options):
            for node, writes in update.items():
                for write in writes if isinstance(writes, list) else [writes]:
                    if isinstance(write, dict) and not node.startswith("PatchToolCalls"):
                        results = [one for one in write.get("messages", ()) if one.type == "tool"]
                        self.results = {one.tool_call_id: one for one in results} | self.results


@pytest.mark.usefixtures("later")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_the_record_is_what_happened(seed, request):
    database = request.getfixturevalue("database") if seed % 5 == 0 else None
    saver = database.saver() if database else SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
    source = "--db", database.url if database else "c.db"
    backend = Backend(seed, saver)
    caller = Caller(backend, "t")
    caller.talk()
    print(backend.parts, call("transcript", *source, "--thread-id", "t", "--limit", 500).out, sep="\n")

    read = threads(*source)["t"]
    assert read.doubts == ()
    assert read.status == caller.turns[-1].status
    assert_turns_end_as_they_did(read, caller.turns)
    assert_outcomes(read, backend.truth, caller)
    spent = call("tokens", *source, "--json").data if backend.truth.model_calls else None
    if spent:
        assert spent["model_calls"] == backend.truth.model_calls
        assert {part: spent["tokens"][part] for part in ("input", "output")} == backend.truth.tokens


@pytest.mark.usefixtures("later")
@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_checkpoints_joined_with_spans_count_everything_once(seed):
    backend = Backend(seed, SqliteSaver(sqlite3.connect("c.db", check_same_thread=False)))
    caller = Caller(backend, "t")
    is_traced = itertools.cycle([True, False, False, True] if seed % 3 == 2 else [True])
    caller.around_a_run = lambda: (
        traced_into("var/traces.json", most_attributes=10_000, is_hidden=seed % 3 == 1)
        if next(is_traced)
        else contextlib.nullcontext()
    )
    caller.talk()
    Path("agent-debug.toml").write_text('db = "c.db"')
    print(backend.parts, call("transcript", "--thread-id", "t", "--limit", 500).out, sep="\n")

    read = threads()["t"]
    assert read.status == caller.turns[-1].status
    assert [event.text for event in read.events if event.kind == "user"] == [turn.question for turn in caller.turns]
    assert_outcomes(read, backend.truth, caller)
    counted = [reply.usage for reply in read.model_calls if reply.usage]
    assert len(counted) == backend.truth.model_calls
    assert sum(usage.input for usage in counted) == backend.truth.tokens["input"]
    assert sum(usage.output for usage in counted) == backend.truth.tokens["output"]
    disagreements = [event for event in read.events if event.disagreement]
    assert [event for event in disagreements if event.turn not in caller.turns_that_raised] == []


def assert_turns_end_as_they_did(read, turns):
    outermost = [event for event in read.events if "/" not in (event.path or "")]
    assert [event.text for event in read.events if event.kind == "user"] == [turn.question for turn in turns]
    for number, turn in enumerate(turns, 1):
        errors = [
            event.text
            for event in read.events
            if event.turn == number and event.kind == "error" and ended_its_run(event)
        ]
        replies = [event for event in outermost if event.turn == number and event.kind == "assistant"]
        if turn.status == "failed":
            assert f"{type(turn.got).__name__}: {turn.got}" in errors
        elif turn.status == "finished" and turn.got.type == "ai":
            assert replies[-1].text == turn.got.text
            assert Note.REPLACED not in replies[-1].notes
            assert (Note.FROM_RUNTIME in replies[-1].notes) == turn.got.text.startswith(RUNTIMES_REPLIES)


def assert_outcomes(read, truth, caller):
    assert sorted(event.call_id for event in read.tool_calls) == sorted(truth.asked)
    for event in read.tool_calls:
        assert event.outcome in outcomes_of(event.call_id, truth, caller, event.turn), event.call_id


def outcomes_of(call_id, truth, caller, turn):
    """One, except in a turn that raised: the runtime then stops its other tasks, and may store or stream no result."""
    result = caller.results.get(call_id)
    lost = {"unanswered"} if result is None and turn in caller.turns_that_raised else set()
    if call_id in truth.ran:
        return {truth.ran[call_id], *lost}
    if result is not None:  # the first that the runtime gave
        return {outcome_in_the_runtimes_words(truth.asked[call_id], result.text)}
    if truth.stopped.get(call_id) == "declined":  # a retry may begin an inner agent anew, and drop the answer
        return {"declined", "unanswered"}
    if call_id in truth.stopped:
        return {truth.stopped[call_id], *lost}
    if truth.asked[call_id] == "task":  # its agent waits, or raised
        return {"error", "unanswered", *(["ok"] if lost else [])}
    return {"error", *lost} if lost else {"unanswered"}


def outcome_in_the_runtimes_words(tool, text):
    """Of a call that none of our tools saw. deepagents' `task` keeps no count; any other was refused."""
    if text.startswith("User rejected"):
        return "declined"
    return "ok" if tool == "task" and not text.startswith(RUNTIMES_REPLIES) else "error"
