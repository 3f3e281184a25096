import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _shared.errors import WrongCall
from support import script_of

sys.path.append(str(script_of("checkpoint").parent))

from checkpoint_report import key_paths

BOUNDS = st.none() | st.integers()


@given(st.lists(st.text() | st.integers() | st.builds(slice, BOUNDS, BOUNDS), min_size=1))
def test_a_spelled_path_parses_back(steps):
    assert key_paths.parse(key_paths.spell(steps)) == steps


@pytest.mark.parametrize("path", ["", "a[", "a..b", "a[x]", 'a["\\x"]', "a[1]b"])
def test_a_broken_path_is_refused(path):
    with pytest.raises(WrongCall, match="not a key path"):
        key_paths.parse(path)
