"""Times, random values and generated ids are no differences, and they hide none."""

import sys
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from changing import App, groups
from support import script_of

sys.path.append(str(script_of("regressions").parent))

from regression_check.changes import VARIES, changes_in, levelled, pieces, steady

THREADS = [f"t{number}" for number in range(12)]
NODE = """
BOOT = uuid.uuid4().hex
COUNTER = iter(range(10**6))

def one(state):
    value = VALUE
    reply = Model().invoke([SystemMessage(f"Ref {value}. Be kind."), *state["messages"]])
    return {"messages": [reply, AIMessage("More?", id=str(uuid.uuid4()))], "notes": [{"value": value, "size": 1}]}

today = chain(one)
"""
PINNED = ["datetime.now(UTC)", "time.time()", "os.path.dirname(__file__)", "repr(object())"]
UNSTABLE = ["uuid.uuid4()", "BOOT", "os.getpid()", "secrets.token_hex()", "{uuid.uuid4().hex: 1}"]
quick = settings(derandomize=True, max_examples=200, deadline=None)
texts = st.lists(st.sampled_from(["a", "b1", "12:30", " ", "\n", ".", "é"]), max_size=30).map("".join)
values = st.recursive(
    st.none() | st.integers(0, 3) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)


@pytest.mark.parametrize("value", [*PINNED, *UNSTABLE, "random.random()"])
def test_it_is_no_difference_and_hides_none(value, tmp_path):
    app = App(tmp_path, NODE.replace("VALUE", value), "a", "b").edit("    value =", "    random.random()\n    value =")
    report = app.report()
    assert report["differences"] == []
    assert value in PINNED or {"node": "one", "where": "update.notes.value", "steps": 2} in report["unstable"]

    changed = app.edit("Be kind.", "Be rude.", '"size": 1', '"size": 2').report()["differences"]
    assert [[change["where"] for change in found["changes"]] for found in changed] == [
        ["notes.size"],
        ["messages.system"],
    ]


def test_the_prefix_of_a_generated_id_is_compared(tmp_path):
    app = App(tmp_path, "def one(state):\n    return {'note': f'ORD-{uuid.uuid4()}'}\ntoday = chain(one)", "a")
    (found,) = app.edit("ORD-", "INV-").report()["differences"]
    assert found["after"] == "note: 'INV-<varies>'"


@pytest.mark.parametrize("values", [("str(uuid.uuid4())", "None"), ("'paid'", "str(uuid.uuid4())")])
def test_a_value_that_varies_in_one_version_only_is_a_difference(values, tmp_path):
    app = App(tmp_path, f"def one(state):\n    return {{'note': {values[0]}}}\ntoday = chain(one)", "a")
    assert groups(app.edit(*values).report()) == [("one", "writes something else", ["a"])]


def test_a_real_change_at_a_place_does_not_make_its_ids_differences(tmp_path):
    source = (
        "def one(state):\n    return {'note': 'old' if said(state) < 'b' else uuid.uuid4().hex}\ntoday = chain(one)"
    )
    constant = [f"a{number:02}" for number in range(25)]
    app = App(tmp_path, source, *constant, *(f"b{number}" for number in range(25)))
    assert groups(app.edit("'old'", "'new'").report()) == [("one", "writes something else", constant)]


def test_a_toss_of_a_coin_is_no_difference(tmp_path):
    source = """
def one(state):
    return Command(goto=random.choice(['a', 'b']))
today = chain(one).add_node('a', lambda _: None).add_node('b', lambda _: None)
"""
    app = App(tmp_path, source, *THREADS).edit("    return Command", "    random.random()\n    return Command")
    assert app.report()["differences"] == []


def test_the_clock_is_that_of_the_step(tmp_path):
    app = App(
        tmp_path,
        "def one(state):\n    return {'note': str((datetime.now(UTC) + timedelta(days=1)).date())}\ntoday = chain(one)",
        "a",
    )
    recorded = app.graph.get_state({"configurable": {"thread_id": "a"}}).parent_config
    began = app.module.datetime.fromisoformat(app.saver.get(recorded)["ts"])
    report = app.edit("days=1", "days=7").report()
    assert groups(report) == [("one", "writes something else", ["a"])]
    assert report["differences"][0]["after"] == f"note: '{(began + timedelta(days=7)).date()}'"


@quick
@given(texts, texts)
def test_the_pieces_make_up_both_texts(left, right):
    assert ["".join(side) for side in zip(*pieces(left, right), strict=True)] == [left, right]


@quick
@given(values, values)
def test_values_differ_exactly_if_they_have_changes(before, after):
    assert bool(list(changes_in(before, after))) == (before != after)


@quick
@given(values, values)
def test_with_nothing_that_varies_nothing_is_levelled(before, after):
    assert levelled(before, after) == after


@quick
@given(values, values)
def test_what_two_runs_disagree_on_is_marked(first, second):
    assert (VARIES in repr(steady(first, second))) == (first != second)
