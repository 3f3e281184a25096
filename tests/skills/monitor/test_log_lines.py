"""A line's pattern."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from _shared.app_log.entries import entries_in
from support import script_of

sys.path.append(str(script_of("monitor").parent))

from agent_review.log_forms import form_of_line, pattern_of

WORDS = st.sampled_from(["payment", "failed", "for", "can't", "queue", "is", "full", "Überweisung"])
PLAIN = st.text("abcXYZ äé.:-=,", max_size=12)
VALUES = st.one_of(
    st.integers(0, 399).map(str),
    st.integers(600, 10**12).map(str),
    st.floats(0, 1e6).map("{:.2f}s".format),
    st.uuids().map(str).filter(lambda text: any(map(str.isdigit, text))),
    st.integers(0, 10**6).map("ORD-{}".format),
    st.datetimes().map(lambda moment: moment.isoformat()),
    st.ip_addresses(v=4).map("{}:8080".format),
    st.sampled_from(["ana@example.org", "/srv/app/data.csv", "https://example.org/a/b"]),
    PLAIN.map("'{}'".format),
    PLAIN.map('"{}"'.format),
    st.lists(st.integers(), min_size=2, max_size=4).map(str),
)
SLOTS = st.sampled_from(["{}", "({})", "{}:", "user={}"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(WORDS, SLOTS, VALUES), min_size=1, max_size=5))
def test_a_form_is_the_template_that_wrote_the_line(parts):
    line = " ".join(f"{word} {slot.format(value)}" for word, slot, value in parts)
    assert form_of_line(line) == " ".join(f"{word} {slot.format('#')}" for word, slot, _ in parts)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab1 '\"\\={}[],:/\n", max_size=60))
def test_any_text_has_a_form_of_one_line_without_numbers(text):
    assert not {"1", "\n"} & set(form_of_line(text))


@pytest.mark.parametrize(
    ("line", "form"),
    [
        ("call gave status=503 after ms=503", "call gave status=503 after ms=#"),
        ("sent 503 mails", "sent # mails"),
        ("done agent=Triage outcome=declined", "done agent=# outcome=declined"),
        ('got {"a": {"b": "c"}} back', "got # back"),
        ("cannot reach postgres://app:sw0rd.fish@db/app", "cannot reach #"),
        ("bad header Authorization: Bearer abcdefghijklmnopqrstuvwx", "bad header Authorization: ***"),
    ],
)
def test_forms(line, form):
    assert form_of_line(line) == form


def test_a_traceback_counts_by_its_first_cause_and_the_applications_function():
    lines = """ERROR app request 17 failed
Traceback (most recent call last):
  File "/srv/app/orders.py", line 3, in total
  File "/srv/.venv/lib/python3.12/site-packages/prices.py", line 9, in lookup
KeyError: 'A-17'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/srv/app/web.py", line 5, in handle
RuntimeError: no total"""
    assert list(map(pattern_of, entries_in("app.log", lines.split("\n")))) == ["ERROR KeyError in total: #"]
