"""The graph behind the dumps. It compiles on LangGraph 0.2 to 1.3; `mode` picks the path through it."""

import operator
import time
from typing import Annotated

from fixture_models import Address, Profile, Route
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send, interrupt
from typing_extensions import TypedDict


class Research(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    mode: str
    draft: str


def parse(state):
    profile = Profile(name="Ana", tier=2, address=Address(city="São Paulo"))
    return {"turn": state.get("turn", 0) + 1, "route": Route(state["mode"], 0.9), "profile": profile}


def after_parse(state):
    mode = state["mode"]
    if mode.startswith("send"):
        return [Send("worker", {"i": i, "bad": mode == "send_fail" and i == 2}) for i in range(3)]
    routes = {"interrupt": "approve", "sub": "research", "sub_interrupt": "research", "join": ["left", "right"]}
    return routes.get(mode, "agent")


def agent(state):
    turn = state["turn"]
    if state["messages"][-1].type == "tool":
        return {"messages": [AIMessage(f"answer {turn}", id=f"a{turn}")]}
    call = {"name": "lookup", "args": {"q": turn}, "id": f"call_{turn}"}
    return {"messages": [AIMessage("", id=f"c{turn}", tool_calls=[call])]}


def after_agent(state):
    return ["audit", "tools"] if state["messages"][-1].tool_calls else END


def fail_after_siblings(error):
    time.sleep(0.1)
    raise error


def tools(state):
    if state["mode"] == "fail":
        fail_after_siblings(ValueError("lookup backend is down"))
    turn = state["turn"]
    return {"messages": [ToolMessage("42", tool_call_id=f"call_{turn}", name="lookup", id=f"t{turn}")]}


def approve(state):
    return {"approved": interrupt({"question": "go ahead?"}) == "yes"}


def worker(job):
    if job["bad"]:
        fail_after_siblings(RuntimeError(f"worker {job['i']} failed"))
    return {"notes": [f"w{job['i']}"]}


def review(state):
    if state["mode"] == "sub_interrupt":
        interrupt("review the draft")
    return {"draft": "v2"}


def noting(text):
    return lambda state: {"notes": [text]}


def build(saver=None, messages_channel=add_messages):
    class State(TypedDict, total=False):
        messages: Annotated[list, messages_channel]
        mode: str
        turn: int
        profile: Profile | None
        route: Route | None
        notes: Annotated[list, operator.add]
        approved: bool
        never_set: str

    research = StateGraph(Research)
    research.add_node("write", lambda state: {"draft": "v1", "notes": ["drafted"]})
    research.add_node(review)
    research.add_edge(START, "write")
    research.add_edge("write", "review")

    graph = StateGraph(State)
    for node in (parse, agent, tools, approve, worker):
        graph.add_node(node)
    for name, note in {"audit": "audited", "left": "left", "right": "right", "join": "joined"}.items():
        graph.add_node(name, noting(note))
    graph.add_node("research", research.compile())
    graph.add_edge(START, "parse")
    graph.add_conditional_edges("parse", after_parse, ["agent", "approve", "research", "worker", "left", "right"])
    graph.add_conditional_edges("agent", after_agent, ["tools", "audit", END])
    graph.add_edge("tools", "agent")
    graph.add_edge(["left", "right"], "join")
    return graph.compile(checkpointer=saver)
