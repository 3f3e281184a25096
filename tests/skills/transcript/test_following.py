"""A real graph runs in a thread, and each of its slow nodes waits until the test lets it go on."""

import contextlib
import json
import operator
import queue
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, interrupt

import tracing
from chats import HOUR, Chats
from logs import openai, write_lines
from support import call, script_of, thread, until

PATIENCE = 60  # seconds, before a test gives up
OURS = (
    "SELECT state FROM pg_stat_activity WHERE application_name = 'agent-debug-skills' AND datname = current_database()"
)


class State(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list, operator.add]


class Following:
    """The skill behind a pipe. Its warnings come through the same one."""

    def __init__(self, start, *flags):
        command = sys.executable, script_of("transcript"), "--follow", *flags
        self.process = start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.lines = []
        self._coming = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._coming.put(line.rstrip("\n"))
        self._coming.put(None)

    def sees(self, words):
        while True:
            line = self._coming.get(timeout=PATIENCE)
            assert line is not None, f"it ended without {words!r}: {self.lines}"
            self.lines.append(line)
            if words in line:
                return line

    def ends(self):
        self.lines += iter(lambda: self._coming.get(timeout=PATIENCE), None)
        return self.process.wait()

    def count(self, words):
        return sum(words in line for line in self.lines)

    @property
    def records(self):
        return [json.loads(line) for line in self.lines if line.startswith("{")]


class Live:
    def __init__(self, database, saver):
        self.database = database
        self.saver = saver
        self.gates = defaultdict(threading.Event)
        self.runs = []

    def node(self, name, update):
        gate = self.gates[name]

        def held(_):
            assert gate.wait(PATIENCE)
            return update() if callable(update) else update

        return name, held

    def go(self, *names):
        for name in names:
            self.gates[name].set()

    def run(self, builder, given=None):
        def invoke():
            with contextlib.suppress(RuntimeError):
                builder.compile(self.saver).invoke(given or {"messages": ["Pay me."]}, thread(), durability="sync")

        self.runs.append(threading.Thread(target=invoke))
        self.runs[-1].start()

    def paying(self):
        asks = AIMessage("", tool_calls=[{"name": "pay", "args": {"api_key": "hunter2-Zx9"}, "id": "1"}])
        nodes = [
            ("model", lambda _: {"messages": [asks]}),
            self.node("tools", {"messages": [ToolMessage("paid", tool_call_id="1")]}),
            self.node("answer", {"messages": [AIMessage("All done.")]}),
        ]
        return StateGraph(State).add_sequence(nodes).add_edge(START, "model")


@pytest.fixture
def live(database):
    database.saver()
    with PostgresSaver.from_conn_string(database.owner_url) as saver:
        made = Live(database, saver)
        yield made
        made.go(*made.gates)
        for run in made.runs:
            run.join()


@pytest.fixture
def follow(database, start):
    return lambda *flags: Following(start, "--db", database.url, "--thread-id", "t", *flags)


def side_by_side(*nodes):
    builder = StateGraph(State)
    for name, node in nodes:
        builder.add_node(name, node).add_edge(START, name)
    return builder


def test_a_run_from_before_its_start_to_its_end_with_a_lost_connection(live, follow, database):
    following = follow()
    following.sees("for the thread to begin")
    live.run(live.paying())
    assert following.sees("waiting for pay").endswith("pay({'api_key': ***})")
    until(lambda: database.sql(OURS) == [("idle",)])
    database.sql(OURS.replace("state", "pg_terminate_backend(pid)", 1))
    following.sees("it is tried again")
    live.go("tools")
    following.sees("-> ok 'paid'")
    live.go("answer")
    assert following.ends() == 0
    assert following.lines[-1] == "ended: finished in turn 1"
    assert [following.count(words) for words in ("Pay me.", "waiting for pay", "'paid'", "All done.")] == [1] * 4
    assert following.count("not applied") == 0


def test_parallel_nodes_and_a_subgraph_give_each_event_once(live, follow, database):
    def says(name):
        return live.node(name, {"messages": [AIMessage(f"from {name}")], "notes": [name]})

    inner = StateGraph(State).add_sequence([says("one"), says("two")]).add_edge(START, "one").compile()
    live.run(side_by_side(says("a"), ("inner", inner), says("z")))
    following = follow("--json")
    for name in ("z", "one", "a", "two"):  # not the order in which they are numbered
        following.sees('"type": "start"' if name == "z" else "")
        live.go(name)
        following.sees(f"from {name}")
    assert following.ends() == 0
    whole = call("transcript", "--db", database.url, "--thread-id", "t", "--json").data["events"]

    def counted(events):
        return Counter((event["kind"], event["path"], event["text"], event["outcome"]) for event in events)

    assert counted(record for record in following.records if record["type"] == "event") == counted(whole)
    assert (following.records[-1]["stopped_by"], following.records[-1]["status"]) == ("run_ended", "finished")


def test_an_interrupt_ends_it_only_when_the_node_beside_it_is_over_and_an_answer_opens_it_again(live, follow):
    _, after_the_answer = live.node("approved", {"notes": ["approved"]})
    builder = side_by_side(
        ("ask", lambda state: interrupt("May I?") and after_the_answer(state)), live.node("slow", {"notes": ["slow"]})
    )
    live.run(builder)
    following = follow("--settle", "0s")
    following.sees("May I?")
    live.go("slow")
    assert following.ends() == 0
    assert following.count("slow wrote") == 1
    assert following.lines[-1] == "ended: interrupted in turn 1: ask waits for an answer to: May I?"

    live.runs[0].join()
    live.run(builder, Command(resume="yes"))
    until(lambda: live.database.sql("SELECT FROM checkpoint_writes WHERE channel = '__resume__'"))
    following = follow()
    assert following.sees("resumed with").endswith("resumed with: 'yes'")
    live.go("approved")
    assert following.ends() == 0
    assert following.lines[-1] == "ended: finished in turn 1"
    assert [following.count(words) for words in ("May I?", "resumed with")] == [1, 1]


def test_a_failure(live, follow):
    def fail():
        raise RuntimeError("boom")

    live.run(side_by_side(live.node("work", fail)))
    following = follow("--check")
    following.sees("waiting for work")
    live.go("work")
    assert following.ends() == 1
    assert following.lines[-1] == "ended: failed in turn 1: work: RuntimeError: boom"


def test_ctrl_c(live, follow):
    live.run(live.paying())
    following = follow()
    following.sees("waiting for pay")
    following.process.send_signal(signal.SIGINT)
    assert following.ends() == 130
    assert following.lines[-1].startswith("stopped by Ctrl-C: running in turn 1")


def test_it_leaves_when_its_reader_does_although_nothing_happens(database, start):
    Chats(database.saver()).say("t", calls=[("look", {}, "")], cancel=True)
    flags = "--db", database.url, "--thread-id", "t", "--follow", "--wait", "1h"
    process = start(sys.executable, script_of("transcript"), *flags, stdout=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(PATIENCE) == 0


@pytest.fixture
def at_once(database):
    return lambda *flags: call("transcript", "--db", database.url, "--thread-id", "t", "--follow", *flags)


def test_a_long_silence_is_not_taken_for_an_end(database, at_once):
    Chats(database.saver()).say("t", ago=HOUR, calls=[("look", {}, "")], cancel=True)
    before = database.contents()
    shown = at_once("--wait", "0.3s")
    assert shown.lines[-1].startswith("stopped at the time limit of 300ms (--wait): no recorded outcome in turn 1")
    assert (shown.code, at_once("--wait", "0s", "--check").code) == (0, 1)
    assert database.contents() == before


def test_a_thread_that_has_finished_is_bounded_and_its_next_turn_is_waited_for(database, at_once, follow):
    chats = Chats(database.saver())
    for turn in range(1, 41):
        chats.say("t", f"question {turn}", reply="word " * 90)
    shown = at_once()
    assert len(shown.out) <= 8000
    assert "earlier lines" in shown.out
    assert "question 40" in shown.out
    assert shown.lines[-2:] == ["had ended already: finished in turn 40", "more: --turn 41 waits for its next turn"]
    assert at_once("--last", 2).out.count("question") == 2
    following = follow("--turn", 41)
    following.sees("following 't'")
    chats.say("t", "question 41")
    assert following.ends() == 0
    assert (following.count("question"), following.lines[-1]) == (1, "ended: finished in turn 41")


def test_refusals(database, at_once):
    assert at_once("--wait", "0s").is_refusal(3, "time limit", "no LangGraph")
    chats = Chats(database.saver())
    assert at_once("--wait", "0s").is_refusal(2, "time limit", "no thread 't'")
    chats.say("t1")
    chats.say("t2")
    assert at_once().is_refusal(2, "'t1'", "'t2'")
    assert at_once("--since", "1h").is_refusal(2, "--since")
    assert call("transcript", "--file", "-", "--follow").is_refusal(2, "pipe")
    assert call("transcript", "--file", "typo", "--follow").is_refusal(2, "no file")


def test_a_log_that_goes_on_after_a_reply(start):
    *_, asked, answered, last = messages = openai([("pay", {}, "paid")])
    early = {"role": "assistant", "content": "One moment."}
    Path("log").touch()
    following = Following(start, "--file", "log", "--settle", "1h")
    following.sees("for the thread to begin")
    for added, words in (([*messages[:2], early], "One moment."), ([asked], "waiting for pay"), ([answered], "'paid'")):
        with Path("log").open("a") as log:
            log.writelines(json.dumps(message) + "\n" for message in added)
        following.sees(words)
    assert following.count("One moment.") == 1
    write_lines([*messages, last], "whole")
    shown = call("transcript", "--file", "whole", "--follow", "--settle", "0s")
    assert shown.line("had ended").endswith("finished in turn 1; its source does not record whether more is due")


def test_a_store_of_sessions(start):
    with contextlib.closing(sqlite3.connect("sessions.db", isolation_level=None)) as store:
        store.execute("CREATE TABLE agent_sessions (session_id TEXT PRIMARY KEY, created_at, updated_at)")
        store.execute("CREATE TABLE agent_messages (id INTEGER PRIMARY KEY, session_id, message_data, created_at)")

        def add(**item):
            store.execute("INSERT INTO agent_messages VALUES (NULL, 't', ?, CURRENT_TIMESTAMP)", [json.dumps(item)])

        add(role="user", content="Pay me.")
        following = Following(start, "--db", "sessions.db", "--thread-id", "t", "--settle", "0s")
        following.sees("Pay me.")
        store.execute("BEGIN")  # the SDK stores a call together with its result
        add(type="function_call", call_id="1", name="pay", arguments="{}")
        add(type="function_call_output", call_id="1", output="paid")
        store.execute("COMMIT")
        following.sees("-> ok 'paid'")
        add(type="message", role="assistant", content=[{"type": "output_text", "text": "Done."}])
        assert following.ends() == 0
    assert following.lines[-1].startswith("ended: finished in turn 1")
    assert following.count("Pay me.") == 1


def test_traces_whose_root_comes_last(start):
    named = {"gen_ai__conversation__id": "t"}
    question = [tracing.said("user", "Pay me.")]
    spans = [
        (tracing.span(2, 1, at=1, **named, **tracing.chat(question, tracing.asked("pay"))), "waiting for pay"),
        (tracing.span(3, 1, at=3, **named, **tracing.tool("pay", "paid")), "'paid'"),
        (tracing.span(4, 1, at=5, **named, **tracing.chat(question, tracing.said("assistant", "Done."))), "Done."),
        (tracing.span(1, took=9, error="boom", **named, **tracing.agent("desk")), "boom"),
    ]
    Path("spans").touch()
    following = Following(start, "--file", "spans", "--thread-id", "t", "--settle", "0s")
    following.sees("for the thread to begin")
    for span, words in spans:
        with Path("spans").open("a") as file:
            file.write(tracing.line(span))
        following.sees(words)
    assert following.ends() == 0
    assert following.lines[-1].startswith("ended: failed in turn 1")
    assert [following.count(words) for words in ("Pay me.", "'paid'", "Done.")] == [1] * 3
