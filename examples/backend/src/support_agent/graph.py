"""parse -> resolve_entities -> supervisor -> (approve_refund) -> agent <-> tools"""

import re

from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from support_agent.model import ScriptedModel, support_reply
from support_agent.state import ParsedRequest, State
from support_agent.tools import ACCOUNTS, TOOLS

SYSTEM_PROMPT = "You answer for a web shop. Look an order up before you speak of it."
CONTEXT_MESSAGES = 6

model = ScriptedModel(script=support_reply).bind_tools(TOOLS)


def parse(state: State) -> State:
    text = state["user_input"]
    order, email = re.search(r"A-\d+", text), re.search(r"[\w.]+@[\w.]+\w", text)
    request = ParsedRequest(
        intent="refund" if "refund" in text.lower() else "order_status",
        order_id=order[0] if order else None,
        email=email[0] if email else None,
    )
    return {"parsed_request": request, "messages": [HumanMessage(text)], "pipeline_step": "parse"}


def resolve_entities(state: State) -> State:
    request, entities = state["parsed_request"], dict(state.get("entities", {}))
    if request.order_id:
        entities["order_id"] = request.order_id
    if request.email in ACCOUNTS:
        entities["account_id"] = ACCOUNTS[request.email]
    return {"entities": entities, "pipeline_step": "resolve_entities"}


def supervisor(state: State) -> State:
    # The planted bug: a customer whose address is not on file has no account_id.
    is_customer = state["entities"]["account_id"].startswith("acct_")
    needs_approval = is_customer and state["parsed_request"].intent == "refund"
    return {"supervisor_route": "approve_refund" if needs_approval else "agent", "pipeline_step": "supervisor"}


def approve_refund(state: State) -> State:
    approved = interrupt({"question": "Refund this order?", "order_id": state["parsed_request"].order_id})
    return {"supervisor_route": "agent" if approved else END, "pipeline_step": "approve_refund"}


def agent(state: State) -> State:
    recent = trim_messages(state["messages"], max_tokens=CONTEXT_MESSAGES, token_counter=len, start_on="human")
    return {"messages": [model.invoke([SystemMessage(SYSTEM_PROMPT), *recent])], "pipeline_step": "agent"}


def chosen_route(state: State) -> str:
    return state["supervisor_route"]


builder = StateGraph(State)
builder.add_sequence([parse, resolve_entities, supervisor])
builder.add_node(approve_refund)
builder.add_node(agent)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "parse")
builder.add_conditional_edges("supervisor", chosen_route, ["approve_refund", "agent"])
builder.add_conditional_edges("approve_refund", chosen_route, ["agent", END])
builder.add_conditional_edges("agent", tools_condition)
builder.add_edge("tools", "agent")

# No checkpointer: as on a server, it is attached at start-up.
graph = builder.compile()
