"""Stored values name functions here. None may be called, and each would leave a file if it were."""

import json
import sqlite3
import sys
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, time
from enum import Enum
from http import HTTPStatus
from ipaddress import IPv4Address
from pathlib import Path
from re import compile
from urllib.parse import urlparse
from zoneinfo import ZoneInfo

import ormsgpack
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, Interrupt, Send
from pydantic import BaseModel, SecretStr

from _shared.checkpoints.langgraph import encoding, formats
from _shared.checkpoints.langgraph.decoders import Decoder
from strict_agent import backend, skill
from support import run, thread, write_files


def named(code, *parts):
    return ormsgpack.Ext(code, ormsgpack.packb(parts))


CALLS = {
    "a function": named(0, "os", "mkdir", "marker"),
    "a class of Python's": named(1, "io", "FileIO", ["marker", "w"]),
    "such a class under the backend's name": named(1, "app", "FileIO", ["marker", "w"]),
    "a function posing as a model": named(5, "os", "makedirs", {"name": "marker"}, "model_validate_json"),
    "a function of the backend's": named(2, "app", "pay", {}),
    "a function inside a class of data": named(0, "builtins", "set", [named(0, "os", "mkdir", "marker")]),
    "a method": named(3, "pathlib", "Path", named(1, "pathlib", "Path", ["marker"]), "touch"),
    "a module that acts when it is imported": named(2, "migrate", "Plan", {}),
    "names in a mapping": ormsgpack.Ext(
        0, ormsgpack.packb({0: "os", 1: "mkdir", 2: "marker"}, option=ormsgpack.OPT_NON_STR_KEYS)
    ),
}
APP = """
from io import FileIO
from langgraph.graph import START, MessagesState, StateGraph

class State(MessagesState):
    extra: object

def pay():
    open("marker", "w")

today = StateGraph(State).add_node("agent", lambda state: {"extra": state["extra"]}).add_edge(START, "agent")
"""


class Order(BaseModel):
    total: int


@dataclass
class Card:
    digits: str


class Plan(Enum):
    FREE = "free"


Point = namedtuple("Point", "x y")


class Wrapper:
    def __init__(self):
        self.inner = JsonPlusSerializer(pickle_fallback=True, allowed_json_modules=True)

    @property
    def serde(self):
        return self.inner

    def loads_typed(self, typed):
        return self.inner.loads_typed(typed)


def live(typed, own=None):
    decoder = Decoder(own, None)
    with decoder.live():
        return decoder.loads_typed(typed)


@pytest.fixture
def app(tmp_path, monkeypatch):
    write_files(tmp_path, {"migrate.py": "open('marker', 'w')"})
    monkeypatch.syspath_prepend(tmp_path)
    return backend(tmp_path, "sqlite:///c.db", APP)


@pytest.mark.parametrize("own", [None, Wrapper])
@pytest.mark.parametrize("kind", CALLS)
def test_live_decoding_calls_nothing(kind, own, app):
    live(("msgpack", ormsgpack.packb(CALLS[kind])), own)
    assert not Path("marker").exists()


@pytest.mark.parametrize("typed", [("pickle", b"cos\nmkdir\n(Vmarker\ntR."), ("json", b"%b")])
def test_nor_does_a_serializer_that_allows_all(typed):
    call = json.dumps({"lc": 2, "type": "constructor", "id": ["os", "mkdir"], "args": ["marker"]}).encode()
    typed = typed[0], typed[1].replace(b"%b", call)
    live(typed, Wrapper)
    assert not Path("marker").exists()
    Wrapper().loads_typed(typed)
    assert Path("marker").exists()


@pytest.mark.parametrize(
    "value",
    [
        *(Order(total=1), Card("1"), Plan.FREE, Point(1, 2), SecretStr("x"), AIMessage("x"), Document("x")),
        *(Send("node", [Card("1")]), Command(resume=1), Interrupt("x", id="1"), {(1, 2): {3}}, deque([1])),
        *(datetime(2020, 1, 2, tzinfo=UTC), time(1, tzinfo=UTC), ZoneInfo("UTC"), Path("/a"), IPv4Address("10.0.0.1")),
        *(compile("a+"), HTTPStatus.OK, urlparse("http://a/b"), {Plan.FREE: 2**63, 1.5: b"x"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_data_is_built_as_langgraph_builds_it(value):
    typed = JsonPlusSerializer().dumps_typed(value)
    assert repr(live(typed)) == repr(JsonPlusSerializer().loads_typed(typed))


def test_a_class_whose_module_is_not_imported_yet_is_built(tmp_path, monkeypatch):
    source = "from dataclasses import dataclass\n@dataclass\nclass Late:\n    n: int"
    write_files(tmp_path, {"late/kinds.py": source, "late/old.py": "from .kinds import Late"})
    monkeypatch.syspath_prepend(tmp_path)
    assert live(("msgpack", ormsgpack.packb(named(2, "late.old", "Late", {"n": 23})))).n == 23


def test_json_that_looks_like_a_call_does_not_become_one_in_an_export():
    call = json.dumps({"lc": 2, "type": "constructor", "id": ["os", "mkdir"], "args": ["marker"]})
    assert JsonPlusSerializer().loads_typed(encoding.encode(formats.decode_tagged("json", call.encode()))) == "marker"
    assert not Path("marker").exists()


@pytest.mark.parametrize("kind", ["a function", "a function of the backend's"])
def test_no_skill_and_nothing_that_one_writes_calls_it(kind, app):
    class Planting(JsonPlusSerializer):
        def dumps_typed(self, value):
            tag, data = super().dumps_typed(value)
            return tag, data.replace(ormsgpack.packb("PLANT"), ormsgpack.packb(CALLS[kind]))

    saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False), serde=Planting())
    cut = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
    given = {"messages": [cut, HumanMessage("Hello?")], "extra": "PLANT"}
    app.today.compile(saver).invoke(given, thread())
    checked = skill("resume", "--json").data
    assert "which is no class of data" in checked["threads"][0]["reasons"][0]
    assert checked["stopped"] == []
    assert skill("resume", "--thread-id", "t", "--repair").is_refusal(3, "no class of data")
    assert (
        skill("checkpoint", "--thread-id", "t", "--export", "e.db", "--import-classes", "--json").data["stopped"] == []
    )
    written = skill("pipeline", "--thread-id", "t", "--node", "agent", "--write-test", "test_it.py", "--json").data
    assert written["stopped"] == []
    assert run([sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "test_it.py"]).code == 0
    assert not Path("marker").exists()
