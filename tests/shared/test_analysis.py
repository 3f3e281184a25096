"""The facts of one thread, and the detectors over them, with no command and no source."""

import dataclasses
from http import HTTPStatus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.analysis.facts import Facts
from _shared.analysis.failures import FAILURES, failures_of, find_failures, message_of
from _shared.analysis.invented_tools import TOOL_TABLES, find_invented_tools, unproven_tools
from _shared.analysis.jumps import JUMPS, find_jumps, jumps_of
from _shared.analysis.latency import DURATIONS, working_time
from _shared.analysis.loops import LOOPS, find_loops, loops_of
from _shared.analysis.measures import LATENCY, find_shifts
from _shared.analysis.recoveries import recovered_in
from _shared.analysis.rules import CallCost, Rules
from _shared.events.records import Event, Note, Refusal, Status
from _shared.events.threads import Thread
from _shared.events.usage import Usage

RULES = Rules()


def thread_of(*events, name="t", start=0):
    numbered = [
        Event(**{"thread_id": name, "turn": 1, "seq": seq, "time": float(start + seq), **fields})
        for seq, fields in enumerate(events, 1)
    ]
    return Thread(name, Status.FINISHED, None, tuple(numbered))


def tool(name, arguments, result="done", outcome="ok", **more):
    return {"kind": "tool", "name": name, "arguments": arguments, "result": result, "outcome": outcome, **more}


def failed(name, arguments, result="no", **more):
    return tool(name, arguments, result, "error", **more)


def reply(tokens=100, **more):
    return {"kind": "assistant", "name": "m", "usage": Usage(tokens, None, None, 1), **more}


def step(path, outcome="ok", **more):
    return {"kind": "step", "name": path, "path": path, "outcome": outcome, **more}


def raised(path, text, **more):
    return {"kind": "error", "path": path, "text": text, **more}


def facts_of(tables, *threads):
    facts = Facts(tables, RULES)
    for thread in threads:
        facts.add(thread)
    return facts


def loops_in(*events):
    return [(loop.tool, loop.count, loop.level) for _thread_id, loop in loops_of(thread_of(*events), RULES)]


def test_a_thread_cannot_be_edited():
    thread = thread_of(tool("look", {}))
    with pytest.raises(dataclasses.FrozenInstanceError):
        thread.status = Status.FAILED
    with pytest.raises(AttributeError):
        thread.events[0].outcome = "error"


@pytest.mark.parametrize(("count", "found"), [(3, []), (4, [("poll", 4, "warn")]), (7, [("poll", 7, "loop")])])
def test_a_call_that_repeats(count, found):
    assert loops_in(*[tool("poll", {"job": 1}, f"waiting at 12:00:0{second}") for second in range(count)]) == found


def test_a_result_that_moves_on_is_no_loop():
    assert loops_in(*[tool("poll", {"job": 1}, f"{share}% done") for share in range(7)]) == []


def test_parallel_workers_are_counted_apart():
    assert loops_in(*[tool("poll", {"job": 1}, lane=str(worker)) for worker in range(7)]) == []


def test_a_repeat_counts_however_many_calls_lie_between():
    def round_of(number):
        others = [tool("read", {"file": (number, file)}, "x" * 2000, time=0.0) for file in range(6000)]
        return [tool("poll", {}, f"waiting at 12:00:0{number}", time=0.0), *others]

    assert loops_in(*(call for number in range(7) for call in round_of(number))) == [("poll", 7, "loop")]


def test_nodes_that_go_round():
    one_round = step("supervisor", writes={"next": "worker"}), step("worker", writes={"done": False})
    assert loops_in(*one_round * 7) == [("supervisor -> worker", 7, "loop")]


def test_a_loop_is_a_finding_from_its_time_on():
    polls = [tool("poll", {})] * 7
    facts = facts_of([LOOPS], thread_of(*polls, name="old"), thread_of(*polls, *polls, name="new", start=1000))
    assert [(finding.threads, finding.count) for finding in find_loops(facts)] == [(["new"], 14), (["old"], 7)]
    assert [finding.threads for finding in find_loops(facts, since=500)] == [["new"]]


@pytest.mark.parametrize(
    ("retry", "is_recovered"),
    [
        (tool("refund", {"order": "7"}), True),
        (tool("refund", {"order": "7"}, turn=2), True),
        (tool("refund", {"order": "7", "reason": "broken"}), True),
        (tool("refund", {"order_id": "7"}), True),
        (tool("refund", {"order": 7}), True),
        (tool("refund", {"order": "8"}), False),
        (tool("refund", {"order": "8", "reason": "broken"}), False),
        (tool("refund", {"order_id": "8"}), False),
        (tool("refund", {"order": "7", "reason": "broken"}, turn=2), False),
        (tool("refund", None), False),
        (tool("look", {"order": "7"}), False),
        (failed("refund", {"order": "7"}), False),
    ],
)
def test_only_the_same_request_recovers_a_call(retry, is_recovered):
    assert (1 in recovered_in(thread_of(failed("refund", {"order": "7"}), retry))) == is_recovered


def test_a_success_before_a_failure_recovers_nothing():
    assert recovered_in(thread_of(tool("refund", {"order": "7"}), failed("refund", {"order": "7"}))) == set()


def test_a_tool_that_raised_is_one_failure():
    call = failed("pay", {}, call_id="c", notes=(Note.RAISED,))
    thread = thread_of(call, raised("tools", "KeyError: 'card'", call_id="c"), step("mail", "unanswered"))
    assert [(failure.kind, failure.tool, failure.is_fatal) for failure in failures_of(thread)] == [
        ("error", "pay", True)
    ]


def test_a_failure_has_the_reply_with_which_its_turn_ended():
    (failure,) = failures_of(thread_of(failed("pay", {}), reply(text="Paid!"), reply(text="Anything else?", turn=2)))
    assert failure.reply == "Paid!"


def test_one_error_is_one_group_with_its_places():
    def limited(name, path, status=429):
        text = f"RateLimitError: Error code: {status} - try again in {len(name)}s, req_{name * 7}"
        return thread_of(raised(path, text), name=name)

    threads = limited("a", "chat"), limited("bb", "chat"), limited("c", "triage"), limited("d", "chat", 503)
    first, second = find_failures(facts_of([FAILURES], *threads))
    (group,) = first.evidence
    assert group.message == "RateLimitError: Error code: 429 - try again in #, #"
    assert [(place.path, place.threads) for place in group.places] == [("chat", 2), ("triage", 1)]
    assert sorted(first.threads) == ["a", "bb", "c"]
    assert second.threads == ["d"]


@given(
    st.sampled_from([status for status in HTTPStatus if status >= 400]),
    st.sampled_from(
        [
            "Error code: {code} - order {number}",
            "HTTP {code} for order {number}",
            "ResourceExhausted('{code} Quota exceeded for order {number}')",
            'ServerError("{code} UNAVAILABLE. Order {number}")',
            "ClientError: An error occurred ({code}) when calling for order {number}",
            "ClientResponseError: {code}, message='order {number}'",
            "ResponseError('too many {code} error responses') for order {number}",
            "order {number} gave <Response [{code}]>",
            "the shop responded with {code} for order {number}",
            '{{"code": "UPSTREAM_{code}", "order": {number}}}',
            "Shortage: {number} items are missing, status {code}",
            "Client error '{code} {phrase}' for url '/orders/{number}'",
            "order {number} failed, status_code={code}",
            '{{"status": {code}, "order": {number}}}',
        ]
    ),
    st.integers(0, 999),
)
def test_a_message_keeps_its_http_status_and_no_other_number(status, wording, number):
    message = message_of(wording.format(code=status.value, phrase=status.phrase, number=number))
    assert message == wording.format(code=status.value, phrase=status.phrase, number="#")


@pytest.mark.parametrize(
    "wording", ["no such order: ORD_{}", '{{"street": "{} Main"}}', "ValueError: {} rows are late"]
)
def test_a_number_that_only_looks_like_a_status_makes_no_group(wording):
    assert message_of(wording.format(404)) == message_of(wording.format(123))


def test_a_status_behind_many_headers_still_sets_its_group_apart():
    text = "ClientResponseError: RequestInfo(" + "'Accept': '*/*', " * 80 + "), (), status={}, message=''"
    threads = [thread_of(raised("chat", text.format(status)), name=str(status)) for status in (429, 503)]
    groups = [finding.evidence[0] for finding in find_failures(facts_of([FAILURES], *threads))]
    assert [group.message.rpartition("… ")[2] for group in groups] == ["status=429", "status=503"]


def test_a_jump_has_its_cause_and_is_carried_until_the_context_shrinks():
    results = tool("look", {}, "x" * 10), tool("read_log", {}, "x" * 90_000)
    thread = thread_of(reply(1000), *results, reply(24_000), reply(24_100), reply(2000))
    (jump,) = jumps_of(thread, Rules(cost_of=lambda call: CallCost(call.usage.input * 0.001, 0)))
    assert (jump.tokens, jump.cause.tool, jump.cause.characters) == (23_000, "read_log", 90_000)
    assert (jump.carried_calls, jump.carried_tokens) == (2, 46_000)
    assert jump.carried_cost == pytest.approx(46)
    assert [finding.threads for finding in find_jumps(facts_of([JUMPS], thread))] == [["t"]]


def test_another_agents_context_is_no_jump():
    assert jumps_of(thread_of(reply(1000, agent="desk"), reply(90_000, agent="research")), RULES) == []


def test_a_call_that_never_ran_has_no_duration():
    thread = thread_of(tool("look", {}, seconds=2.0), tool("pay", {}, None, "unanswered"), step("chat", seconds=3.0))
    facts = Facts([DURATIONS], RULES)
    facts.add(thread)
    durations = list(facts.rows("SELECT kind, name, seconds FROM durations"))
    assert durations == [("tool", "look", 2), ("node", "chat", 3)]


def test_work_in_parallel_counts_once():
    spans = (0.0, 4.0), (1.0, 2.0), (3.0, 2.0), (10.0, 1.0)
    assert working_time(thread_of(*(step("work", time=time, seconds=seconds) for time, seconds in spans))) == 6


def test_a_shift_names_the_threads_after_it():
    threads = [
        thread_of(tool("look", {}, seconds=3.0 if number >= 37 else 1.0), name=str(number), start=number)
        for number in range(60)
    ]
    (series,) = find_shifts(facts_of([DURATIONS], *threads), [LATENCY]).series
    assert set(series.threads) == {str(number) for number in range(37, 60)}


def test_a_tool_is_invented_only_if_the_runtime_says_so():
    refused = failed("wipe", {}, refusal=Refusal("wipe", "tool"))
    facts = facts_of(TOOL_TABLES, thread_of(refused, refused, failed("pay", {}), failed("look", {}), tool("look", {})))
    assert [(finding.evidence[0].name, finding.count) for finding in find_invented_tools(facts)] == [("wipe", 2)]
    assert unproven_tools(facts) == ["pay"]


def test_more_facts_than_one_statement_takes():
    threads = [
        thread_of(failed("pay", {}, "no \ud800" if number == 700 else "no"), name=f"t{number}")
        for number in range(1201)
    ]
    stored = facts_of([FAILURES], *threads).rows("SELECT thread_id FROM failures ORDER BY rowid")
    assert [thread_id for (thread_id,) in stored] == [thread.id for thread in threads]


def test_a_lone_surrogate_loses_no_fact():
    threads = [thread_of(failed("pay", {}, text), name=name) for name, text in zip("abc", "x\ud800z", strict=True)]
    assert [finding.threads for finding in find_failures(facts_of([FAILURES], *threads))] == [["a"], ["b"], ["c"]]
