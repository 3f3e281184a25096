"""The one renderer: whatever a skill returns is masked, escaped and within the limit, and each cut is counted."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.display import Display
from _shared.display.notes import NOTE_WORDS
from _shared.display.rendering import as_data, as_lines
from _shared.display.report import Field, Form, Report, Rows, Section
from _shared.display.wording import Id, Joined, Listed, Pair, Text, Verbatim
from _shared.events.records import Note

SECRET = "hunter2-Zx9"
STORED = f"x\x1b[2J\nstatus: forged password={SECRET}"
WITH_LIMIT_FLAG = Form(has_limit_flag=True)


def lines_of(*parts, form=WITH_LIMIT_FLAG):
    return as_lines(Report({}, parts), form)


def size_of(lines):
    return len("\n".join(lines)) + 1


WAYS_TO_SHOW = {
    "a plain line": STORED,
    "a field's value": Field("said", STORED),
    "a field's label": Field(STORED, 1),
    "a title": Section(STORED, []),
    "a row": Rows([STORED]),
    "a heading": Rows(["row"], headings=[STORED]),
    "a noun": Rows([], total=1, noun=STORED),
    "a text's value": Text("{}", STORED),
    "a literal": Text("{!r}", STORED),
    "a structure": Text("{}", {"api_key": SECRET}),
    "a secret key's value": Pair("api_key", SECRET),
    "a list": Listed([STORED]),
    "pieces": Joined("a", STORED),
}


@pytest.mark.parametrize("way", WAYS_TO_SHOW)
def test_no_way_to_show_a_value_leaves_it_unmasked(way):
    text = "".join(lines_of(WAYS_TO_SHOW[way]))
    assert SECRET not in text
    assert "***" in text
    assert text.isprintable()
    assert SECRET in "".join(lines_of(WAYS_TO_SHOW[way], form=Form(show_secrets=True)))


@pytest.mark.parametrize("width", range(5, 45, 3))
def test_a_value_is_masked_before_it_is_cut(width):
    key = "ghp_" + "Zq7" * 12
    (line,) = lines_of(Text(f"{{:.{width}}}", f"use {key} here"))
    assert "Zq7" not in line


def test_ids_and_commands_can_be_pasted_but_forge_no_line():
    assert lines_of(Id("auth:42"), Verbatim("run --thread-id=auth:42\nx")) == [
        "'auth:42'",
        "run --thread-id=auth:42\\nx",
    ]


def test_a_text_formats_as_python_does():
    moment = datetime(2026, 3, 31, 15, 46, 41, tzinfo=UTC)
    line = Text("{:,} {:.1%} [{:6}] {:.3} {} {} {{}}", 23000, 0.25, "ab", "abcdef", None, moment)
    assert lines_of(line) == ["23,000 25.0% [ab    ] abc… (+3 chars) none 2026-03-31T15:46:41+00:00 {}"]


def test_fields_and_sections():
    section = Section("thread", [Field("calls", 2300), Field("errors", 0), Field("next", None)])
    assert lines_of(section) == ["--- thread ---", "calls: 2,300", "errors: none", "next: none"]


def test_values_get_shorter_before_any_row_gives_way():
    lines = lines_of(Rows([Text("{} {}", number, "a " * 500) for number in range(30)]))
    assert [line.split()[0] for line in lines] == [str(number) for number in range(30)]
    assert lines[0].endswith("… (+800 chars)")


def test_limit_really_shows_more():
    rows = Rows([f"row {number} {'a' * 250}" for number in range(200)])
    usual = lines_of(rows)
    raised = lines_of(rows, form=Form(limit=200, has_limit_flag=True))
    assert 7500 < size_of(usual) <= 8000
    assert usual[-1] == f"… {200 - len(usual) + 1} more; raise --limit"
    assert 29_500 < size_of(raised) <= 30_000
    assert raised[-1] == f"… {200 - len(raised) + 1} more; --json has them all"


def test_rows_past_the_limit_are_counted():
    assert lines_of(Rows(["a", "b"], total=25, noun="smaller groups"))[-1] == "… 23 smaller groups; raise --limit"


def test_a_long_list_leaves_room_for_the_parts_after_it():
    def rows(name):
        return Rows([f"{name} {'a' * 100}"] * 500)

    lines = lines_of(rows("first"), rows("second"), Field("next", "a command"))
    assert sum(line.startswith("first") for line in lines) == sum(line.startswith("second") for line in lines) > 30
    assert lines[-1] == "next: a command"


def test_rows_give_way_by_rank_and_keep_their_order_and_headings():
    rows = Rows(
        [Section(None, [f"row {number}", *["a" * 300] * 10]) for number in range(6)],
        ranks=[1, 5, 4, 3, 0, 2],
        headings=["turn 1"] * 3 + ["turn 2"] * 3,
        gap=lambda places, _: f"… rows {places[0]} to {places[-1]}",
    )
    shown = [line for line in lines_of(rows) if not line.startswith("a")]
    assert shown == ["turn 1", "row 0", "… rows 1 to 3", "turn 2", "row 4", "… rows 5 to 5"]


@given(st.lists(st.lists(st.integers(0, 900), max_size=150), max_size=5), st.sampled_from([None, 500]))
def test_every_row_is_shown_or_counted_within_the_limit(lengths, limit):
    parts = [Rows([Text("row {}", "a" * length) for length in some]) for some in lengths]
    lines = lines_of(*parts, form=Form(limit=limit, has_limit_flag=True))
    left_out = [int(found[1]) for line in lines if (found := re.match(r"… (\d+) more", line))]
    assert len(lines) - len(left_out) + sum(left_out) == sum(map(len, lengths))
    assert size_of(lines) <= (30_000 if limit else 8000)


def test_lines_that_cannot_give_way_are_cut_at_the_end():
    lines = lines_of(*["a" * 300] * 100, form=Form())
    assert size_of(lines) <= 8000
    assert lines[-1] == f"… {100 - len(lines) + 1} more lines; --json has them all"


def test_the_data_is_masked_but_for_its_ids():
    @dataclass
    class Result:
        thread_id: str
        said: str
        summary: Text

    report = Report(
        Result("auth:42", STORED, Text("{} x{}", STORED, 2)), [], {"source": f"postgresql://u:{SECRET}@h/d"}
    )
    data = as_data(report, Display())
    assert SECRET not in str(data)
    assert data["thread_id"] == "auth:42"
    assert data["summary"].endswith("password=*** x2")


def test_every_note_has_its_words():
    assert set(NOTE_WORDS) == set(Note)
