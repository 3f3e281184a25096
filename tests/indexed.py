"""A backend whose threads can be run, resumed, retried, forked and deleted, and its skills with an index or without."""

import difflib
import json
import re

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from support import ENVIRONMENT, call, thread, write_files

SECRET = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8Nc3Kd6Hf1" * 2
# What the user says decides what the agent does.
SAYINGS = (
    "where is A-1",
    "missing B-2",
    "approve C-3",
    "crash D-4",
    "secret E-5",
    "invent F-6",
    "loop G-7",
    "Straße İ",
)
EVERYTHING = ("--limit", 1000)
QUESTIONS = [
    ("failures",),
    ("failures", "--by", "user_id"),
    ("failures", "--meta", "user_id=u_1"),
    ("tokens", "--price", "*=1,2", "--now", "2040-01-01"),
    ("loops",),
    ("latency",),
    ("tool-calls", "--no-graph"),
    ("claims",),
    ("monitor", "--review"),
    ("search", *EVERYTHING),
    ("search", "--find", "MISSING b-2"),
    ("search", "--find", "strasse"),
    ("search", "--find", SECRET[10:30]),
    ("search", "--find", "order", "--tool", "lookup", "--failed"),
    ("search", "--sql", "SELECT rowid, * FROM events", *EVERYTHING),
    ("search", "--find", "approve", "--sql", "SELECT kind, count(*) FROM events GROUP BY 1"),
]
_AGE = re.compile(r"\b\d+(?:\.\d+)?m?[smh](?:\d+[sm])?\b")


class Desk:
    def __init__(self, saver):
        self.saver = saver
        self.is_mended = False
        builder = StateGraph(MessagesState).add_node("agent", self._agent).add_node("tools", self._tools)
        builder.add_edge(START, "agent").add_edge("tools", "agent")
        builder.add_conditional_edges("agent", lambda state: "tools" if state["messages"][-1].tool_calls else END)
        self.graph = builder.compile(saver)

    def say(self, thread_id, text, user="u_1"):
        self._invoke({"messages": [("user", text)]}, thread(thread_id, user_id=user))

    def resume(self, thread_id):
        if self.graph.get_state(thread(thread_id)).interrupts:
            self._invoke(Command(resume="yes"), thread(thread_id))

    def retry(self, thread_id, is_mended):
        """Unmended, it raises again, which replaces a row and adds none."""
        self.is_mended = is_mended
        if self.graph.get_state(thread(thread_id)).next:
            self._invoke(None, thread(thread_id))
        self.is_mended = False

    def fork(self, thread_id, back):
        if history := list(self.graph.get_state_history(thread(thread_id))):
            self._invoke(None, history[back % len(history)].config)

    def delete(self, thread_id):
        self.saver.delete_thread(thread_id)

    def _invoke(self, given, config):
        try:
            self.graph.invoke(given, config)
        except ConnectionError:
            self.crashes += 1

    crashes = 0

    def _agent(self, state):
        messages = state["messages"]
        asked = next(place for place in reversed(range(len(messages))) if messages[place].type == "human")
        said = messages[asked].text
        usage = {"input_tokens": 90 * len(messages) ** 2, "output_tokens": 7, "total_tokens": 0}
        calls = []
        if len(messages) - asked <= (14 if "loop" in said else 1):
            name = "find_parcel" if "invent" in said else "lookup"
            calls = [{"name": name, "args": {"order": said}, "id": f"call_{len(messages)}"}]
        text = "" if calls else "Your order is on its way."
        return {"messages": [AIMessage(text, tool_calls=calls, usage_metadata=usage, response_metadata={"model": "m"})]}

    def _tools(self, state):
        (asked,) = state["messages"][-1].tool_calls
        said = asked["args"]["order"]
        if "approve" in said:
            interrupt("May I?")
        if "crash" in said and not self.is_mended:
            raise ConnectionError(f"the warehouse is down, try {self.crashes}")
        results = {
            "missing": "Error: no such order",
            "secret": f"Error: the key {SECRET} was refused",
            "invent": "find_parcel is beyond the tools that I have",
        }
        result = next((text for word, text in results.items() if word in said), '{"status": "shipped"}')
        return {"messages": [ToolMessage(result, tool_call_id=asked["id"], name=asked["name"])]}


def with_cache(monkeypatch, tmp_path, files):
    """The backend's folder becomes the working one. Gives the folder of its indexes."""
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(write_files(tmp_path / "app", files))
    return tmp_path / "cache/agent-debug-skills"


def make_index(*flags):
    return call("search", "--index", "--json", *flags).data["index"]


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


def without_index_and_ages(data):
    return _AGE.sub(
        "AGE", json.dumps({key: value for key, value in data.items() if key not in ("index", "time")}, indent=1)
    )


def _differences(*answers):
    return "\n".join(difflib.unified_diff(*(without_index_and_ages(data).splitlines() for data in answers)))


def assert_same_answers(*flags, questions=QUESTIONS):
    """Gives what each said of the index."""
    said = []
    for question in questions:
        indexed = call(*question, *flags, "--json").data
        plain = call(*question, *flags, "--json", "--no-index").data
        assert "index" not in plain
        differences = _differences(indexed, plain)
        assert not differences, f"{question}\n{differences}"
        said.append(indexed["index"])
    return said
