"""What every `ThreadStore` promises, on stores that the runtimes themselves wrote."""

import contextlib
import sqlite3

import ormsgpack
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from _shared.checkpoints.sources import open_source
from _shared.display.values import Secret
from _shared.events.coverage import Coverage
from _shared.events.threads import digest_of_stored
from _shared.settings import find_backend
from promises import assert_keeps_its_promises, changed, read_elsewhere, reading
from support import AES_KEY, thread, write_files

SCRAMBLING = """
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

class Scrambling:
    def dumps_typed(self, value):
        tag, data = JsonPlusSerializer().dumps_typed(value)
        return tag, bytes(byte ^ 0x55 for byte in data)

    def loads_typed(self, typed):
        return JsonPlusSerializer().loads_typed((typed[0], bytes(byte ^ 0x55 for byte in typed[1])))

serde = Scrambling()
"""


def opened(address, **flags):
    return open_source(find_backend({"db": str(address), **flags}))


def chat(saver, *names):
    builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [AIMessage("Hello.")]})
    graph = builder.add_edge(START, "reply").compile(saver)
    for name in names:
        graph.invoke({"messages": [("user", "My card is 1111.")]}, thread(name))


@pytest.fixture
def sqlite_saver():
    with contextlib.closing(sqlite3.connect("c.db", check_same_thread=False, isolation_level=None)) as connection:
        yield SqliteSaver(connection)


@pytest.mark.parametrize("kind", ["Postgres", "SQLite"])
def test_a_store_says_when_it_has_read_an_encrypted_thread(kind, database, sqlite_saver, monkeypatch):
    saver, address = (database.saver(), database.url) if kind == "Postgres" else (sqlite_saver, "c.db")
    chat(saver, "plain")
    saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode())
    chat(saver, "encrypted")
    monkeypatch.setenv("LANGGRAPH_AES_KEY", AES_KEY)
    with opened(address) as source:
        answers = [source.has_read_encrypted() for _ in source.read(["plain", "encrypted"], Coverage())]
    assert answers == [False, True]


def test_the_users_serializer_may_encrypt_under_a_plain_tag(sqlite_saver, tmp_path):
    write_files(tmp_path, {"scrambling.py": SCRAMBLING, "agent-debug.toml": 'serializer = "scrambling:serde"'})
    made = {}
    exec(SCRAMBLING, made)
    sqlite_saver.serde = made["serde"]
    chat(sqlite_saver, "one")
    assert read_elsewhere({"db": "c.db"}).is_encrypted


def test_langgraph_in_sqlite_with_any_row_changed(sqlite_saver):
    chat(sqlite_saver, "one", "two", "three")
    sql = sqlite_saver.conn.execute
    redacted = "CAST(replace({}, '1111', '****') AS BLOB)"
    before = assert_keeps_its_promises(db="c.db")
    assert read_elsewhere({"db": "c.db"}).versions == before.versions
    for change in (
        f"UPDATE writes SET value = {redacted.format('value')} WHERE thread_id = 'two'",
        f"UPDATE checkpoints SET checkpoint = {redacted.format('checkpoint')} WHERE thread_id = 'two'",
        "UPDATE checkpoints SET metadata = CAST(json_set(metadata || '', '$.a', 1) AS BLOB) WHERE thread_id = 'two'",
        "DELETE FROM checkpoints WHERE thread_id = 'two'",
    ):
        sql(change)
        after = reading(db="c.db")
        assert changed(before.versions, after.versions) == {"two"}, change
        before = after
    assert list(after.versions) == ["one", "three"]


def test_a_saver_of_the_users_with_a_row_changed(sqlite_saver, tmp_path):
    chat(sqlite_saver, "one", "two")
    app = "import sqlite3\nfrom langgraph.checkpoint.sqlite import SqliteSaver\n"
    write_files(tmp_path, {"app.py": app + "saver = SqliteSaver(sqlite3.connect('c.db', check_same_thread=False))"})
    before = read_elsewhere({"saver": "app:saver"})
    sqlite_saver.conn.execute(
        "UPDATE checkpoints SET metadata = CAST(json_set(metadata || '', '$.a', 1) AS BLOB) WHERE thread_id = 'two'"
    )
    after = read_elsewhere({"saver": "app:saver"})
    assert changed(before.versions, after.versions) == changed(before.threads, after.threads) == {"two"}


@pytest.mark.parametrize("kind", ["Postgres", "a view", "a materialised view", "SQLite"])
def test_a_table_of_the_users_with_a_blob_replaced(kind, database, sqlite_saver):
    ids = [f"{number:08}-0000-4000-8000-000000000000" for number in range(3)]
    is_sqlite = kind == "SQLite"
    sql, mark = (sqlite_saver.conn.execute, "?") if is_sqlite else (database.sql, "%s")
    sql(f"CREATE TABLE states (thread_id uuid, blob {'BLOB' if is_sqlite else 'bytea'}, created_at timestamptz)")

    def state(cents):
        call = {"id": "1", "name": "pay", "args": {"cents": cents}}
        return ormsgpack.packb({"messages": [{"type": "ai", "content": "", "tool_calls": [call]}]})

    for id_ in ids:
        sql(f"INSERT INTO states VALUES ({mark}, {mark}, '2020-01-01')", [id_, state(250)])
    if "view" in kind:
        sql(f"CREATE {'VIEW' if kind == 'a view' else 'MATERIALIZED VIEW'} shown AS SELECT * FROM states")
    flags = {"db": "c.db" if is_sqlite else database.url, "table": "shown" if "view" in kind else "states"}
    before = assert_keeps_its_promises(**flags)
    sql(f"UPDATE states SET blob = {mark} WHERE thread_id = {mark}", [state(251), ids[1]])  # neither byte is UTF-8
    if kind == "a materialised view":
        sql("REFRESH MATERIALIZED VIEW shown")
    after = reading(**flags)
    assert changed(before.versions, after.versions) == changed(before.threads, after.threads) == {ids[1]}


def test_a_digest_tells_secrets_apart():
    assert digest_of_stored({"key": Secret("one")}) != digest_of_stored({"key": Secret("two")})
