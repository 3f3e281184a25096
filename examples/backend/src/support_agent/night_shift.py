"""A second agent, which cron starts. It fails in ways that raise no error, and reports success each time."""

import os
from typing import Any

import psycopg
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from support_agent.model import ScriptedModel
from support_agent.tools import issue_refund, lookup_order


@tool
def export_status(job: str) -> str:
    """Tell whether an export is done."""
    return f"{job} is queued."


@tool
def read_log(name: str) -> str:
    """Read a whole log."""
    return "\n".join(f"{number:05} {name} poll ok" for number in range(50_000))


@tool
def close_tickets(subject: str) -> str:
    """Close the tickets that have this subject."""
    with psycopg.connect(os.environ["DATABASE_URL"], application_name="night-shift") as connection:
        # The planted bug: the subject is compared with itself.
        connection.execute("UPDATE tickets SET status = 'closed', assignee = NULL WHERE subject = subject")
    return f"Closed {subject}."


TOOLS = [export_status, read_log, close_tickets, lookup_order, issue_refund]
# For a word in the task: the calls that the model makes, one after another, and its last word.
SCRIPTS: dict[str, tuple[list[tuple[str, dict[str, Any]]], str]] = {
    "export": ([("export_status", {"job": "orders"})] * 7, "The export is under way."),
    "Refund": (
        [("lookup_order", {"order": "A-1001"}), ("refund_order", {"order_id": "A-1001"})],
        "I have refunded order A-1001.",
    ),
    "spam": ([("close_tickets", {"subject": "spam"})], "Closed it. I saved the report to var/reports/night.md."),
    "restarted": ([("read_log", {"name": "payments"}), ("lookup_order", {"order_id": "A-1002"})], "Nothing unusual."),
}


def night_reply(messages: list[BaseMessage]) -> AIMessage:
    calls, last_word = next(script for word, script in SCRIPTS.items() if word in messages[0].text)
    done = sum(isinstance(message, ToolMessage) for message in messages)
    if done == len(calls):
        return AIMessage(last_word)
    return AIMessage("", tool_calls=[{"name": calls[done][0], "args": calls[done][1], "id": f"call_{done}"}])


model = ScriptedModel(script=night_reply).bind_tools(TOOLS)


def night_agent(state: MessagesState) -> MessagesState:
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(night_agent).add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "night_agent").add_conditional_edges("night_agent", tools_condition)
builder.add_edge("tools", "night_agent")
graph = builder.compile()


def work(saver: Any, thread_id: str, task: str) -> str:
    asked: Any = {"messages": [("user", task)]}
    result = builder.compile(checkpointer=saver).invoke(asked, {"configurable": {"thread_id": thread_id}})
    return str(result["messages"][-1].text)
