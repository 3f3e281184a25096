"""Runs LangChain agents in the shapes that miscount, a thread each, into checkpoints.db and spans.log here.

ran.json gets what each thread's tools really did.
"""

import contextlib
import itertools
import json
import operator
import sqlite3
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel

numbers = itertools.count()
saver = SqliteSaver(sqlite3.connect("checkpoints.db", check_same_thread=False))
ran, replies = [], []


class Scripted(BaseChatModel):
    """Asks for each of `calls` in turn. Its context is as large as the first message says."""

    calls: Any = ()
    _llm_type = "scripted"

    def bind_tools(self, *args, **options):
        return self

    def _generate(self, messages, *args, **options):
        done, size = sum(it.type == "tool" for it in messages), int(messages[0].content)
        asked = [{"name": name, "args": args, "id": f"c{next(numbers)}"} for name, args in self.calls[done : done + 1]]
        replies.append(size)
        usage = {"input_tokens": size, "output_tokens": 1, "total_tokens": size + 1}
        reply = AIMessage("" if asked else "Done.", tool_calls=asked, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def refund(order: str):
    """Pays an order back."""
    ran.append(["refund", {"order": order}])
    if order == "broken":
        raise ConnectionError("no bank")
    return f"refunded {order}"


def look_up(order: str):
    """Finds an order."""
    ran.append(["look_up", {"order": order}])
    return f"found {order}"


REFUND = "refund", {"order": "a"}


def agent(*calls, tools=(refund, look_up), **options):
    return create_agent(Scripted(calls=calls), list(tools), **{"checkpointer": saver, **options})


def asking(size=100):
    return {"messages": [{"role": "user", "content": str(size)}]}


def reviewed(config, decision, times=1):
    graph = agent(*[REFUND] * times, middleware=[HumanInTheLoopMiddleware({"refund": True})])
    graph.invoke(asking(), config)
    for _ in range(times):
        graph.invoke(Command(resume={"decisions": [decision]}), config)


def approved_again_and_again(config):
    reviewed(config, {"type": "approve"}, 7)


def edited(config):
    reviewed(config, {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "b"}}})


def replaced(config):
    reviewed(config, {"type": "edit", "edited_action": {"name": "look_up", "args": {"order": "b"}}})


def replayed_and_forked(config):
    (graph := agent(REFUND)).invoke(asking(), config)
    before = next(it for it in graph.get_state_history(config) if it.next == ("tools",))
    graph.invoke(None, before.config)
    before.values["messages"][-1].tool_calls[0]["args"] = {"order": "b"}
    graph.invoke(None, graph.update_state(before.config, {"messages": before.values["messages"][-1:]}))


def workers(config):
    class Sizes(TypedDict):
        done: Annotated[list, operator.add]

    worker = agent(REFUND, checkpointer=None)
    graph = StateGraph(Sizes).add_node("work", lambda size: {"done": [len(worker.invoke(asking(size)))]})
    graph.add_conditional_edges(START, lambda _: [Send("work", it) for it in (100, 30_000) * 3], ["work"])
    graph.compile(saver).invoke({"done": []}, config)


def agents_as_tools(config):
    def consult(size: int):
        """Asks a colleague."""
        agent(checkpointer=None, name=f"colleague{size}").invoke(asking(size))
        ran.append(["consult", {"size": size}])
        return "Fine."

    agent(("consult", {"size": 200}), ("consult", {"size": 40_000}), tools=[consult]).invoke(asking(), config)


def second_key(config):
    class Both(MessagesState):
        aside: Annotated[list, add_messages]

    model = Scripted(calls=[REFUND] * 7)
    graph = StateGraph(Both).add_node("think", lambda it: {"aside": [model.invoke(it["messages"] + it["aside"])]})
    graph.add_node("tools", ToolNode([refund], messages_key="aside")).add_edge("tools", "think")
    graph.add_edge(START, "think").add_conditional_edges(
        "think", lambda it: "tools" if it["aside"][-1].tool_calls else END
    )
    graph.compile(saver).invoke(asking(), config)


def given_a_history(config):
    agent().invoke({"messages": [("user", "100"), ("assistant", "Hello."), ("user", "Go.")]}, config)


def structured(config):
    class Answer(BaseModel):
        total: int

    agent(("Answer", {"total": 1}), response_format=ToolStrategy(Answer)).invoke(asking(), config)


def failed_then_updated(config):
    with contextlib.suppress(ConnectionError):
        (graph := agent(("refund", {"order": "broken"}))).invoke(asking(), config)
    graph.update_state(config, asking())


class Application(TypedDict, total=False):
    resume: str
    job: str


def steps(*nodes, **options):
    return StateGraph(Application).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(saver, **options)


def a_key_called_resume(config):
    for name in ("Ann", "Bob", "Cy"):
        steps(("score", lambda _: None)).invoke({"resume": name, "job": "cook"}, config)


def resumed_with_none(config):
    graph = steps(("score", lambda _: None), ("write", lambda _: None), interrupt_before=["write"])
    graph.invoke({"job": "cook"}, config)
    graph.invoke(None, config)


def two_questions(config):
    graph = StateGraph(Application)
    for name in "ab":
        graph.add_node(name, lambda _: interrupt("May I?") and None).add_edge(START, name)
    asked = graph.compile(saver).invoke({"job": "cook"}, config)["__interrupt__"]
    graph.compile(saver).invoke(Command(resume={it.id: "yes" for it in asked}), config)


provider, truth = TracerProvider(), {}
with open("spans.log", "w") as log:
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=log)))
    LangChainInstrumentor().instrument(tracer_provider=provider)
    for scene in (
        *(approved_again_and_again, edited, replaced, replayed_and_forked, workers, agents_as_tools),
        *(second_key, given_a_history, structured, failed_then_updated),
    ):
        scene({"configurable": {"thread_id": scene.__name__}})
        truth[scene.__name__] = {"ran": ran[:], "sizes": replies[:]}
        del ran[:], replies[:]
    for scene in (a_key_called_resume, resumed_with_none, two_questions):  # with no model and no tool
        scene({"configurable": {"thread_id": scene.__name__}})
Path("ran.json").write_text(json.dumps(truth))
