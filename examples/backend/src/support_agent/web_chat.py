"""The chat on the shop's web site, and the services behind its tools."""

import itertools
import json
import random
import re
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from support_agent.model import ScriptedModel


@dataclass
class World:
    """Stands in for the clock and for the services, so that a day takes seconds."""

    now: float = 0
    chance: random.Random = field(default_factory=lambda: random.Random(7))
    is_warehouse_slow: bool = False
    times_out: bool = False
    refunds_need_a_reason: bool = False
    loses_refund: bool = False
    refunds: list[tuple[str, float]] = field(default_factory=list)  # each one's order and time

    def take(self, seconds: float) -> None:
        self.now += seconds * self.chance.uniform(0.7, 1.4)


class BadRequestError(Exception):
    """As a provider's client raises it."""


world = World()


@tool
def track_parcel(order_id: str) -> str:
    """Ask the warehouse where an order is."""
    world.take(2.4 if world.is_warehouse_slow else 0.3)
    if world.times_out:
        world.times_out = False
        return f"Error: the warehouse did not answer within 5 s (request {world.chance.randrange(10**6)})"
    return f"{order_id} is on its way."


@tool
def refund_payment(order_id: str) -> str:
    """Ask the payment service to pay an order back."""
    world.take(0.6)
    if world.refunds_need_a_reason:
        return json.dumps({"ok": False, "message": f"refund of {order_id} refused: the field `reason` is required"})
    if not world.loses_refund:  # as after a rollback that nobody noticed
        world.refunds.append((order_id, world.now))
    return json.dumps({"ok": True, "order_id": order_id})


def chat_reply(messages: list[BaseMessage]) -> AIMessage:
    world.take(0.9)
    _refuse_unanswered_calls(messages)
    last = messages[-1]
    if isinstance(last, ToolMessage) and last.name == "refund_payment":
        # The planted bug: the result is never read.
        return AIMessage("Done! The money will be back on your card in three days.")
    if isinstance(last, ToolMessage) and not last.text.startswith("Error"):
        return AIMessage(f"Order {last.text}")
    asked = next(message.text for message in reversed(messages) if message.type == "human")
    if order := re.search(r"B-\d+", asked):
        name = "refund_payment" if "refund" in asked.lower() else "track_parcel"
        return AIMessage("", tool_calls=[{"name": name, "args": {"order_id": order[0]}, "id": f"call_{len(messages)}"}])
    if "terms" in asked:
        return AIMessage(
            "Our terms of return are as follows. First, the", response_metadata={"finish_reason": "length"}
        )
    return AIMessage("Is there anything else that I can do?")


def _refuse_unanswered_calls(messages: list[BaseMessage]) -> None:
    for message, following in itertools.pairwise(messages):
        if isinstance(message, AIMessage) and message.tool_calls and not isinstance(following, ToolMessage):
            raise BadRequestError(f"400: no result follows the tool call {message.tool_calls[0]['id']}")


model = ScriptedModel(script=chat_reply, model_name="scripted-chat")


def chat(state: MessagesState) -> MessagesState:
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(chat).add_node("services", ToolNode([track_parcel, refund_payment]))
builder.add_edge(START, "chat").add_conditional_edges(
    "chat", tools_condition, {"tools": "services", "__end__": "__end__"}
)
builder.add_edge("services", "chat")
graph = builder.compile()
