"""Our reading of LangGraph's envelopes, against what LangGraph's own serializer writes."""

import dataclasses
import enum
import sys
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import SecretStr

from _shared.checkpoints.langgraph import formats
from _shared.checkpoints.langgraph.decoders import Decoder
from _shared.display import Display
from _shared.display.values import Stored, Undecodable, inert, same


@dataclasses.dataclass
class Box:
    content: object


class Colour(enum.Enum):
    RED = "red"


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63),
    st.floats(),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(timezones=st.just(UTC)),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
    st.just(Colour.RED),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(0, 9), inner) | st.builds(Box, inner),
)


@pytest.fixture(scope="module", params=["ormsgpack", "msgpack"], autouse=True)
def unpacker(request):
    formats._unpacker.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "msgpack":
            patch.setitem(sys.modules, "ormsgpack", None)
        formats._unpacker()
    yield
    formats._unpacker.cache_clear()


@given(VALUES)
def test_what_langgraph_stores_reads_back_as_the_same_data(value):
    stored = JsonPlusSerializer().dumps_typed(value)
    assert same(formats.decode_tagged(*stored), inert(value))
    assert same(Decoder(None, None).loads_typed(stored), inert(value))


@given(st.lists(VALUES, min_size=1), st.data())
def test_a_cut_blob_is_never_a_value(value, data):
    tag, blob = JsonPlusSerializer().dumps_typed(value)
    cut = blob[: data.draw(st.integers(0, len(blob) - 1))]
    assert isinstance(formats.decode_tagged(tag, cut), Undecodable)


@given(st.binary(max_size=60))
def test_any_bytes_give_something_that_can_be_shown(blob):
    for value in (formats.decode_untagged(blob), *(formats.from_extension(code, blob) for code in range(10))):
        assert Display().preview(value).isprintable()


@pytest.mark.parametrize("blob", [b"Not msgpack at all", b"\x81\xa1a\x01 and more", b"\x28\xb5\x2f\xfd zstd"])
def test_a_blob_that_only_starts_like_msgpack_is_refused(blob):
    assert isinstance(formats.decode_untagged(blob), Undecodable)


def test_an_unknown_extension_is_not_none():
    assert "unknown msgpack extension 42" in formats.decode_tagged("msgpack", b"\xd4\x2a\x00").reason


def test_a_secret_keeps_its_class_and_its_mask():
    value = formats.decode_tagged(*JsonPlusSerializer().dumps_typed(Box(SecretStr("hush"))))
    assert isinstance(value, Stored) and Display().preview(value).endswith("Box(content=pydantic.types.SecretStr(***))")


@pytest.mark.parametrize("opening", [b"[", b"\x91"])
def test_endless_nesting_is_refused(opening):
    assert isinstance(formats.decode_untagged(opening * 100_000), Undecodable)
