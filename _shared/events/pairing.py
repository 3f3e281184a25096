"""Which call a result answers."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
_SEARCHED = 200  # of the latest ids, for a result that must be matched by name
_KEPT = 1000  # results that wait for their calls
_KEPT_SIZE = 20_000_000  # characters of those


@dataclass(slots=True)
class _Open(Generic[T]):
    call_id: str | None
    name: str
    reply: int
    call: T


class OpenCalls(Generic[T]):
    """The calls that wait for a result.

    Ids repeat in some logs, and are absent in others. A result answers a call with its id, or else one with its name.
    Of several it takes the first of the latest reply.
    """

    def __init__(self) -> None:
        self._by_id: dict[str | None, list[_Open[T]]] = {}

    def __iter__(self) -> Iterator[T]:
        return (waiting.call for same_id in self._by_id.values() for waiting in same_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def __contains__(self, call_id: str | None) -> bool:
        return call_id in self._by_id

    def with_id(self, call_id: str | None) -> list[T]:
        return [waiting.call for waiting in self._by_id.get(call_id, ())]

    def ask(self, call_id: str | None, name: str, call: T, reply: int) -> None:
        """`reply` is a number that grows with each reply."""
        self._by_id.setdefault(call_id, []).append(_Open(call_id, name, reply, call))

    def answer(
        self, call_id: str | None, name: str | None = None, prefer: Callable[[T], bool] | None = None
    ) -> T | None:
        candidates = self._candidates(call_id, name)
        if len(candidates) > 1:
            latest = max(waiting.reply for waiting in candidates)
            candidates = [waiting for waiting in candidates if waiting.reply == latest]
            candidates = [waiting for waiting in candidates if prefer and prefer(waiting.call)] or candidates
        if not candidates:
            return None
        chosen = candidates[0]
        same_id = self._by_id[chosen.call_id]
        if len(same_id) == 1:
            del self._by_id[chosen.call_id]
        else:
            same_id[:] = [waiting for waiting in same_id if waiting is not chosen]
        return chosen.call

    def forget_oldest(self, count: int) -> list[T]:
        oldest = list(itertools.islice(self._by_id, count))
        return [waiting.call for call_id in oldest for waiting in self._by_id.pop(call_id)]

    def _candidates(self, call_id: str | None, name: str | None) -> list[_Open[T]]:
        if call_id is not None and call_id in self._by_id:
            return self._by_id[call_id]
        without_id = self._by_id.get(None, [])[-_SEARCHED:]
        if name is None:
            return without_id if call_id is None else []
        if call_id is not None:
            return [waiting for waiting in without_id if waiting.name == name]
        latest = list(itertools.islice(reversed(self._by_id.values()), _SEARCHED))
        return [waiting for same_id in reversed(latest) for waiting in same_id[-_SEARCHED:] if waiting.name == name]


class EarlyResults(Generic[T]):
    """The latest results that no call has claimed. Their calls may stand later in the source."""

    def __init__(self, give_up: Callable[[T], None]) -> None:
        self._give_up = give_up
        self._by_key: dict[Hashable, tuple[T, int]] = {}
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def keep(self, key: Hashable, result: T, size: int) -> None:
        self._drop(key)
        while self._by_key and (len(self._by_key) >= _KEPT or self._size + size > _KEPT_SIZE):
            self._drop(next(iter(self._by_key)))
        self._by_key[key] = result, size
        self._size += size

    def claim(self, key: Hashable, fits: Callable[[T], bool] = lambda result: True) -> T | None:
        if key not in self._by_key or not fits(self._by_key[key][0]):
            return None
        result, size = self._by_key.pop(key)
        self._size -= size
        return result

    def give_up_all(self) -> None:
        for key in list(self._by_key):
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if (result := self.claim(key)) is not None:
            self._give_up(result)
