"""Two records of one conversation, each with gaps, against the conversation itself."""

import random

import pytest

from _shared.events.completing import RecordKind
from _shared.events.drafts import Draft, thread_of
from _shared.events.joining import joined
from _shared.events.records import Note
from _shared.events.usage import Usage

STORE = RecordKind("the store")
TRACES = RecordKind("the traces", is_exact=True, has_steps=True)
START = 1_700_000_000.25


def usage(given):
    return Usage(given, None, None, 1)


def conversation(choose):
    """Each turn as the fields of its events. Texts and ids repeat, and no two calls have the same tokens."""
    turns = []
    for number in range(choose.randint(1, 6)):
        events = [{"kind": "user", "text": choose.choice(["Yes", "Again", f"Question {number}"])}]
        for _ in range(choose.randint(0, 3)):
            events.append({"kind": "assistant", "text": "", "requests": 1})
            events.append({"kind": "tool", "name": "look", "call_id": "c0", "arguments": {}, "outcome": "ok"})
        events.append({"kind": "assistant", "text": choose.choice(["Done.", f"Answer {number}"])})
        for place, event in enumerate(events):
            event["time"] = START + 100 * number + place
            event["usage"] = usage(100 * number + place) if event["kind"] == "assistant" else None
        turns.append(events)
    return turns


def record(turns, *, without=(), shift=0, is_traced=False):
    drafts = []
    for number, events in enumerate(turns, 1):
        for fields in events:
            draft = Draft(fields["kind"], "t", number, len(drafts), None, "", "")
            for name in fields.keys() - set(without):
                setattr(draft, name, fields[name])
            draft.time = draft.time and draft.time + shift
            if is_traced:
                draft.run_id = f"run {number}"
                draft.seconds = None if draft.kind == "user" else 0.5
            drafts.append(draft)
    return thread_of("t", drafts)


def spent(thread):
    return [(event.turn, event.usage.input) for event in thread.events if event.usage]


@pytest.mark.parametrize("seed", range(200))
def test_each_event_is_there_once_whichever_turns_each_record_lacks(seed):
    choose = random.Random(seed)
    turns = conversation(choose)
    held = [choose.choice(["both", "both", "store", "traces"]) for _ in turns]
    held[choose.randrange(len(held))] = "both"
    store = record([turn for turn, by in zip(turns, held, strict=True) if by != "traces"], without=["usage"])
    traces = record([turn for turn, by in zip(turns, held, strict=True) if by != "store"], is_traced=True)

    thread = joined(store, [traces], STORE, TRACES).thread
    whole = record(turns)
    assert [(event.turn, event.kind, event.time) for event in thread.events] == [
        (event.turn, event.kind, event.time) for event in whole.events
    ]
    assert spent(thread) == [(turn, given) for turn, given in spent(whole) if held[turn - 1] != "store"]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("clock", [{"shift": -7200}, {"without": ["usage", "time"]}], ids=["local time", "no time"])
def test_a_store_with_another_clock_or_none_is_joined_by_order(seed, clock):
    turns = conversation(random.Random(seed))
    store = record(turns, **{"without": ["usage"], **clock})
    thread = joined(store, [record(turns, is_traced=True)], STORE, TRACES).thread
    assert [event.time for event in thread.events] == [event.time for event in record(turns).events]


def test_a_response_id_pairs_what_order_would_not():
    asked = {"kind": "user", "text": "Hi", "time": START}
    stored = {"kind": "assistant", "text": "Hello", "time": START + 1, "response_id": "resp_2"}
    hidden = [
        {"kind": "assistant", "time": START + 1, "usage": usage(n), "response_id": f"resp_{n}"} for n in (1, 2, 3)
    ]
    thread = joined(record([[asked, stored]]), [record([hidden], is_traced=True)], STORE, TRACES).thread
    assert [(reply.text, reply.usage.input) for reply in thread.model_calls] == [(None, 1), ("Hello", 2), (None, 3)]


def test_a_turns_sum_counts_only_beyond_its_calls():
    asked = {"kind": "user", "text": "Hi", "time": START}
    reply = {"kind": "assistant", "text": "Hello", "time": START + 1}
    store = record([[asked, reply | {"usage": usage(100), "notes": (Note.TURN_TOKENS,)}]])
    traces = record([[asked, reply | {"usage": usage(70)}]], is_traced=True)
    assert spent(joined(store, [traces], STORE, TRACES).thread) == [(1, 70), (1, 30)]


@pytest.mark.parametrize(("traced", "expected"), [(30, [70, 30]), (5, [70, 5, 30])])
def test_a_summarys_tokens_count_once_whether_or_not_its_call_has_a_span(traced, expected):
    turn = [{"kind": "user", "text": "Hi"}, {"kind": "assistant", "text": "Hello", "usage": usage(70)}]
    store = record([[*turn, {"kind": "assistant", "usage": usage(30), "notes": (Note.MORE_TOKENS,)}]])
    traces = record([[*turn, {"kind": "assistant", "usage": usage(traced)}]], is_traced=True)
    assert [given for _, given in spent(joined(store, [traces], STORE, TRACES).thread)] == expected
