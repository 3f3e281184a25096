import pickle
import sys

from hypothesis import given
from hypothesis import strategies as st

from support import script_of

sys.path.append(str(script_of("monitor").parent))

from agent_review.leads import Sighting, Sightings

SOME = st.lists(st.builds(Sighting, st.text("ab"), st.none() | st.integers(1, 3), st.none() | st.floats(0, 3)))


@given(SOME)
def test_sightings_come_back_as_they_were_given(some):
    assert list(pickle.loads(pickle.dumps(Sightings(some)))) == some


@given(SOME)
def test_the_latest_come_first_and_those_of_one_time_keep_their_order(some):
    assert list(Sightings(some).latest_first()) == sorted(some, key=lambda one: -(one.time or 0))
