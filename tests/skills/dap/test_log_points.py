import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.errors import WrongCall
from dap_session import log_points

TEXTS = st.text("ab %$\\'\"{}", max_size=6).map(lambda text: text.replace("{", "{{").replace("}", "}}"))
FIELDS = st.sampled_from(["n", "word!r", "share:.2f", "n:>{width}", "row[0].id"])


@given(st.lists(st.tuples(TEXTS, FIELDS), max_size=4), TEXTS)
def test_a_message_is_split_as_python_splits_a_format(pairs, end):
    message = "".join(f"{text}{{{field}}}" for text, field in pairs) + end
    expected = "".join(text + ("" if name is None else "V") for text, name, *_ in string.Formatter().parse(message))
    template = log_points.template(message)
    assert template.fields == [field for _, field in pairs]
    assert template.filled(["V"] * len(pairs)) == f"[log] {expected}"


def test_braces_in_a_field_belong_to_it():
    assert log_points.template("{row['}']} {len({1, 2})}").fields == ["row['}']", "len({1, 2})"]


@pytest.mark.parametrize("message", ["n={n", "{}", "a { } b"])
def test_a_brace_without_an_expression_is_refused(message):
    with pytest.raises(WrongCall):
        log_points.template(message)


@given(st.integers(0, 999), st.lists(st.text(st.characters(exclude_characters="\x1f")), max_size=4))
def test_a_record_gives_its_values_back(number, values):
    logged = log_points.record(number, [""] * len(values)).format(*values)
    assert log_points.read(f"{logged}\n") == (number, values)
