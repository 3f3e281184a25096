"""A log whose rows come in any order gives the same threads, and only a page of it is in memory."""

import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from _shared.events.coverage import Coverage
from _shared.events.drafts import Draft
from _shared.events.sorting import SortedLog
from logs import when, write_lines
from support import threads

ROWS = [
    row
    for second, name in enumerate("abcabcaab")
    for row in (
        {
            "thread_id": name,
            "time": when(2 * second),
            "call_id": f"c{second}",
            "tool": "look",
            "arguments": {"n": second},
        },
        {"thread_id": name, "time": when(2 * second + 1), "call_id": f"c{second}", "result": f"found {second}"},
    )
]


def log_of(*texts):
    drafts = (Draft("user", name, 1, seq, float(seq), "", seq, text=text) for seq, (name, text) in enumerate(texts))
    return SortedLog(drafts, Coverage(), {})


@settings(max_examples=40)
@given(st.permutations(ROWS))
def test_rows_in_any_order(rows):
    found = {
        name: [(event.seq, event.arguments["n"], event.result, event.seconds) for event in thread.events]
        for name, thread in threads("--file", write_lines(rows)).items()
    }
    seconds = {"a": [0, 3, 6, 7], "b": [1, 4, 8], "c": [2, 5]}
    assert found == {
        name: [(seq, second, f"found {second}", 1) for seq, second in enumerate(own, 1)]
        for name, own in seconds.items()
    }


def test_a_version_changes_only_with_its_thread():
    before = dict(log_of(("a", "Hi"), ("b", "Hi")).versions())
    after = dict(log_of(("a", "Hi"), ("b", "Hi"), ("b", "Hello?")).versions())
    assert list(after) == ["a", "b"]
    assert after["a"] == before["a"]
    assert after["b"] != before["b"]


def test_memory_holds_a_page_and_not_the_log():
    """100 MB, in 100 threads that are all open until its end."""
    drafts = (Draft("user", f"t{seq % 100}", 1, seq, None, "", seq, text=f"{seq:>50000}") for seq in range(2000))
    tracemalloc.start()
    try:
        log = SortedLog(drafts, Coverage(), {})
        sizes = [len(thread.events) for thread in log.read(list(log.versions()))]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [20] * 100
    assert peak < 15_000_000
