"""What every `ThreadStore` promises, on stores that the runtimes themselves wrote."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from _shared.checkpoints.sources import open_source
from _shared.events.coverage import Coverage
from _shared.settings import find_backend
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
    script = "with opened('c.db') as source: [*source.read(['one'], Coverage())]; print(source.has_read_encrypted())"
    assert in_another_process(script) == "True"


def in_another_process(script):
    start = "from _shared.checkpoints.sources import open_source\nfrom _shared.events.coverage import Coverage\n"
    start += "from _shared.settings import find_backend\nopened = lambda db: open_source(find_backend({'db': db}))\n"
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.check_output([sys.executable, "-c", start + script], env=environment, text=True).strip()
