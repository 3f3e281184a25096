from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages


@dataclass
class ParsedRequest:
    intent: str
    order_id: str | None
    email: str | None


class State(TypedDict, total=False):
    user_input: str
    messages: Annotated[list[AnyMessage], add_messages]
    parsed_request: ParsedRequest
    entities: dict[str, str]
    supervisor_route: str
    pipeline_step: str
