"""write.py URL [delta|encrypted|shallow]: runs the graph, and prints what this LangGraph release says is stored."""

import contextlib
import json
import sys
from importlib.metadata import version

import psycopg
from fixture_graph import build
from langchain_core.messages import HumanMessage
from langgraph.checkpoint import postgres
from langgraph.types import Command
from psycopg.rows import dict_row

TURNS = {
    "plain": ["chat", "chat"],
    "failed": ["fail"],
    "interrupted": ["interrupt"],
    "resumed": ["interrupt"],
    "subgraph": ["sub", "sub"],
    "sub_interrupted": ["sub_interrupt"],
    "send": ["send"],
    "send_failed": ["send_fail"],
    "join": ["join"],
}
PACKAGES = ("langgraph", "langgraph-checkpoint", "langgraph-checkpoint-postgres", "langchain-core")


def make_graph(connection, variant):
    saver = (postgres.ShallowPostgresSaver if variant == "shallow" else postgres.PostgresSaver)(connection)
    saver.setup()
    if variant == "encrypted":
        from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"0123456789abcdef")
    if variant == "delta":
        from langgraph.channels import DeltaChannel
        from langgraph.graph.message import _messages_delta_reducer

        return build(saver, DeltaChannel(_messages_delta_reducer, snapshot_frequency=5))
    return build(saver)


def run_threads(graph):
    for thread_id, modes in TURNS.items():
        config = {"configurable": {"thread_id": thread_id, "user_id": "u-7"}}
        for turn, mode in enumerate(modes, 1):
            with contextlib.suppress(*((ValueError, RuntimeError) if "fail" in mode else ())):
                graph.invoke({"messages": [HumanMessage(f"question {turn}", id=f"h{turn}")], "mode": mode}, config)
        if thread_id == "resumed":
            graph.invoke(Command(resume="yes"), config)


def facts(state):
    return {
        "checkpoint_id": state.config["configurable"]["checkpoint_id"],
        "step": state.metadata["step"],
        "source": state.metadata["source"],
        "keys": sorted(state.values),
        "next": list(state.next),
        "message_count": len(state.values.get("messages", [])),
        "notes": state.values.get("notes"),
        "tasks": [
            {
                "id": task.id,
                "name": task.name,
                "error": task.error and str(task.error),
                "interrupts": [interrupt.value for interrupt in task.interrupts],
            }
            for task in state.tasks
        ],
    }


def main(url, variant=""):
    connection = psycopg.connect(url, autocommit=True, row_factory=dict_row)
    graph = make_graph(connection, variant)
    run_threads(graph)
    threads = {}
    for where in connection.execute("SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints ORDER BY 1, 2"):
        threads.setdefault(where["thread_id"], {})[where["checkpoint_ns"]] = {
            "get_state": facts(graph.get_state({"configurable": where})),
            "history": [facts(state) for state in graph.get_state_history({"configurable": where})],
        }
    print(json.dumps({"writer": {name: version(name) for name in PACKAGES}, "variant": variant, "threads": threads}))


if __name__ == "__main__":
    main(*sys.argv[1:])
