import json
import re
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph

from _shared.events.selection import fold
from chats import HOUR, Chats
from logs import on, rows, when
from support import AES_KEY, call, run_cold, script_of, thread, write_files

TEXTS = ['Die Straße in İzmir, "quoted"', "ÉCOLE naïve\nsecond line", "50% of a_b \\ c", "Привет МИР", "KELVIN 12345"]


@pytest.fixture(scope="module")
def search(new_database):
    database = new_database()
    chats = Chats(database.saver())
    ana = {"user_id": "u1", "email": "Ana@example.com", "tier": 2}
    chats.say("old", "I was Charged Twice", ago=72 * HOUR, metadata=ana)
    chats.say("old", "thanks", ago=HOUR, metadata=ana)
    chats.say("new", "charged twice?", ago=HOUR, calls=[("refund", {"api_key": "s3cr3t-Zx91"}, "Error: no")])
    chats.say("paid", ago=HOUR, calls=[("refund", {"order": "A-77"}, "receipt R-9")], metadata={"user_id": "u2"})
    for number, text in enumerate(TEXTS):
        chats.say(f"said{number}", text, ago=48 * HOUR)
        chats.say(f"result{number}", ago=48 * HOUR, calls=[("look", {}, {"note": text})])
    return lambda *flags, topic="search": call(topic, "--db", database.url, *flags)


def ids(result):
    return sorted(found["thread_id"] for found in result.data["threads"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--find", "CHARGED twice"], ["new", "old"]),
        (["--find", "charged twice", "--since", "2h"], ["new"]),
        (["--find", "charged twice", "--until", "1d"], ["old"]),
        (["--find", "charged", "--find", "thanks"], ["old"]),
        (["--find", "a-77"], ["paid"]),
        (["--find", "receipt"], ["paid"]),
        (["--find", "ana@EXAMPLE"], ["old"]),
        (["--meta", "user_id=u2"], ["paid"]),
        (["--meta", "tier=2"], ["old"]),
        (["--tool", "refund"], ["new", "paid"]),
        (["--tool", "refund", "--failed"], ["new"]),
        (["--find", "tool_call_id"], []),
    ],
)
def test_which_threads(search, flags, expected):
    assert ids(search(*flags, "--json")) == expected


def test_it_says_what_was_searched(search):
    assert search("--find", "twice", "--since", "2h").line("searched:") == "searched: 3 threads; outside the window: 10"


@settings(max_examples=40)
@given(st.sampled_from(TEXTS), st.integers(0, 20), st.integers(3, 14), st.sampled_from([str.upper, str.lower, str]))
def test_filtering_in_postgres_misses_no_part_of_a_text(search, text, start, length, case):
    part = case(text[start : start + length])
    if part.strip() and fold(part) in fold(text):
        found = ids(search(f"--find={part}", "--json"))
        assert {f"said{TEXTS.index(text)}", f"result{TEXTS.index(text)}"} <= set(found)


@pytest.mark.parametrize("kind", ["encrypted", "delta", "saved at exit", "updated"])
def test_nor_a_thread_that_is_stored_another_way(kind, database, tmp_path):
    class Deltas(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda held, writes: held + [one for more in writes for one in more])]

    serde = EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode()) if kind == "encrypted" else None
    said = {"messages": [{"role": "assistant", "content": "A purple Zeppelin"}]}
    builder = StateGraph(Deltas if kind == "delta" else MessagesState)
    builder.add_node("say", lambda _: None if kind == "updated" else said).add_edge(START, "say")
    graph = builder.compile(database.saver(serde=serde))
    asked = {"messages": [{"role": "user", "content": "Hello"}]}
    graph.invoke(asked, thread(), durability="exit" if kind == "saved at exit" else "sync")
    if kind == "updated":
        graph.update_state(thread(), said)
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}\nLANGGRAPH_AES_KEY={AES_KEY}"})
    assert ids(call("search", "--find", "purple zeppelin", "--json")) == ["t"]


def test_sql_only_reads_masked_events_within_a_time_limit(search):
    data = search("--sql", "SELECT name, arguments FROM events WHERE outcome = 'error'", "--json").data
    assert (data["columns"], data["rows"]) == (["name", "arguments"], [["refund", '{"api_key": "***"}']])
    assert search("--sql", "SELECT 1 FROM events WHERE arguments LIKE '%s3cr3t%'", "--json").data["rows"] == []
    for query in ("DELETE FROM events", "ATTACH 'x.db' AS x", "VACUUM INTO 'x.db'", "PRAGMA query_only = 0"):
        assert search("--sql", query).is_refusal(2)
    endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT count(*) FROM n"
    assert search("--sql", endless, "--timeout", "1s").is_refusal(3, "took over")
    assert search("--sql", "SELECT nope FROM events").is_refusal(2, "thread_id, turn")
    assert not Path("x.db").exists()


@pytest.mark.parametrize("ending", ["ORDER BY 1", "GROUP BY 1"])
def test_a_query_that_outgrows_its_space_is_ended(search, ending):
    endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"
    shown = search("--sql", f"{endless} SELECT x || zeroblob(100000) FROM n {ending}", "--timeout", "10m")
    assert shown.is_refusal(3, "took over 1.0 GB")


def test_sql_sorts_on_disk_after_the_backends_code_has_run(database, tmp_path):
    """The guard is then on, and lets a file be made in its scratch folder alone."""
    Chats(database.saver()).say("t")
    serializer = "from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer\nserde = JsonPlusSerializer()"
    settings = 'serializer = "own:serde"'
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}", "own.py": serializer, "agent-debug.toml": settings})
    numbers = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 500)"
    query = f"{numbers} SELECT count(*) FROM (SELECT DISTINCT x, zeroblob(100000) FROM n)"
    command = [sys.executable, script_of("search"), "--json"]
    assert run_cold([*command, "--sql", query]).data["rows"] == [[500]]
    assert run_cold([*command, "--export", "out.jsonl"]).code == 0
    assert "Hello." in Path("out.jsonl").read_text()


def test_the_documented_queries_run(search):
    block = re.search(r"```sql\n(.*?)```", (script_of("search").parents[1] / "SKILL.md").read_text(), re.DOTALL)[1]
    answers = [search(f"--sql={query}", "--json").data["rows"] for query in block.split(";")[:-1]]
    assert len(answers) == 5 and answers[0] == [["new", "refund", "Error: no", "Done."]]


def test_an_export_reads_back_the_same_and_loads_into_duckdb(search):
    assert search("--export", "e.jsonl").code == 0 and search("--export", "e.jsonl").is_refusal(2, "exists")
    assert "s3cr3t" not in Path("e.jsonl").read_text()
    compared = {
        "transcript": (["--thread-id", "paid"], "events"),
        "failures": ([], "failure_count"),
        "latency": (["--thread-id", "paid"], "groups"),
        "tokens": (["--since", "9d"], "tokens"),
        "loops": (["--since", "9d"], "calls"),
        "tool-calls": (["--since", "9d", "--no-graph"], "outcomes"),
    }
    for topic, (flags, field) in compared.items():
        stored = search(*flags, "--json", topic=topic).data[field]
        assert call(topic, "--file", "e.jsonl", *flags, "--json").data[field] == stored, topic
    query = "SELECT kind, count(*), coalesce(sum(input_tokens), 0) FROM {} GROUP BY 1 ORDER BY 1"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
        loaded = duck.sql(query.format("'e.jsonl'")).fetchall()
    assert json.loads(json.dumps(loaded)) == search("--sql", query.format("events"), "--json").data["rows"]


def test_a_limit_shows_all_of_many_long_rows():
    calls = [("look", {"n": number}, f"{number}: {'word ' * 60}") for number in range(36)]
    shown = on("search", rows(calls), "--limit", 200, "--sql", "SELECT name, result FROM events")
    assert [line for line in shown.lines if line.startswith("look")] == [f"look | {result}" for *_, result in calls]


def test_the_latest_matches_are_listed_and_the_next_ones_named():
    hours = [3, 7, 1, 5, 6, 2, 4]
    log = [rows([("look", {}, "found")], run_id=f"t{hour}", timestamp=when(hour * HOUR))[0] for hour in hours]
    assert on("search", log, "--limit", 2).lines[-1] == "… 5 more; raise --limit: 't5', 't4', 't3', 't2', 't1'"
    assert ids(on("search", log, "--limit", 2, "--json")) == ["t6", "t7"]


def test_each_text_shows_its_first_match():
    calls = [("look", {"n": number}, "zeppelin" if number == 6 else "balloon") for number in range(8)]
    (found,) = on("search", rows(calls), "--find", "balloon", "--find", "zeppelin", "--json").data["threads"]
    assert found["match_count"] == 8
    assert [match["text"] for match in found["matches"]][2:] == [
        "({'n': 2}) -> ok 'balloon'",
        "({'n': 6}) -> ok 'zeppelin'",
    ]


def test_a_match_shows_a_secret_only_when_asked(search):
    assert "s3cr3t" not in search("--tool", "refund").out
    assert "s3cr3t" in search("--tool", "refund", "--show-secrets").out


def test_notes_have_codes_beside_their_words(database):
    Chats(database.saver()).say("t", stop="length")
    query = "SELECT notes, note_codes FROM events WHERE kind = 'assistant'"
    ((words, codes),) = call("search", "--db", database.url, "--sql", query, "--json").data["rows"]
    assert dict(zip(json.loads(codes), json.loads(words), strict=True))["cut"] == "cut off"
