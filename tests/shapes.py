"""One conversation, as each provider and framework writes it down."""

import json

from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

ASKED, SAID, THANKS, BYE = "Refund order 7.", "Refunded.", "Thanks.", "Bye."
CALLS = [("c1", "look_up", {"order": 7}, "paid", False), ("c2", "refund", {"order": 7}, "Error: no bank", True)]
# Kind, turn, text or tool, arguments, result, outcome
EXPECTED = [
    ("user", 1, ASKED, None, None, None),
    ("assistant", 1, "", None, None, None),
    ("tool", 1, "look_up", {"order": 7}, "paid", "ok"),
    ("tool", 1, "refund", {"order": 7}, "Error: no bank", "error"),
    ("assistant", 1, SAID, None, None, None),
    ("user", 2, THANKS, None, None, None),
    ("assistant", 2, BYE, None, None, None),
]


def _around(middle, text=lambda role, words: {"role": role, "content": words}):
    """The results come in the opposite order to the calls."""
    return [text("user", ASKED), *middle, text("assistant", SAID), text("user", THANKS), text("assistant", BYE)]


def langchain():
    calls = [{"id": id_, "name": name, "args": arguments} for id_, name, arguments, *_ in CALLS]
    results = [ToolMessage(result, tool_call_id=id_) for id_, _, _, result, _ in CALLS[::-1]]
    return _around(
        [AIMessage("", tool_calls=calls), *results],
        lambda role, words: (HumanMessage if role == "user" else AIMessage)(words),
    )


def openai_chat():
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id_, name, arguments, *_ in CALLS
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": result} for id_, _, _, result, _ in CALLS[::-1]]
    return _around([{"role": "assistant", "content": None, "tool_calls": calls}, *results])


def openai_responses():
    calls = [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(arguments)}
        for id_, name, arguments, *_ in CALLS
    ]
    results = [{"type": "function_call_output", "call_id": id_, "output": out} for id_, _, _, out, _ in CALLS[::-1]]

    def text(role, words):
        kind = "input_text" if role == "user" else "output_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": words}]}

    return _around([*calls, *results], text)


def anthropic():
    calls = [{"type": "tool_use", "id": id_, "name": name, "input": arguments} for id_, name, arguments, *_ in CALLS]
    results = [
        {"type": "tool_result", "tool_use_id": id_, "content": [{"type": "text", "text": result}], "is_error": failed}
        for id_, _, _, result, failed in CALLS[::-1]
    ]
    return _around([{"role": "assistant", "content": calls}, {"role": "user", "content": results}])


def gemini():
    """It has no ids."""
    calls = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments, *_ in CALLS]
    results = [{"functionResponse": {"name": name, "response": {"result": out}}} for _, name, _, out, _ in CALLS[::-1]]
    return _around(
        [{"role": "model", "parts": calls}, {"role": "user", "parts": results}],
        lambda role, words: {"role": role.replace("assistant", "model"), "parts": [{"text": words}]},
    )


def bedrock():
    calls = [{"toolUse": {"toolUseId": id_, "name": name, "input": arguments}} for id_, name, arguments, *_ in CALLS]
    results = [
        {"toolResult": {"toolUseId": id_, "content": [{"text": result}], "status": "error" if failed else "success"}}
        for id_, _, _, result, failed in CALLS[::-1]
    ]
    return _around(
        [{"role": "assistant", "content": calls}, {"role": "user", "content": results}],
        lambda role, words: {"role": role, "content": [{"text": words}]},
    )


SHAPES = {
    "LangChain dicts": lambda: messages_to_dict(langchain()),
    "LangChain dumps": lambda: dumpd(langchain()),
    "OpenAI chat": openai_chat,
    "OpenAI Responses": openai_responses,
    "Anthropic": anthropic,
    "Gemini": gemini,
    "Bedrock": bedrock,
}
