"""The threads of a log whose events come in any order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from .coverage import Coverage
from .drafts import Draft, Recorded, thread_of
from .threads import Thread


class SortedLog:
    """TEMPORARY: in memory. A draft does not change once it has been given."""

    def __init__(self, drafts: Iterable[Draft], coverage: Coverage, recorded: Mapping[str, Recorded]) -> None:
        self._drafts = drafts
        self._coverage = coverage
        self._recorded = recorded
        self._threads: dict[str, list[Draft]] = {}

    def versions(self) -> Mapping[str, str]:
        for draft in self._drafts:
            self._threads.setdefault(draft.thread_id, []).append(draft)
        return {thread_id: str(len(drafts)) for thread_id, drafts in self._threads.items()}

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        for thread_id in ids:
            recorded = self._recorded.get(thread_id)
            yield thread_of(thread_id, self._threads[thread_id], recorded, by_time=self._coverage.is_unordered)
