"""Values as text, against Python's own `repr`."""

from collections import OrderedDict
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dap_session.in_debuggee.values import by_fields, in_full, preview

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)


class Patient:
    def __init__(self):
        self.id = 1


def containers_of(items):
    lists = st.lists(items, max_size=3)
    return lists | lists.map(tuple) | st.sets(PLAIN, max_size=3) | st.dictionaries(PLAIN, items, max_size=3)


@given(containers_of(PLAIN | containers_of(PLAIN)))
def test_a_small_value_is_previewed_as_python_shows_it(value):
    assert preview(value) == repr(value)


def test_a_tuple_of_one_object_that_has_no_repr():
    assert in_full((Patient(),)) == "(Patient(id=1),)"


def test_an_object_with_no_repr_shows_its_fields_inside_any_other():
    @dataclass
    class State:
        patients: object

    text = in_full(State(OrderedDict(first=Patient())))
    assert text.endswith(f"State(patients={OrderedDict(first='P')!r})".replace("'P'", "Patient(id=1)"))


@pytest.mark.parametrize("contents", [list(range(23)), dict.fromkeys(range(23)), "text", 7])
def test_a_subclass_of_a_built_in_type_shows_all_that_it_holds(contents):
    value = type("Own", (type(contents),), {})(contents)
    value.extra = 1
    assert by_fields(value) == f"Own({contents!r}, extra=1)"


def test_a_text_that_hides_itself_stays_hidden():
    class Password(str):
        def __repr__(self):
            return "***"

    assert by_fields(Password("hunter2")) == "<Password>"
