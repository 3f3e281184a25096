"""Shifts as the review, tokens and latency show them, on traces and on a log of requests."""

import json
import random

import pytest

from logs import START, when, write_lines
from support import call

RULES = "You help the members of a library.\nNever waive a fine. Offer at most 3 books."
HOUR = 3600
THREADS = 120
CHANGE = 80  # the first thread after it


def tool(name, description="Does it."):
    return json.dumps({"type": "function", "function": {"name": name, "description": description}})


def span(thread, place, parent, name, start, seconds, attributes):
    attributes = {"session.id": f"t{thread}", **attributes}
    return {
        "traceId": f"{thread + 1:032x}",
        "spanId": f"{10 * thread + place:016x}",
        "parentSpanId": f"{10 * thread + parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(int(start * 1e9)),
        "endTimeUnixNano": str(int((start + seconds) * 1e9)),
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
            for key, value in attributes.items()
        ],
    }


def turn(thread, chance, **plan):
    """An agent asks a model, and runs a tool. `{now}` in the prompt is the time of the call."""
    start = START + thread * HOUR + chance.uniform(0, 1800)
    seconds = plan.get("seconds", 1) * chance.uniform(0.8, 1.2)
    given = round(plan.get("tokens", 4000) * chance.uniform(0.9, 1.1))
    agent = {"openinference.span.kind": "AGENT", "agent.name": plan.get("agent", "Desk"), "input.value": "Hello"}
    agent["service.version"] = plan.get("release", "1.0")
    model = {
        "openinference.span.kind": "LLM",
        "llm.model_name": plan.get("model", "gpt-4o-mini"),
        "llm.token_count.prompt": given,
        "llm.token_count.prompt_details.cache_read": round(given * plan.get("cached", 0.9)),
        "llm.token_count.completion": 20,
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": plan.get("prompt", RULES).format(now=when(start - START), id=thread),
        "llm.output_messages.0.message.content": "Here you are.",
        **{f"llm.tools.{n}.tool.json_schema": one for n, one in enumerate(plan.get("tools", [tool("find")]))},
    }
    result = {"books": ["a book"] * plan.get("rows", chance.randint(3, 5)), "errors": ["late"] * plan.get("errors", 0)}
    result["updated"] = plan.get("updated", 1)
    find = {"openinference.span.kind": "TOOL", "tool.name": "find", "output.value": json.dumps(result)}
    find["input.value"] = json.dumps({"shelf": thread})
    return [
        span(thread, 1, None, agent["agent.name"], start, 0.7 + seconds, agent),
        span(thread, 2, 1, "chat", start + 0.05, 0.5, model),
        span(thread, 3, 1, "find", start + 0.6, seconds, find),
    ]


def traces(after, before=None, until=THREADS, each=lambda thread: {}):
    chance = random.Random(1)
    plans = [(after if CHANGE <= thread < until else before or {}) | each(thread) for thread in range(THREADS)]
    spans = [span for thread, plan in enumerate(plans) for span in turn(thread, chance, **plan)]
    return "--file", write_lines([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}], "traces.jsonl")


def in_review(flags):
    findings = call("monitor", "--review", *flags, "--json").data["findings"]
    return [lead for finding in findings for lead in (finding, *finding["also"]) if lead["kind"] == "shift"]


def changes(after, before=None):
    """What tokens shows beside a loss of the cache."""
    (shift,) = call("tokens", *traces(after | {"cached": 0}, before), "--json").data["shifts"]
    return [{key: value for key, value in change.items() if value and key != "agents"} for change in shift["changed"]]


def test_steady_traffic_has_none():
    flags = traces({})
    assert in_review(flags) == []
    assert call("tokens", *flags).line("shifts:") == "shifts: none"


def test_one_thread_cannot_tell():
    assert "unknown" in call("tokens", *traces({}), "--thread-id", "t7").line("shifts:")


def test_a_lost_cache_and_its_cost_in_two_agents_are_one_item():
    after = {"cached": 0, "prompt": "It is {now}.\n" + RULES, "release": "1.1"}
    flags = traces(after, each=lambda thread: {"agent": ("Desk", "Loans")[thread % 2]})
    (item,) = in_review(flags)
    assert item["summary"] == "cached share of agent Desk: median 90% before, 0% after (also Loans)"
    assert "the prompt of Desk, Loans now begins with a value that differs on every call" in item["evidence"][0]
    assert "cost for each turn" in item["evidence"][1]
    assert (item["release"], item["began_with_release"], item["goes_on"]) == ("1.1", True, True)
    assert (item["chart"]["values"][0], item["chart"]["values"][-1]) == pytest.approx((0.9, 0), abs=0.001)
    (shift,) = call("tokens", *flags, "--json").data["shifts"]
    assert shift["series"][0]["at"] == item["first_seen"]


def test_an_export_gives_the_same_shifts():
    flags = traces({"cached": 0, "prompt": "It is {now}.\n" + RULES, "tools": [tool("lend")]})
    call("search", *flags, "--export", "export.jsonl")
    exported = call("tokens", "--file", "export.jsonl", "--json").data["shifts"]
    assert exported == call("tokens", *flags, "--json").data["shifts"] != []


def test_a_slow_tool_and_its_agent_are_one_item_that_blames_no_later_release():
    flags = traces({"seconds": 6}, each=lambda thread: {"release": "1.0" if thread < CHANGE + 3 else "1.1"})
    (item,) = in_review(flags)
    assert item["names"] == ["find", "Desk"]
    assert (item["release"], item["began_with_release"], item["count"]) == ("1.0", False, THREADS - CHANGE)
    groups = {group["name"]: group for group in call("latency", *flags, "--json").data["groups"]}
    assert groups["find"]["shift"]["at"] == item["first_seen"]


def test_a_spell_that_is_over():
    (item,) = in_review(traces({"tokens": 12_000}, until=100))
    assert (item["goes_on"], set(item["threads"])) == (False, {f"t{thread}" for thread in range(CHANGE, 100)})


@pytest.mark.parametrize("after", [{"seconds": 0.1}, {"tokens": 1000}, {"seconds": 1.7}, {"rows": 1}, {"errors": 40}])
def test_an_improvement_or_a_small_shift_is_no_item(after):
    assert in_review(traces(after)) == []


@pytest.mark.parametrize(
    ("after", "summary"),
    [
        ({"rows": 0}, "rows for each call of tool find (books): median 4 before, 0 after"),
        ({"rows": 200}, "rows for each call of tool find (books): median 4 before, 200 after"),
        ({"updated": 9}, "rows changed by a call of tool find: median 1 before, 9 after"),
    ],
)
def test_rows(after, summary):
    assert [item["summary"] for item in in_review(traces(after))] == [summary]


def test_a_changed_rule_shows_and_the_clock_and_ids_do_not():
    prompt = "It is {now}. The member is M-100{id}.\n" + RULES
    assert changes({"prompt": prompt.replace("3 books", "30 books")}, {"prompt": prompt}) == [
        {"what": "prompt", "added": ["Offer at most 30 books."], "removed": ["Offer at most 3 books."]}
    ]


@pytest.mark.parametrize(
    ("before", "after", "where"),
    [(RULES, RULES + "\nIt is {now}.", "further on"), (RULES + "\nIt is {now}.", "It is {now}.\n" + RULES, "start")],
)
def test_where_a_prompt_now_varies(before, after, where):
    (change,) = changes({"prompt": after}, {"prompt": before})
    assert change["varies"] == where


def test_tools_and_the_model():
    before = {"tools": [tool("find"), tool("lend"), tool("renew")]}
    after = {"tools": [tool("find", "Does more."), tool("renew"), tool("fine")], "model": "gpt-4o"}
    assert changes(after, before) == [
        {"what": "model", "added": ["gpt-4o"], "removed": ["gpt-4o-mini"]},
        {"what": "tools", "added": ["fine"], "removed": ["lend"], "changed": ["find"]},
    ]


def test_a_secret_of_several_lines_in_a_new_prompt_is_masked():
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiGabcdefghijklmnop\n-----END PRIVATE KEY-----"
    (change,) = changes({"prompt": f"{RULES}\n{key}"})
    assert "MIIEvQ" not in str(change)


def test_a_log_of_requests_has_prompts_and_tools_too():
    def request(thread):
        is_late = thread >= CHANGE
        messages = [{"role": "system", "content": RULES + is_late * " Be kind."}, {"role": "user", "content": "Hi"}]
        tools = [json.loads(tool(name)) for name in ("find", "lend")[: 1 + is_late]]
        usage = {"prompt_tokens": 5000 if is_late else 1000, "completion_tokens": 9}
        response = {"choices": [{"message": {"role": "assistant", "content": f"Hello {thread}"}}], "usage": usage}
        asked = {"model": "m", "messages": messages, "tools": tools}
        return {"session_id": f"t{thread}", "timestamp": when(thread * HOUR), "request": asked, "response": response}

    shown = call("tokens", "--file", write_lines(map(request, range(THREADS)))).out
    assert "tokens for each turn of the agent: median 1,009 before, 5,009 after" in shown
    assert "the tools: added lend" in shown
    assert "the prompt changed: + 'Be kind.'" in shown
