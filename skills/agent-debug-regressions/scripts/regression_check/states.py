"""The stored states of some checkpoints, as the application's own objects."""

import copy
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from _shared.checkpoints.langgraph.decoders import Decoder
from _shared.checkpoints.langgraph.encoding import encode
from _shared.checkpoints.langgraph.entries import Key, Link
from _shared.checkpoints.langgraph.private import unwritten
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.display.values import Undecodable
from _shared.replay.subject import decoding_live, delta_value
from _shared.settings import Backend

_STANDARD_DECODER = Decoder(None, None)


class Damaged(BaseException):
    """Code that ran on a part of a state would mislead. Not an Exception, as it may pass through a node."""


class Revived(NamedTuple):
    value: Any
    lost_classes: Sequence[str]


class States:
    def __init__(self, backend: Backend, source: LangGraphSource, values: Mapping[Key, Mapping[str, Any]]) -> None:
        self._backend = backend
        self._source = source
        self._values = {key: dict(state) for key, state in values.items()}
        self.lost_classes = sorted(source.decoder.screen.withheld)
        source.decoder.screen.withheld.clear()
        self._rebuilt: set[Key] = set()

    def stored(self, link: Link) -> Mapping[str, Any]:
        """Not to be given to the backend's code, which may change it in place."""
        return self._values.get(link.key, {})

    def whole(self, link: Link, graph: Any) -> Mapping[str, Any]:
        """The same, with the keys that are stored as deltas."""
        if link.key not in self._values:
            raise Damaged("its checkpoint is gone")
        values = self._values[link.key]
        if link.key not in self._rebuilt:
            values |= {key: self._delta(link, graph, key) for key in _delta_keys(link, graph)}
            self._rebuilt.add(link.key)
        for key, value in values.items():
            if isinstance(value, Undecodable):
                raise Damaged(f"{key}: {value.reason}")
        return values

    def output(self, link: Link, graph: Any) -> Any:
        """What `invoke` gives when a run ends there."""
        values = self.whole(link, graph)
        if isinstance(graph.output_channels, str):
            return copied(values.get(graph.output_channels))
        output = {}
        for key in graph.output_channels:
            if key in values:
                output[key] = values[key]
            elif (channel := unwritten(graph.channels[key])).is_available():
                output[key] = channel.get()
        return copied(output)

    def _delta(self, link: Link, graph: Any, key: str) -> Any:
        thread = self._source.thread(link.key.thread_id, link.key.namespace)
        with decoding_live(self._backend, self._source.store):
            value = delta_value(graph.channels[key], key, self._values[link.key], thread, link)
        self._source.release()
        return value


def revived(written: Any) -> Revived:
    """Values of write rows are read without their classes, as few steps need them."""
    _STANDARD_DECODER.screen.withheld.clear()
    with _STANDARD_DECODER.live():
        return Revived(_STANDARD_DECODER.loads_typed(encode(written)), sorted(_STANDARD_DECODER.screen.withheld))


def copied(value: Any) -> Any:
    try:
        return pickle.loads(pickle.dumps(value))  # several times as quick as a deep copy
    except Exception:  # a class that has no name to be found by
        return copy.deepcopy(value)


def _delta_keys(link: Link, graph: Any) -> list[str]:
    counted = link.metadata.get("counters_since_delta_snapshot") or ()
    return [key for key, channel in graph.channels.items() if key in counted or hasattr(channel, "replay_writes")]
