import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.checks.claims.in_words import claims_in, note_of


def paths_in(words):
    return [claim.subject for claim in claims_in(words)]


@pytest.mark.parametrize(
    ("words", "paths"),
    [
        ("The report was saved to /srv/out/report.pdf.", ["/srv/out/report.pdf"]),
        ("I created `notes.md`, and **data/x.bin** has been updated.", ["notes.md", "data/x.bin"]),
        ("sent 3 reminders; summary rota-7.xlsx saved", ["rota-7.xlsx"]),
        ("rota-7.parquet written (120 rows)", ["rota-7.parquet"]),
        ("Wrote 120 rows to `out/a.csv`, `out/b.csv` and c.csv.gz.", ["out/a.csv", "out/b.csv", "c.csv.gz"]),
        ("exported: a.csv", ["a.csv"]),
        ("I wrote a.csv, and b.csv is next.", ["a.csv"]),
        ("I read config.yaml and updated the docs.", []),
        ("loaded orders.csv, updated 3 rows", []),
        ("I used prices.csv updated by your team.", []),
        ("rota-7.xlsx not saved", []),
        ("dry run: wrote a.csv", []),
        ("Was a.csv saved to the disk?", []),
        ("I could not write it, so nothing was saved to out.md.", []),
        ("Nothing was written to out/c.csv.", []),
        ("Your colleague said she saved it to out/a.csv.", []),
        ("It will be saved to out.md.", []),
        ("I updated Node.js, and saved it at https://example.com/a.html or example.com.", []),
    ],
)
def test_paths_that_were_written(words, paths):
    assert paths_in(words) == paths


def test_a_file_that_the_sentence_takes_back_may_be_gone():
    assert [claim.may_be_gone for claim in claims_in("I created out/e.csv for the test, and then deleted it.")] == [
        True
    ]


@given(st.lists(st.sampled_from(["saved", "to", "a/b.md", "not", ".", "`", "\n", "was", "/", "x.y"])).map(" ".join))
def test_a_path_is_always_a_part_of_the_words(words):
    assert all(path in words and "saved" in words for path in paths_in(words))


@pytest.mark.parametrize(
    ("words", "is_elsewhere"),
    [("Saved a.csv to the shared drive.", True), ("Saved it to `a.csv`.", False), ("Wrote a.csv in 2 s.", False)],
)
def test_a_place_that_is_no_path(words, is_elsewhere):
    assert [claim.may_be_elsewhere for claim in claims_in(words)] == [is_elsewhere]


@pytest.mark.parametrize(
    ("tool", "note"),
    [("reportProgress", "hi"), ("mcp__ops__log_step", "hi"), ("get_progress", None), ("add_customer_note", None)],
)
def test_tools_that_only_record_a_note(tool, note):
    assert note_of(tool, {"message": "hi", "count": 3}) == note
