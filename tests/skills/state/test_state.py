import operator
import sys
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.channels import DeltaChannel, EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

from _shared.display.values import inert
from _shared.settings import find_backend
from backends import OWN_RUNTIME, skill
from support import make_environment, script_of, thread, write_files

sys.path.append(str(script_of("state").parent))

from state_merge.merges import predict


class Public(TypedDict, total=False):
    plain: list | None
    added: Annotated[list, operator.add]
    extended: Annotated[list, operator.iadd]
    delta: Annotated[list, DeltaChannel(lambda old, writes: [*old, *(item for write in writes for item in write)])]
    flash: Annotated[list, EphemeralValue]
    messages: Annotated[list, add_messages]


class Whole(Public, total=False):
    private: list


NUMBERS = st.lists(st.integers(0, 3), max_size=2)
WRITES = NUMBERS | NUMBERS.map(lambda items: {"__overwrite__": items})
MESSAGE = st.fixed_dictionaries({"role": st.just("user"), "content": st.text("ab"), "id": st.sampled_from("xyz")})
INPUTS = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("added", "extended", "delta"), WRITES),
        **dict.fromkeys(("flash", "private", "misspelt"), NUMBERS),
        "plain": NUMBERS | st.none(),
        "messages": st.lists(MESSAGE, max_size=2),
    },
)


@settings(max_examples=60)
@given(st.lists(INPUTS, max_size=2), INPUTS)
def test_the_prediction_is_what_the_runtime_then_does(earlier, incoming):
    builder = StateGraph(Whole, input_schema=Public).add_node("n", lambda state: {"private": [1], "flash": [2]})
    graph = builder.add_edge(START, "n").compile(InMemorySaver())
    for each in earlier:
        graph.invoke(each, thread())
    predicted = predict(find_backend(), graph, graph.get_state(thread()).values, incoming)
    graph.invoke(incoming, thread(), interrupt_before="*")
    real = inert(graph.get_state(thread()).values)
    after = {key: it.after for key, it in predicted.items() if it.has_after}
    assert after == {key: value for key, value in real.items() if key in after or value != []}
    assert {key for key, it in predicted.items() if it.effect == "ignored"} == incoming.keys() & {"private", "misspelt"}


@pytest.mark.parametrize("name", ["typed", "validated", "plain"])
def test_effects_and_authors(shop, name):
    given = '{"messages": [["user", "hi"]], "errors": [], "answer": null, "count": 2, "anser": 1}'
    keys = shop("state", name, "--input", given, "--json").data["keys"]
    effects = {"anser": "ignored", "answer": "cleared", "messages": "merged", "count": "new", "errors": "kept"}
    assert {key: it["effect"] for key, it in keys.items()} == effects
    assert "did you mean 'answer'" in keys["anser"]["note"] and len(keys["messages"]["after"]) == 9
    errors = keys["errors"]
    assert (errors["after"], errors["written_by"], errors["written_in_turn"]) == (["checked for acme"] * 3, "check", 3)


def test_the_last_real_input_of_a_deepagents_thread(shop):
    messages = shop("state", "deep", "--json").data["keys"]["messages"]
    assert (messages["effect"], len(messages["before"]), messages["written_in_turn"]) == ("merged", 4, 2)
    assert messages["after"][-1]["content"] == "what is the price?"


def test_writes_to_a_key_show_a_doubling_and_an_empty_write(shop):
    assert shop("state", "odd", "--key", "errors", "--limit", 2).lines[-8:] == [
        "step 6, turn 3: changed nothing",
        "  before: 3 items ['inner', 'inner', 'inner']",
        "  written by input: 0 items []",
        "  after: 3 items ['inner', 'inner', 'inner']",
        "step 7, turn 3",
        "  before: 3 items ['inner', 'inner', 'inner']",
        f"  written by nested: 4 items {['inner'] * 4}",
        f"  after: 7 items {['inner'] * 7} (the reducer appended the write to what was there)",
    ]


def test_clear_messages(shop):
    assert shop("state", "typed", "--input", "{bad").is_refusal(2, "--input is not JSON")
    raising = shop("state", "typed", "--input", '{"count": -1}', "--check")
    assert raising.line("count:").startswith("count: error: the reducer raised ValueError: negative (at shop.py:")
    assert raising.code == 1
    assert shop("state", "odd", "--thread-id", "typed", thread=False).is_refusal(2, "another graph", "'check'")
    assert shop("state", "typed", "--thread-id", "x", thread=False).lines[0] == "No checkpoint rows for thread_id='x'"


def test_a_runtime_with_no_langgraph(tmp_path):
    make_environment(write_files(tmp_path, OWN_RUNTIME) / ".venv")
    keys = skill("state", "--thread-id", "t", "--input", '{"text": "z", "total": null}', "--json").data["keys"]
    assert {key: it["effect"] for key, it in keys.items()} == {"text": "replaced"} | dict.fromkeys(
        ("stage", "total", "words"), "kept"
    )
    assert (keys["words"]["written_by"], keys["total"]["after"]) == ("parse", 2)
    assert "  after: 2" in skill("state", "--thread-id", "t", "--key", "total").lines
