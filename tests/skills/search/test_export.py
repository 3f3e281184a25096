"""An export gives the answers that its source gives."""

import hashlib
import json
from pathlib import Path

import duckdb
import pytest

from _shared.activity.sources import Activity
from _shared.events import likeness
from _shared.events.coverage import Ability
from _shared.events.records import Note
from _shared.events.selection import Selection
from _shared.settings import find_backend
from chats import Chats
from logs import openai, rows, write_lines
from support import ROOT, call

FORMAT_1 = ROOT / "tests/data/exports/format_1.jsonl"
TOKENS = [f"FAKE{number}a8Kq2Lx9Zr" for number in range(8)]


def exported(source, *flags, to="e.jsonl"):
    assert call("search", "--file", source, "--export", to, *flags).code == 0
    return to


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def read(name):
    activity = Activity(find_backend({}), Selection(file=[str(name)]))
    return {thread.id: thread for thread in activity.threads()}, activity.coverage


def calls_in(name):
    (thread,) = read(name)[0].values()
    return [event for event in thread.events if event.kind == "tool"]


def damaged_log():
    first, last = map(json.dumps, rows([("look", {"order": "A"}, "found"), ("look", {"order": "B"}, "found")]))
    Path("damaged").write_text(f'{first}\n{{"timestamp": 1, "tool": "refu\n{last}\n')
    return "damaged"


@pytest.mark.parametrize("exports", [1, 2])
def test_different_secrets_stay_different_and_equal_ones_equal(exports):
    name = write_lines(rows([("revoke", {"token": token}, "revoked") for token in [*TOKENS, TOKENS[0]]]))
    for number in range(exports):
        name = exported(name, to=f"e{number}.jsonl")
    keys = [likeness.arguments_key(event) for event in calls_in(name)]
    assert len(set(keys)) == 8
    assert keys[-1] == keys[0]


@pytest.mark.parametrize("exports", [1, 2])
def test_a_masked_call_still_equals_one_that_was_not_masked(exports):
    captions = ["List them", "List them, password=hunter2-Zx9"]
    name = write_lines(rows([("run", {"command": "ls", "description": caption}, "a") for caption in captions]))
    for number in range(exports):
        name = exported(name, to=f"e{number}.jsonl")
    plain, masked = calls_in(name)
    assert likeness.request_key(plain) == likeness.request_key(masked)
    assert likeness.arguments_key(plain) != likeness.arguments_key(masked)


def test_a_result_still_equals_one_whose_id_was_not_taken_for_a_secret():
    results = ["queued, nonce=17", "queued, nonce=sk-ant-api03-Zx91Qw83Er75Ty67Ui59Op41As"]
    plain, masked = calls_in(exported(write_lines(rows([("poll", {}, result) for result in results]))))
    assert "Zx91" not in masked.result
    assert likeness.steady_result_key(plain) == likeness.steady_result_key(masked)


def test_a_masked_result_keeps_its_size():
    result = "password=hunter2-Zx9-and-much-more"
    (event,) = calls_in(exported(write_lines(rows([("look", {}, result)]))))
    assert likeness.result_size(event) == len(result)


def test_a_guess_at_a_secret_cannot_be_checked():
    source = write_lines(rows([("revoke", {"token": TOKENS[0]}, "revoked")]))
    first, second = (json.loads(lines_of(exported(source, to=name))[0]["unmasked"]) for name in ("a", "b"))
    guess = json.dumps({"token": TOKENS[0]}).encode()
    assert TOKENS[0] not in Path("a").read_text()
    assert first["arguments"] not in (second["arguments"], hashlib.blake2b(guess, digest_size=16).hexdigest())


def test_events_without_secrets_carry_nothing():
    assert [line["unmasked"] for line in lines_of(exported(write_lines(openai([("look", {"a": 1}, "b")]))))] == [
        None
    ] * 5


def test_masked_calls_do_not_fold_into_one():
    source = write_lines(rows([("revoke", {"token": token}, "revoked") for token in TOKENS]))
    assert call("transcript", "--file", exported(source)).out.count("revoke(") == 8


@pytest.mark.parametrize("flags", [[], ["--find", "nothing has this"]], ids=["all events", "no events"])
def test_what_was_skipped_is_still_a_doubt(flags):
    skipped = call("search", "--file", damaged_log(), "--json").data["skipped"]
    again = exported(exported("damaged", *flags), to="again.jsonl")
    assert len(skipped) == 1
    for name in ("e.jsonl", again):
        assert call("search", "--file", name, "--json").data["skipped"] == skipped
        assert call("failures", "--file", name, "--check").code == 3


def test_a_doubt_of_a_thread_stays_with_it_and_counts_once():
    source = exported(write_lines(rows([("look", {}, "found")])))
    (line,) = lines_of(source)
    write_lines([line | {"seconds": 1e300}], "odd")
    threads, coverage = read(exported("odd", to="again.jsonl"))
    assert [doubt.reason for doubt in threads["r"].doubts] == ["fields that are damaged"]
    assert [doubt.count for doubt in coverage.skipped.lost()] == [1]


def test_rows_that_were_hidden_are_still_a_doubt(database):
    database.sql("CREATE TABLE calls (thread_id text, tool text, arguments jsonb, result text)")
    database.sql("INSERT INTO calls VALUES ('t', 'look', '{}', 'found')")
    database.sql("ALTER TABLE calls ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON calls USING (true)")
    call("search", "--db", database.url, "--table", "calls", "--export", "e.jsonl")
    shown = call("failures", "--file", "e.jsonl", "--check")
    assert shown.code == 3
    assert "row-level security" in shown.err


def test_nothing_found_and_nothing_skipped_is_an_empty_file():
    assert lines_of(exported(write_lines(rows([("look", {}, "found")])), "--find", "zeppelin")) == []


def test_an_export_that_was_cut_short_cannot_pass_a_check():
    source = write_lines(rows([("look", {"n": number}, "found") for number in range(3)]))
    write_lines(lines_of(exported(source))[:-1], "cut")
    assert call("failures", "--file", "e.jsonl", "--check").code == 0
    assert call("failures", "--file", "cut", "--check").code == 3


def test_threads_come_back_with_their_status_links_and_abilities(database):
    chats = Chats(database.saver())
    chats.say("paid", calls=[("refund", {"order": 7}, "done")], metadata={"run_id": "r1"})
    chats.say("raised", raises="no model", metadata={"run_id": "r2"})
    call("search", "--db", database.url, "--export", "e.jsonl")
    activity = Activity(find_backend({"db": database.url}), Selection(with_metadata=True))
    stored = {thread.id: thread for thread in activity.threads()}
    threads, coverage = read("e.jsonl")

    def links(thread):
        return [(event.run_id, event.parent_seq, event.asked_by and event.asked_by.seq) for event in thread.events]

    assert (threads["raised"].status, threads["raised"].reason) == ("failed", "model: RuntimeError: no model")
    assert threads["paid"].status == "finished"
    for name, thread in stored.items():
        assert links(threads[name]) == links(thread)
        assert threads[name].runs == thread.runs
    assert coverage.can_tell == activity.coverage.can_tell


def test_a_step_may_come_after_the_events_inside_it():
    first, second = lines_of(exported(write_lines(rows([("inner", {}, "a"), ("outer", {}, "b")]))))
    inner, _ = calls_in(write_lines([first | {"parent_seq": 2}, second], "nested"))
    assert inner.parent_seq == 2


def test_a_refusal_in_the_backends_own_words_is_kept():
    Path("agent-debug.toml").write_text('unknown_tool_replies = ["nobody handles {tool}"]')
    exported(write_lines(rows([("fly", {}, "nobody handles fly")])))
    Path("agent-debug.toml").unlink()
    (event,) = calls_in("e.jsonl")
    assert (event.outcome, event.refusal.name) == ("error", "fly")


def test_duckdb_reads_a_file_whose_last_line_is_far_past_its_sample():
    exported(write_lines(rows([("look", {"n": number}, "found") for number in range(3000)])))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        assert len(duck.sql("SELECT * FROM read_json('e.jsonl', sample_size = 10)").fetchall()) == 3000
        assert duck.sql("SELECT count(source) FROM read_json('e.jsonl', sample_size = -1)").fetchall() == [(1,)]


@pytest.mark.parametrize("column", ["unmasked", "refusal", "thread", "source", "note_codes", "parent_seq"])
@pytest.mark.parametrize("value", ['{"arguments": 7}', "[[7]]", "{", [7]])
def test_a_damaged_column_costs_one_line(column, value):
    first, second = lines_of(exported(write_lines(rows([("look", {}, "a"), ("look", {}, "b")]))))
    write_lines([first | {column: value}, second], "odd")
    assert read("odd")[1].skipped.lines() == ["exported events that are damaged: 1 (first at odd:1)"]


def test_an_unknown_format_is_refused():
    write_lines([lines_of(FORMAT_1)[0] | {"events_format": 3}])
    assert call("search", "--file", "log").is_refusal(3, "format 3", "update")


@pytest.mark.parametrize("is_exported_again", [False, True])
def test_format_1_opens_whole(is_exported_again):
    threads, coverage = read(exported(FORMAT_1) if is_exported_again else FORMAT_1)
    assert {name: (thread.status, thread.reason) for name, thread in threads.items()} == {
        "cancelled": ("no recorded outcome", "tools was due, and never finished"),
        "cut": ("finished", None),
        "raised": ("failed", "model: RuntimeError: no model"),
        "refund": ("finished", None),
    }
    assert sum(len(thread.events) for thread in threads.values()) == len(lines_of(FORMAT_1))
    assert Note.CUT in threads["cut"].events[1].notes
    refund = threads["refund"].events[2]
    assert (refund.arguments, refund.outcome, refund.metadata) == ({"order": 7}, "error", {"user_id": "u1"})
    assert refund.asked_by.usage.input == 10
    assert Ability.RAISED_ERRORS in coverage.can_tell
    assert coverage.doubts() == []


def test_format_1_has_these_words_for_its_notes():
    words = (
        "cut off;filtered;malformed;empty;no model call;more tokens of an earlier reply;may have run again;"
        "the same call ran again;raised;its step raised;caught;a later attempt succeeded;never applied;"
        "not applied yet;value not recorded;time is its step's;shares its step;time is when its step ended;"
        "holds other steps;left no record, and its caller went on;cleared by an update;the next record cannot be read"
    )
    write_lines([lines_of(FORMAT_1)[0] | {"notes": json.dumps(words.split(";"))}])
    assert len(read("log")[0]["cancelled"].events[0].notes) == 22
