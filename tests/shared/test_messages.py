import pytest
from langchain_core.messages import AIMessage, ToolMessage

from _shared.display.values import inert
from _shared.events.histories import Unanswered, unanswered_calls

SHAPES = {
    "langchain": (
        lambda name: AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "same"}]),
        ToolMessage("ok", tool_call_id="same"),
    ),
    "openai": (
        lambda name: {
            "role": "assistant",
            "tool_calls": [{"id": "same", "function": {"name": name, "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "same", "content": "ok"},
    ),
    "anthropic": (
        lambda name: {"role": "assistant", "content": [{"type": "tool_use", "id": "same", "name": name, "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "same"}]},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repeated_id_does_not_answer_an_earlier_or_later_call(shape):
    call, result = SHAPES[shape]
    messages = inert([call("first"), call("second"), result, "stray text", call("third")])
    assert unanswered_calls(messages) == [Unanswered("same", "first", 0), Unanswered("same", "third", 4)]
