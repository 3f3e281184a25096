"""Logs in the formats that agents leave, written from a list of calls."""

import json
from datetime import UTC, datetime
from pathlib import Path

from support import call

START = 1_772_366_400  # 2026-03-01T12:00:00Z


def when(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def rows(calls, every=1, **more):
    """`calls` are (tool, arguments, result)."""
    return [
        {"run_id": "r", "timestamp": when(every * n), "tool": tool, "arguments": arguments, "result": result, **more}
        for n, (tool, arguments, result) in enumerate(calls)
    ]


def openai(calls, last_word="Done."):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Go."}]
    for tool, arguments, result in calls:
        asked = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages += [{"role": "assistant", "content": None, "tool_calls": [asked]}]
        messages += [{"role": "tool", "tool_call_id": "call_1", "content": result}] * (result is not None)
    return [*messages, {"role": "assistant", "content": last_word}]


def anthropic(calls):
    messages = [{"role": "user", "content": "Go."}]
    for n, (tool, arguments, result) in enumerate(calls):
        answer = {"type": "tool_result", "tool_use_id": f"t{n}", "content": [{"type": "text", "text": result}]}
        messages += [
            {"role": "assistant", "content": [{"type": "tool_use", "id": f"t{n}", "name": tool, "input": arguments}]},
            {"role": "user", "content": [answer]},
        ]
    return messages


def write_lines(documents, name="log"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(it, ensure_ascii=False) + "\n" for it in documents))
    return name


def on(topic, documents, *flags):
    return call(topic, "--file", write_lines(documents), *flags)
