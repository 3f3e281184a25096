"""A backend whose model enforces the providers' rules for a history, as their APIs do with a 400."""

import importlib.util
import sys

from support import run, script_of, write_files

APP = """
import operator, os
from typing import Annotated, TypedDict
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

class Strict(BaseChatModel):
    _llm_type = "strict"
    def _generate(self, messages, *args, **options):
        awaited = []
        for message in messages:
            if message.type == "tool" and message.tool_call_id in awaited:
                awaited.remove(message.tool_call_id)
            elif awaited or message.type == "tool":
                raise ValueError("400: tool messages must directly follow their calls")
            else:
                awaited = [call["id"] for call in getattr(message, "tool_calls", [])]
        if awaited:
            raise ValueError("400: a call has no result")
        names = messages[-1].text.split()[1:] if messages[-1].text.startswith("call ") else []
        calls = [{"name": name, "args": {}, "id": f"{name}{len(messages)}"} for name in names]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Noted.", tool_calls=calls))])

@tool
def charge():
    "Charges a card."
    return "charged"

@tool
def ask():
    "Asks a person."
    return f"they said {interrupt('May I?')}"

def concatenated(held, writes):
    return add_messages(held, [message for write in writes for message in write])

def build(reducer="add_messages", tools="tools"):
    kind = {"add_messages": add_messages, "add": operator.add, "delta": DeltaChannel(concatenated)}[reducer]
    builder = StateGraph(TypedDict("State", {"messages": Annotated[list, kind]}))
    builder.add_node("model", lambda state: {"messages": [Strict().invoke(state["messages"])]})
    builder.add_node(tools, ToolNode([charge, ask])).add_edge(START, "model").add_edge(tools, "model")
    return builder.add_conditional_edges("model", tools_condition, {"tools": tools, "__end__": "__end__"})

def today():
    return build(os.environ.get("REDUCER", "add_messages"), os.environ.get("TOOLS", "tools"))
"""


def backend(folder, url, source=APP, graph="app:today"):
    """Writes it, and gives its module."""
    write_files(folder, {"app.py": source, "agent-debug.toml": f'graph = "{graph}"', ".env": f"DATABASE_URL={url}"})
    spec = importlib.util.spec_from_file_location("app", folder / "app.py")
    sys.modules["app"] = module = importlib.util.module_from_spec(spec)
    exec(source, vars(module))
    return module


def skill(topic, *flags, **options):
    return run([sys.executable, script_of(topic), *flags], **options)
