import json
import random

import pytest

from _shared.events.offered_tools import tools_in, tools_of_request
from _shared.spans.contents import tools_of
from _shared.spans.records import Span

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
LOOK = {"name": "look", "description": "Finds it."}
PLAIN = LOOK | {"parameters": SCHEMA}
OPENAI = {"type": "function", "function": PLAIN}


def span(attributes, dropped=0):
    return Span("t", "s", None, "chat", 1, 2, False, "", attributes, dropped=dropped)


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [OPENAI]},
        {"functions": [PLAIN]},
        {"tools": [LOOK | {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}]},
        {"config": {"tools": [{"function_declarations": [PLAIN]}]}},
    ],
)
def test_each_providers_request_gives_the_same(request_):
    assert tools_of_request(request_) == {"look": tools_in([PLAIN])["look"]}


def test_bedrocks_cache_point_is_no_tool():
    listed = [{"toolSpec": LOOK | {"inputSchema": {"json": SCHEMA}}}, {"cachePoint": {"type": "default"}}]
    assert list(tools_of_request({"toolConfig": {"tools": listed}})) == ["look"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"llm.tools.0.tool.json_schema": json.dumps(OPENAI)},
        {"gen_ai.tool.definitions": json.dumps([PLAIN | {"type": "function"}])},
        {"ai.prompt.tools": [json.dumps(LOOK | {"inputSchema": SCHEMA})]},
        {f"llm.request.functions.0.{key}": value for key, value in (LOOK | {"parameters": json.dumps(SCHEMA)}).items()},
        {"model_request_parameters": json.dumps({"function_tools": [LOOK | {"parameters_json_schema": SCHEMA}]})},
    ],
)
def test_each_instrumentations_span_gives_the_same(attributes):
    assert tools_of(span(attributes)) == {"look": tools_in([PLAIN])["look"]}


@pytest.mark.parametrize("change", [{"description": "Loses it."}, {"parameters": {}}])
def test_another_definition_has_another_digest(change):
    assert tools_in([PLAIN | change]) != tools_in([PLAIN])


def test_a_list_that_may_lack_some_is_unknown():
    assert tools_of(span({"llm.tools.0.tool.json_schema": json.dumps(OPENAI)}, dropped=3)) is None


def test_a_list_that_is_cut_anywhere_is_unknown():
    chance = random.Random(1)
    whole = json.dumps(OPENAI)
    for _ in range(50):
        assert tools_in([whole, whole[: chance.randrange(len(whole))]]) is None
