"""A backend in a git repository, with recorded threads, whose code a test then changes."""

import contextlib
import shlex
import sqlite3
import subprocess

from langgraph.checkpoint.sqlite import SqliteSaver

from strict_agent import backend, skill
from support import run, thread

BASE = """
import asyncio, operator, os, random, secrets, socket, time, uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt

class Model(BaseChatModel):
    '''Calls the tool that a "!" names, and else repeats. A replay that reached it would fail.'''
    temperature: float = 0.0
    _llm_type = property(lambda self: "scripted")
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, *args, **options):
        if "PYTEST_CURRENT_TEST" not in os.environ:
            os._exit(9)
        name, _, text = messages[-1].text.partition(" ")
        asks = name.startswith("!") and messages[-1].type == "human"
        calls = [{"name": name[1:], "args": {"text": text}, "id": f"c{len(messages)}"}] if asks else []
        reply = AIMessage("" if calls else f"so: {messages[-1].text}", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

class State(MessagesState, total=False):
    note: str
    notes: Annotated[list, operator.add]

def said(state):
    return state["messages"][-1].text

def chain(*nodes, **options):
    return StateGraph(State, **options).add_sequence(list(nodes)).add_edge(START, nodes[0].__name__)
"""


def git(folder, *words):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, subject="Change it"):
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD").strip()


def edit(file, *pairs):
    """Each old text, then its new one."""
    text = file.read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    file.write_text(text)


def groups(report):
    return [(found["node"], found["what"], found["threads"]) for found in report["differences"]]


def gaps(report):
    return {(gap["node"], gap["reason"]): gap["steps"] for gap in report["not_replayed"]}


class App:
    """Its source defines `today`. Each text that it is told begins a thread of that name."""

    def __init__(self, folder, source, *texts, database=None, **options):
        self.folder = folder
        self.module = backend(folder, database.url if database else "sqlite:///c.db", BASE + source)
        (folder / ".gitignore").write_text(".env\nc.db*\n")
        self.saver = database.saver() if database else SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
        git(folder, "init", "-q", "-b", "main")
        self.first_commit = commit(folder, "Begin")
        for text in texts:
            self.tell(text, {"messages": [("user", text)]}, **options)

    @property
    def graph(self):
        today = self.module.today
        return today.compile(self.saver) if hasattr(today, "compile") else today.copy({"checkpointer": self.saver})

    def tell(self, thread_id, given, **options):
        with contextlib.suppress(KeyError):
            self.graph.invoke(given, thread(thread_id), **options)

    def edit(self, *pairs):
        edit(self.folder / "app.py", *pairs)
        return self

    def line_of(self, text):
        lines = (self.folder / "app.py").read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if text in line)
        return number

    def run(self, *flags):
        return skill("regressions", *flags, cwd=self.folder)

    def report(self, *flags):
        return self.run(*flags, "--json").data

    def paste(self, command):
        return run(shlex.split(command), cwd=self.folder)
