"""Values as text, against Python's own `repr`."""

from hypothesis import given
from hypothesis import strategies as st

from dap_session.in_debuggee.values import in_full, preview

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)


def containers_of(items):
    lists = st.lists(items, max_size=3)
    return lists | lists.map(tuple) | st.sets(PLAIN, max_size=3) | st.dictionaries(PLAIN, items, max_size=3)


@given(containers_of(PLAIN | containers_of(PLAIN)))
def test_a_small_value_is_previewed_as_python_shows_it(value):
    assert preview(value) == repr(value)


def test_a_tuple_of_one_object_that_has_no_repr():
    class Patient:
        def __init__(self):
            self.id = 1

    assert in_full((Patient(),)) == "(Patient(id=1),)"
