"""Stands in for a language model: the same request always gets the same reply."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool


class ScriptedModel(BaseChatModel):
    script: Callable[[list[BaseMessage]], AIMessage]
    model_name: str = "scripted-1"

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        reply = self.script(messages)
        given, made = sum(map(_tokens, messages)), _tokens(reply)
        reply.usage_metadata = {"input_tokens": given, "output_tokens": made, "total_tokens": given + made}
        reply.response_metadata |= {"model_name": self.model_name}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _tokens(message: BaseMessage) -> int:
    """Four characters to a token, and a few for the envelope."""
    return 4 + len(message.text + str(getattr(message, "tool_calls", ""))) // 4


def support_reply(messages: list[BaseMessage]) -> AIMessage:
    last = messages[-1]
    if isinstance(last, ToolMessage):
        return AIMessage(f"{last.text} Anything else?")
    order = re.search(r"A-\d+", last.text)
    if order is None:
        return AIMessage("Which order is this about?")
    name = "issue_refund" if "refund" in last.text.lower() else "lookup_order"
    return AIMessage("", tool_calls=[{"name": name, "args": {"order_id": order[0]}, "id": f"call_{order[0]}"}])
