"""The whole review, on a real backend whose faults are known, and on healthy ones."""

import shlex
import sys
from datetime import datetime

import pytest

from lending import HOUR, Library
from support import call, run, script_of, snapshot

pytestmark = pytest.mark.xdist_group("review")

KINDS = {  # of the finding that each fault makes
    "lost row": "contradicted claim",
    "false success": "what it said next",
    "ignored no": "what it said next",
    "empty write": "form of write",
    "no call": "said without a call",
    "two users": "several users",
    "crash": "failure",
    "unknown tool": "unknown tool",
    "loop": "loop",
    "huge result": "context jump",
    "older key": "rare route",
    "cut reply": "cut reply",
    "twice": "rare shape",
    "skipped check": "route",
    "empty results": "form of result",
    "slow": "shift",
}


@pytest.fixture(scope="module")
def library(new_database, tmp_path_factory):
    with new_database() as database:
        made = Library(database, tmp_path_factory.mktemp("library"), threads=300, faults=KINDS)
        made.commit_releases()
        before = database.contents(), snapshot(made.folder)
        made.flags = ["--review", "--backend", made.folder]
        made.data = run([sys.executable, script_of("monitor"), *made.flags, "--json"], cwd=made.folder).data
        made.text = call("monitor", *made.flags).out
        made.has_changed = (database.contents(), snapshot(made.folder)) != before
        yield made


def finding_of(library, fault):
    (finding,) = [
        finding
        for finding in library.data["findings"]
        if finding["kind"] == KINDS[fault] and library.hit[fault] & set(finding["threads"])
    ]
    return finding


def seconds(spelled):
    return datetime.fromisoformat(spelled).timestamp()


def test_each_fault_is_one_item_and_nothing_else_is(library):
    assert sorted(finding["kind"] for finding in library.data["findings"]) == sorted(KINDS.values())


@pytest.mark.parametrize("fault", sorted(KINDS.keys() - {"slow", "empty results"}))
def test_a_finding_has_exactly_the_threads_that_its_fault_reached(library, fault):
    assert set(finding_of(library, fault)["threads"]) == library.hit[fault]


@pytest.mark.parametrize("fault", KINDS)
def test_the_text_leads_to_each_fault(library, fault):
    finding = finding_of(library, fault)
    assert any(name in library.text for name in (*finding["names"], *finding["threads"][:1]))


def test_the_text_is_bounded(library):
    assert len(library.text) <= 8000


def test_looking_changes_nothing(library):
    assert not library.has_changed


def test_what_is_untrue_comes_before_what_is_broken_and_that_before_what_is_odd(library):
    kinds = [finding["kind"] for finding in library.data["findings"]]
    assert kinds.index("contradicted claim") < kinds.index("failure") < kinds.index("cut reply")


@pytest.mark.parametrize(
    ("fault", "release", "began_with_it", "goes_on"),
    [("crash", "1.2", True, True), ("empty results", "1.0", False, False), ("slow", "1.1", False, True)],
)
def test_an_onset_has_its_release_and_whether_it_goes_on(library, fault, release, began_with_it, goes_on):
    finding = finding_of(library, fault)
    assert (finding["release"], finding["began_with_release"], finding["goes_on"]) == (release, began_with_it, goes_on)


@pytest.mark.parametrize(("fault", "share"), [("crash", 0.6), ("empty results", 0.15), ("slow", 0.45)])
def test_an_onset_is_dated(library, fault, share):
    assert seconds(finding_of(library, fault)["first_seen"]) == pytest.approx(library.at(share), abs=4 * HOUR)


def test_the_commit_that_changed_the_tool_is_named(library):
    (commit,) = finding_of(library, "crash")["changes"]["commits"]
    assert (commit["subject"], commit["touches"]["name"]) == ("Make 1.2", "find_book")


def test_a_shift_in_the_middle_of_a_release_blames_no_commit(library):
    assert finding_of(library, "slow")["changes"] is None


def test_the_failure_of_an_unknown_tool_is_part_of_its_item(library):
    assert "failure" in [lead["kind"] for lead in finding_of(library, "unknown tool")["also"]]


def test_the_older_key_is_named(library):
    assert "mood='angry' was left by sort in turn 1" in finding_of(library, "older key")["evidence"][0]


def test_steady_failures_are_one_line_before_what_was_not_checked(library):
    *_, background, not_checked = library.text.splitlines()
    assert background.startswith("background: ")
    assert "RateLimitError" in background
    assert not_checked.startswith("not checked: ")


@pytest.mark.parametrize("fault", KINDS)
def test_a_finding_s_command_works(library, fault):
    done = run(shlex.split(finding_of(library, fault)["command"]))
    assert done.code == 0, done.err


def test_check_fails_on_a_finding(library):
    assert call("monitor", *library.flags, "--check").code == 1


def test_check_reads_the_same_threads(library):
    assert " in 300 threads" in call("monitor", *library.flags, "--check").line("review:")


def test_an_agent_that_the_settings_lack_is_refused(library):
    assert call("monitor", *library.flags, "--agent=night").is_refusal(2, "no agents")


def test_the_command_of_a_new_route_compares_with_a_turn_from_before(library):
    done = run([*shlex.split(finding_of(library, "skipped check")["command"]), "--json"])
    first = done.data["differences"][0]
    assert "get_account" in str(first["b"])


def test_a_window_leaves_out_what_ended_before_it_and_keeps_the_baseline(library):
    findings = {
        found["kind"]: found for found in call("monitor", *library.flags, "--window=12h", "--json").data["findings"]
    }
    assert "form of result" not in findings
    assert findings["failure"]["usual"] == finding_of(library, "crash")["usual"]


def test_with_nothing_to_read_it_is_unknown(library):
    done = call("monitor", *library.flags, "--until=2001-01-01", "--check")
    assert done.code == 3
    assert "unknown" in done.line("review:")


def test_a_flag_of_the_plain_monitor_is_refused(library):
    assert call("monitor", *library.flags, "--stop-run").is_refusal(2, "--stop-run")


def test_the_plain_monitor_points_to_the_review(library):
    assert "--review" in call("monitor", "--backend", library.folder).lines[-1]


def test_healthy_traffic_has_at_most_two_items_over_twenty_seeds(new_database, tmp_path):
    items = []
    for seed in range(1, 21):
        with new_database() as database:
            folder = Library(database, tmp_path / str(seed), seed, threads=150).folder
            data = call("monitor", "--review", "--backend", folder, "--json").data
        assert data["threads"] == 150
        items += [finding["summary"] for finding in data["findings"]]
    assert len(items) <= 2, items
