"""Logs of Gemini CLI, OpenHands, pi and ATIF, each with the trap that would double or lose a count."""

import json
import random

import pytest

from support import call, write_files

TIME = "2026-05-01T10:00:00Z"


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def atif():
    def step(source, **more):
        return {"source": source, "message": "go", "timestamp": TIME, **more}

    def asked(key, name):
        return [{"tool_call_id": key, "function_name": name, "arguments": {"path": "a"}}]

    first = step(
        "agent",
        tool_calls=asked("1", "read"),
        observation={"results": [{"source_call_id": "1", "content": "text"}]},
        metrics={"prompt_tokens": 100, "cached_tokens": 40, "completion_tokens": 7},
    )
    second = step(
        "agent",
        tool_calls=asked("2", "write"),
        observation={"results": [{"content": "Error: denied"}]},
        metrics={"prompt_tokens": 200, "completion_tokens": 16},
    )
    steps = [first | {"is_copied_context": True}, step("user"), first, second]
    return {"log.json": {"schema_version": "ATIF-v1.7", "session_id": "s1", "agent": {"name": "a"}, "steps": steps}}


def gemini():
    def reply(key, name, status, response, **tokens):
        result = [{"functionResponse": {"id": key, "name": name, "response": response}}]
        calls = [{"id": key, "name": name, "args": {"path": "a"}, "status": status, "result": result}]
        return {"id": key, "type": "gemini", "timestamp": TIME, "content": "", "tokens": tokens, "toolCalls": calls}

    header = {"sessionId": "s1", "projectHash": "p"}
    said = {"id": "u", "type": "user", "timestamp": TIME, "content": [{"text": "go"}]}
    first = reply("1", "read", "success", {"output": "text"}, input=100, cached=40, output=3, thoughts=4)
    second = reply("2", "write", "error", {"error": "denied"}, input=200, output=16)
    grown = lines(header, said, first | {"toolCalls": []}, {"$set": {}}, first, second, {"$rewindTo": "2"})
    return {"log.json": header | {"messages": [said, first]}, "log.jsonl": grown}


def openhands():
    def action(key, name):
        fields = {"id": f"a{key}", "tool_call_id": key, "tool_name": name, "llm_response_id": f"r{key}"}
        return {"kind": "ActionEvent", "action": {"kind": "Action", "path": "a"}, **fields}

    events = [
        {"kind": "MessageEvent", "source": "user", "llm_message": {"content": [{"type": "text", "text": "go"}]}},
        action("1", "read"),
        {"kind": "ObservationEvent", "action_id": "a1", "observation": {"content": [{"text": "text"}]}},
        action("2", "write"),
        {"kind": "AgentErrorEvent", "tool_call_id": "2", "error": "denied"},
    ]
    usages = [
        {"response_id": "r1", "prompt_tokens": 100, "cache_read_tokens": 40, "completion_tokens": 7},
        {"response_id": "r2", "prompt_tokens": 200, "completion_tokens": 16},
    ]
    state = {"execution_status": "idle", "stats": {"usage_to_metrics": {"agent": {"token_usages": usages}}}}
    files = {f"s1/events/event-{n:05}-x.json": event | {"timestamp": TIME} for n, event in enumerate(events)}
    return files | {"s1/base_state.json": state}


def pi():
    def asked(key, name, **usage):
        part = {"type": "toolCall", "id": key, "name": name, "arguments": {"path": "a"}}
        return {"role": "assistant", "content": [part], "usage": usage}

    messages = [
        {"role": "user", "content": "go"},
        asked("1", "read", input=60, cacheRead=40, output=7),
        {"role": "toolResult", "toolCallId": "1", "content": "text", "isError": False},
        asked("2", "write", input=200, output=16),
        {"role": "toolResult", "toolCallId": "2", "content": "denied", "isError": True},
        {"role": "assistant", "content": "sent", "model": "delivery-mirror"},
    ]
    entries = [{"type": "message", "id": f"e{n}", "timestamp": TIME, "message": it} for n, it in enumerate(messages)]
    header = {"type": "session", "id": "s1", "cwd": "/"}
    return {"log.jsonl": lines(header, *entries), "of-fork.jsonl": lines(header | {"id": "s2"}, *entries)}


FORMS = [atif, gemini, openhands, pi]


@pytest.mark.parametrize("form", FORMS)
def test_each_call_and_token_counts_once(form, tmp_path):
    write_files(tmp_path / "logs", form())
    report = call("tool-calls", "--file", "logs", "--json").data
    found = [(it["tool"], it["arguments"], it["outcome"]) for it in report["listed"]]
    assert found == [("read", {"path": "a"}, "ok"), ("write", {"path": "a"}, "error")] and not report["skipped"]
    tokens = call("tokens", "--file", "logs", "--json").data
    assert [tokens["tokens"][key] for key in ("input", "cache_read", "output")] == [300, 40, 23]
    assert tokens["model_calls"] == 2
    assert "go" in call("transcript", "--file", "logs", "--thread-id", "s1").out


def damaged(value, chance):
    if chance.random() < 0.08:
        return chance.choice([None, 7, "x", [], {}, [None], [[1]], {"a": []}, True])
    if isinstance(value, dict):
        return {key: damaged(item, chance) for key, item in value.items()}
    return [damaged(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("form", FORMS)
def test_any_field_of_another_type_gives_a_report_or_a_message(form, tmp_path):
    for seed in range(40):
        chance = random.Random(seed)
        files = {name: lines(*damaged_lines(held, chance)) for name, held in form().items()}
        write_files(tmp_path / "logs", files)
        result = call("failures", "--file", "logs")
        assert result.code == 0 or result.is_refusal(3, "logs"), (seed, result.err)


def damaged_lines(held, chance):
    documents = map(json.loads, held.splitlines()) if isinstance(held, str) else [held]
    return [damaged(document, chance) for document in documents]
