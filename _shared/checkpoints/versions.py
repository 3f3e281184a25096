"""Digests from which a thread's version is made. Each is the same in any process."""

import dataclasses
import hashlib
from collections.abc import Mapping

_PLAIN = (str, bytes, int, float, type(None))


def digest_of_stored(value: object) -> str:
    """Of stored or decoded values, but no live objects."""
    return hashlib.sha256(repr(_spelled_out(value)).encode(errors="backslashreplace")).hexdigest()[:32]


def _spelled_out(value: object) -> object:
    """A `repr` leaves out what a secret holds, and a set's order differs from process to process."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        return {repr(key): _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_spelled_out, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [_spelled_out(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return value
