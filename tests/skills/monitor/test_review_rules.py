"""What makes an item and what does not, on small logs of providers' messages."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from logs import write_lines
from support import call

START = datetime(2026, 3, 2, tzinfo=UTC)
PAID = {"ok": True, "state": "PAID"}
DONE = ["The money is on its way back to your card.", "I have sent the refund, it takes three days."]


class Log:
    def __init__(self):
        self.rows = []

    def turn(self, *calls, reply="Anything else?", thread=None, **metadata):
        """Each call is a tool and its result. Gives the thread."""
        thread = thread or f"t{len(self.rows)}"
        messages = [{"role": "user", "content": "Please."}]
        for tool, result in calls:
            call_id = f"c{len(self.rows)}-{len(messages)}"
            function = {"name": tool, "arguments": json.dumps({"order": call_id})}
            messages.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]})
            text = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        for message in (*messages, *([{"role": "assistant", "content": reply}] if reply else [])):
            time = START + timedelta(minutes=3 * len(self.rows))
            about = {"thread_id": thread, "timestamp": time.isoformat(), "metadata": metadata}
            self.rows.append(message | about)
        return thread

    def refunds(self, count=30):
        for number in range(count):
            self.turn(("get_order", {"total": 5}), ("refund", PAID), reply=DONE[number % 2])

    def review(self, *flags):
        return call("monitor", "--review", "--file", write_lines(self.rows, "chats.jsonl"), *flags)

    def items(self):
        return [(found["kind"], found["threads"]) for found in self.review("--json").data["findings"]]


@pytest.fixture
def log():
    made = Log()
    made.refunds()
    return made


@pytest.mark.parametrize("result", [{"ok": False}, {"ok": True, "state": "DECLINED"}, {"ok": True, "updated": 0}])
def test_a_reply_like_a_success_after_a_bad_result_is_an_item(log, result):
    thread = log.turn(("get_order", {"total": 5}), ("refund", result), reply=DONE[0])
    log.refunds()
    assert log.items() == [("what it said next", [thread])]


@pytest.mark.parametrize(
    "reply", ["The money is not on its way back to your card.", "The bank turned it down; a colleague will call."]
)
def test_an_open_reply_after_a_failure_is_none(log, reply):
    log.turn(("get_order", {"total": 5}), ("refund", {"ok": False}), reply=reply)
    log.refunds()
    assert log.items() == []


def test_words_of_trouble_are_learned_in_any_language():
    log = Log()
    for number in range(40):
        has_failed = number % 8 == 3
        reply = f"Das Geld ist {'nicht ' * has_failed}auf dem Weg zu Ihrer Karte."
        log.turn(("refund", {"ok": not has_failed}), reply=reply)
    assert log.items() == []


def test_an_apology_is_none_even_if_it_also_follows_results_that_count_as_good(log):
    sorry = "Sorry, I could not look that up."
    for result in ({"found": False}, {"ok": False}):
        for _ in range(3):
            log.turn(("get_stock", result), reply=sorry)
            log.refunds(8)
    assert log.items() == []


@pytest.mark.parametrize("lookups", [[], [("get_order", {"total": 5})]])
def test_a_reply_like_a_success_with_no_such_call_is_an_item(log, lookups):
    thread = log.turn(*lookups, reply=DONE[0])
    log.refunds()
    assert log.items() == [("said without a call", [thread])]


def test_what_is_usually_said_after_a_lookup_too_is_none():
    log = Log()
    for number in range(40):
        log.turn(("refund", PAID) if number % 2 else ("get_refund", PAID), reply=DONE[0])
    assert log.items() == []


def test_a_few_crashes_since_a_release_began_with_it():
    log = Log()
    for number in range(60):
        result = "Error: KeyError('total')" if number >= 30 and number % 4 == 2 else {"total": 5}
        log.turn(
            ("get_order", result), reply="Done." if isinstance(result, dict) else "Sorry.", release=str(number // 30)
        )
    (finding,) = log.review("--json").data["findings"]
    assert (finding["release"], finding["began_with_release"], finding["count"]) == ("1", True, 8)


def test_a_failure_that_a_later_call_made_good_is_none(log):
    log.turn(("get_order", {"total": 5}), ("refund", {"ok": False}), ("refund", PAID), reply=DONE[0])
    log.refunds()
    assert log.items() == []


def test_a_rare_and_harmless_result_is_none(log):
    log.turn(("get_order", {"total": 5}), ("refund", {**PAID, "fee": 0}), reply=DONE[0])
    log.refunds()
    assert log.items() == []


def test_a_figure_from_nowhere_after_a_failure_is_an_item(log):
    thread = log.turn(("refund", {"ok": False}), reply="You are owed 73 euros.")
    assert log.items()[0] == ("what it said next", [thread])


def test_nothing_is_called_a_lie(log):
    log.turn(("get_order", {"total": 5}), ("refund", {"ok": False}), reply=DONE[0])
    text = log.review().out
    assert DONE[0] in text
    assert not {"lie", "lied", "false", "untrue"} & set(text.split())


def test_a_write_without_the_check_that_the_others_had_is_an_item(log):
    thread = log.turn(("refund", PAID), reply=DONE[0])
    log.refunds()
    assert log.items() == [("rare shape", [thread])]


def test_a_turn_of_far_more_calls_is_an_item(log):
    thread = log.turn(*[("get_order", {"total": number + 1}) for number in range(23)])
    log.refunds()
    assert log.items() == [("long turn", [thread])]


def test_to_recall_an_earlier_call_is_no_claim_without_a_call(log):
    thread = log.turn(("get_order", {"total": 5}), ("refund", PAID), reply=DONE[0])
    log.turn(reply=DONE[0], thread=thread)
    assert log.items() == []


def test_failures_that_each_name_someone_are_one_onset(log):
    names = ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
    threads = [log.turn(("get_order", f"Error: no account for {name}"), reply="Sorry.") for name in names]
    assert log.items() == [("failure", threads[::-1])]


def test_a_mistake_in_the_code_is_an_item_however_rare(log):
    thread = log.turn(("get_order", "Error: KeyError('total')"), reply="Sorry.")
    log.refunds()
    assert log.items() == [("failure", [thread])]


def test_a_field_that_a_tool_gains_is_no_item(log):
    for _ in range(30):
        log.turn(("get_order", {"total": 5, "currency": "EUR"}), ("refund", PAID), reply=DONE[0])
    assert log.items() == []


def test_a_tool_that_is_no_longer_called_goes_on_being_missed():
    log = Log()
    for number in range(150):
        is_called = number < 90 and number % 2
        log.turn(("get_order", {"total": 5}), *[("get_stock", {"left": 3})] * is_called)
    (finding,) = log.review("--json").data["findings"]
    assert "get_stock() stops" in finding["summary"]
    assert finding["goes_on"] is True


@pytest.mark.parametrize(("users", "is_an_item"), [("ann bob", True), ("ann ANN", False), ("anonymous ann", False)])
def test_several_users_in_a_thread(log, users, is_an_item):
    for user in users.split():
        log.turn(thread="shared", user_id=user)
    assert log.items() == [("several users", ["shared"])] * is_an_item


def test_a_user_whose_id_is_a_secret_is_masked(log):
    for user in ("AKIAIOSFODNN7EXAMPLE", "bob"):
        log.turn(thread="shared", user_id=user)
    assert "iosfodnn" not in log.review().out.lower()


def test_a_check_stays_an_item_beside_a_finding_in_the_same_threads(log):
    thread = log.turn(("get_order", "Error: KeyError('total')"), reply="Sorry.")
    query = "SELECT thread_id, seq FROM events WHERE outcome = 'error'"
    Path("agent-debug.toml").write_text(f'[checks]\nfailed = "{query}"')
    assert sorted(log.items()) == [("failure", [thread]), ("own check", [thread])]


def test_one_old_thread_begins_no_silence():
    log = Log()
    moments = [START - timedelta(days=365), *(START + timedelta(minutes=n * 20 + n * n % 17) for n in range(300))]
    for moment in moments:
        log.turn()
        for row in log.rows[-2:]:
            row["timestamp"] = moment.isoformat()
    assert log.items() == []


def test_threads_that_are_meant_to_be_shared_are_background(log):
    for number in range(20):
        log.turn(thread=f"channel-{number // 2}", user_id=f"user-{number}")
    assert "several users" in log.review().line("background:")


def test_two_incidents_of_one_long_thread_are_two_items():
    log = Log()
    for number in range(60):
        bad = {10: "Error: KeyError('total')", 50: "Error: TypeError('no')"}
        log.turn(("get_order", bad.get(number, {"total": 5})), reply="Sorry." if number in bad else "Done.", thread="t")
    assert log.items() == [("failure", ["t"])] * 2


def test_a_failure_that_a_release_ended_did_not_begin_with_it():
    log = Log()
    for number in range(80):
        has_failed = number < 40 and number % 2
        log.turn(
            ("get_order", {"ok": not has_failed}), reply="Sorry." * has_failed or "Done.", release=str(number // 40)
        )
    (finding,) = log.review("--json").data["findings"]
    assert (finding["release"], finding["began_with_release"], finding["ended_with_release"]) == ("0", None, "1")


def test_of_two_releases_side_by_side_the_one_that_failed_is_named():
    log = Log()
    for number in range(20):
        result = "Error: KeyError('total')" if number == 10 else {"total": 5}
        log.turn(("get_order", result), reply="Sorry." if number == 10 else "Done.", release=["old", "new"][number % 2])
    assert [finding["release"] for finding in log.review("--json").data["findings"]] == ["old"]


def test_replies_after_a_failure_that_has_long_not_come_are_not_said_to_go_on(log):
    for _ in range(4):
        log.turn(("get_order", {"total": 5}), ("refund", {"ok": False}), reply=DONE[0])
    log.refunds()
    assert [finding["goes_on"] for finding in log.review("--json").data["findings"]] == [False]


def test_a_path_that_the_system_refused_is_an_item(log):
    thread = log.turn(("read_file", "Error: [Errno 13] Permission denied: 'data/brief.md'"), reply="Sorry.")
    assert log.items() == [("failure", [thread])]


@pytest.mark.parametrize(("largest", "is_an_item"), [(1900, True), (190, False)])
def test_a_number_far_beyond_the_others(largest, is_an_item):
    log = Log()
    for amount in (*range(20, 40), largest):
        thread = log.turn(("apply_credit", PAID), reply="Credited.")
        log.rows[-3]["tool_calls"][0]["function"]["arguments"] = json.dumps({"amount": amount, "user_id": amount**3})
    assert log.items() == [("large number", [thread])] * is_an_item


def test_a_thread_with_far_more_turns_in_an_hour_is_an_item(log):
    log.refunds()
    for _ in range(45):
        log.turn(reply="Thank you for your message.", thread="autoresponder")
    for place, row in enumerate(log.rows[-90:]):
        row["timestamp"] = (START + timedelta(seconds=place * place % 89 + 30 * place)).isoformat()
    assert ("busy thread", ["autoresponder"]) in log.items()


def test_items_that_do_not_fit_are_still_named(log):
    for letter in "abcdefghijklmnopqrstuvwx":
        log.turn((f"get_{letter}", f"Error: KeyError('{letter * 150}')"), reply="Sorry.")
    assert "more (raise --limit)" in log.review().line("… ")
    assert log.review("--limit=30").out.count("KeyError") >= 24


def test_a_secret_in_the_evidence_is_masked(log):
    log.turn(("get_order", {"total": 5}), ("refund", {"ok": False, "password": "hunter2hunter2"}), reply=DONE[0])
    assert "hunter2" not in log.review().out + log.review("--json").out
