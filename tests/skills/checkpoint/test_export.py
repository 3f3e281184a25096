import json
import re
import sqlite3
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, Send

from _shared.checkpoints.langgraph import encoding, formats
from chats import HOUR, Chats
from strict_agent import backend
from support import AES_KEY, call, expected_of, thread, write_files

LEAVES = st.sampled_from(
    [
        *(None, True, 3, 1.5, "é", b"x", Decimal("1.1"), UUID(int=7), date(2020, 1, 2), timedelta(3), Path("/a")),
        *(datetime(2020, 1, 2, tzinfo=UTC), {1, 2}, Send("node", {"a": 1}), AIMessage("Hi.", id="1")),
    ]
)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=6))
def test_langgraph_reads_what_we_encode_as_it_reads_its_own(value):
    serializer = JsonPlusSerializer()
    stored = serializer.dumps_typed(value)
    assert serializer.loads_typed(encoding.encode(formats.decode_tagged(*stored))) == serializer.loads_typed(stored)


@pytest.mark.parametrize("dump", ["py0_2", "py0_6", "py1_3", "py1_3_delta", "py1_3_encrypted", "js1_7"])
def test_an_export_gives_the_same_transcript_as_its_database(dump, database, tmp_path):
    database.restore(dump)
    write_files(tmp_path, {".env": f"LANGGRAPH_AES_KEY={AES_KEY}"})
    for number, thread_id in enumerate(expected_of(dump)):
        assert call("checkpoint", "--db", database.url, "--thread-id", thread_id, "--export", f"{number}.db").code == 0
        stored, exported = (
            call("transcript", "--db", db, "--thread-id", thread_id, "--json").data
            for db in (database.url, f"{number}.db")
        )
        assert exported["status"] == stored["status"]
        for ours, theirs in zip(exported["events"], stored["events"], strict=True):
            assert ours == theirs


def test_langgraphs_own_saver_resumes_an_export(database, tmp_path):
    builder = backend(tmp_path, database.url).build()
    builder.compile(database.saver()).invoke({"messages": ["call ask"]}, thread())
    assert call("checkpoint", "--thread-id", "t", "--export", "e.db").code == 0
    content = Path("e.db").read_bytes()
    assert call("checkpoint", "--thread-id", "t", "--export", "e.db").is_refusal(2, "exists")
    assert Path("e.db").read_bytes() == content
    graph = builder.compile(SqliteSaver(sqlite3.connect("e.db", check_same_thread=False)))
    assert graph.invoke(Command(resume="yes"), thread())["messages"][2].text == "they said yes"


def test_secrets_and_people_are_in_no_byte_of_it(database):
    text = "I am Zoë Silva (ZOË SILVA), ana@example.com, +44 20 7946 0958 or (415) 555-0132; order 2027-01-13, 1234567"
    lookup = (
        "look",
        {"api_key": "s3cr3t-Zx91", "phone": "4155550132", "fax": 4155550132, "mobile_visits": 1500000},
        {"who": "Zoë  Silva", "note": "x\nAna@example.com", "url": "/?e=ana%40example.com", "tel": 4155550132},
    )
    about = {"email": "ana@example.com", "auth_token": "t0ken-Zx91"}
    Chats(database.saver()).say("ana@example.com", text, calls=[lookup], metadata=about, reply="password=hunter2-Zx9")
    flags = "--db", database.url, "--thread-id", "ana@example.com", "--export"
    assert call("checkpoint", *flags, "e.db", "--redact", "zoë silva", "--json").data["redacted"] == {
        "email": 1,
        "phone": 2,
        "text": 1,
    }
    content = Path("e.db").read_bytes().lower()
    numbers = b"20 7946", b"7946 0958", b"(415)", b"555-0132", b"4155550132"  # four digits alone turn up in random ids
    assert [word for word in (b"zx9", b"silva", b"ana@", *numbers) if word in content] == []
    assert re.findall(rb"(?<![0-9a-f])(?:7946|0132)(?![0-9a-f-])", content) == []  # as no id or decimal has them
    events = call("transcript", "--db", "e.db", "--thread-id", "person1", "--json").data["events"]
    assert (
        events[0]["text"]
        == "I am [text-1] ([text-1]), person1@example.invalid, [phone-1] or [phone-2]; order 2027-01-13, 1234567"
    )
    assert json.loads(events[2]["result"]) == {
        "who": "[text-1]",
        "note": "x\nperson1@example.invalid",
        "url": "/?e=person1@example.invalid",
        "tel": "[phone-2]",
    }
    assert events[2]["arguments"]["fax"] == 0 and events[2]["arguments"]["mobile_visits"] == 1500000


def test_sizes_are_those_of_the_rows(database):
    chats = Chats(database.saver())
    chats.say("looping", calls=[("poll", {}, "x" * 3000)] * 23)
    chats.say("idle", ago=100 * 24 * HOUR)
    data = call("checkpoint", "--db", database.url, "--sizes", "--older-than", "90d", "--json").data

    def total(table, size, where="true"):
        return database.sql(f"SELECT sum({size}) FROM {table} WHERE {where}")[0][0]

    def of_thread(name):
        blobs = (
            total(table, "length(blob)", f"thread_id = '{name}'") for table in ("checkpoint_blobs", "checkpoint_writes")
        )
        return sum(blobs) + total(
            "checkpoints", "pg_column_size(checkpoint) + pg_column_size(metadata)", f"thread_id = '{name}'"
        )

    assert [(it["thread_id"], it["bytes"]) for it in data["threads"]] == [
        (it, of_thread(it)) for it in ("looping", "idle")
    ]
    assert (data["idle"]["threads"], data["idle"]["bytes"]) == (1, of_thread("idle"))
    key = data["keys"][0]
    assert (key["key"], key["versions"]) == ("messages", 48 + 2)
    assert key["bytes"] == total("checkpoint_blobs", "length(blob)", "channel = 'messages'")
    assert data["tables"][1]["bytes"] == database.sql("SELECT pg_total_relation_size('checkpoint_blobs')")[0][0]
    one = call("checkpoint", "--db", database.url, "--sizes", "--thread-id", "idle")
    assert "looping" not in one.out and "delete_thread" in one.out
    call("checkpoint", "--db", database.url, "--thread-id", "looping", "--export", "e.db")
    assert call("checkpoint", "--db", "e.db", "--sizes", "--json").data["threads"][0]["bytes"] > 1_000_000
