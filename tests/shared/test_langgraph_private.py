"""Fails when a private name of LangGraph's that we use has moved."""

import sqlite3

from langchain_core.messages import AIMessage
from langgraph.channels import LastValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.managed.is_last_step import IsLastStepManager, RemainingStepsManager

from _shared.checkpoints.langgraph import private
from support import AES_KEY, thread


def test_the_hooks_replace_the_serializers_own_on_a_copy():
    for serializer in (JsonPlusSerializer(), EncryptedSerializer.from_pycryptodome_aes(key=AES_KEY.encode())):
        hardened = private.without_imports(serializer, lambda code, data: "ext", lambda fields: "object")
        stored = serializer.dumps_typed(AIMessage("x"))
        assert (hardened.loads_typed(stored), hardened.loads_typed(("json", b"{}"))) == ("ext", "object")
        assert serializer.loads_typed(stored) == AIMessage("x")


def test_a_screen_stands_before_the_serializers_own_hooks():
    serializer = JsonPlusSerializer(pickle_fallback=True)
    other = serializer.dumps_typed(AIMessage("other"))[1][3:]
    screened = private.screened(serializer, lambda code, data: other, lambda fields: {"seen": 1}, may_unpickle=False)
    assert screened.loads_typed(serializer.dumps_typed(AIMessage("x"))) == AIMessage("other")
    assert screened.loads_typed(("json", b"{}")) == {"seen": 1}
    assert (screened.pickle_fallback, serializer.pickle_fallback) == (False, True)


def test_the_snapshot_class():
    assert f"{_DeltaSnapshot.__module__}.{_DeltaSnapshot.__name__}" == private.SNAPSHOT_CLASS
    assert _DeltaSnapshot._fields == ("value",)


def test_the_message_reducer():
    edited = AIMessage("new", id="1")
    assert private.messages_reducer()([AIMessage("old", id="1")], [[edited]]) == [edited]


def test_sqlite_setup_is_skipped():
    saver = SqliteSaver(sqlite3.connect(":memory:"))
    assert saver._has_task_path is True
    private.skip_sqlite_setup(saver, has_task_path=False)
    saver.setup()
    assert saver.conn.execute("SELECT * FROM sqlite_master").fetchall() == []


def test_an_unwritten_channel():
    assert not private.unwritten(LastValue(int).from_checkpoint(1)).is_available()


def test_a_copy_without_routers_keeps_its_plain_edges():
    builder = StateGraph(MessagesState).add_edge(START, "first").add_edge("first", "plain")
    for name in ("first", "plain", "routed"):
        builder.add_node(name, lambda _: None)
    graph = builder.add_conditional_edges("first", lambda _: "routed").compile(InMemorySaver())
    private.without_routers(graph).update_state(thread("without"), {"messages": []}, as_node="first")
    graph.update_state(thread("with"), {"messages": []}, as_node="first")
    assert graph.get_state(thread("without")).next == ("plain",)
    assert graph.get_state(thread("with")).next == ("plain", "routed")


def test_managed_values_early_in_a_run():
    assert [*map(private.managed_value, (IsLastStepManager, RemainingStepsManager))] == [False, 25]
