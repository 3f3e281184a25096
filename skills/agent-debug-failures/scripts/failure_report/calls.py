"""All tool calls, whether they failed or not: what the failed ones are compared with."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from _shared.analysis.traits import Traits
from _shared.events.records import OK, TOOL, Event

_STATUS = re.compile(r'\{(?:[^{\[]{0,300},)?\s*"status":\s*"([A-Za-z_ -]{1,30})"')
_MOST_STATUSES = 20


class Calls:
    def __init__(self) -> None:
        self.arguments: dict[str | None, Traits] = defaultdict(Traits)
        self._statuses: dict[str, Counter[str]] = defaultdict(Counter)

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if event.kind == TOOL:
                self.arguments[event.name].add(event.arguments)
                if event.outcome == OK and (status := _status_of(event.result)):
                    self._statuses[event.name or ""][status] += 1
            yield event

    def statuses(self) -> dict[str, dict[str, int]]:
        """Of results that were taken as good. Whether "declined" is a failure, only the reader can tell."""
        return {
            tool: dict(counts.most_common())
            for tool, counts in self._statuses.items()
            if 1 < len(counts) <= _MOST_STATUSES
        }


def _status_of(result: object) -> str | None:
    if isinstance(result, dict):
        return result["status"][:30] if isinstance(result.get("status"), str) else None
    match = _STATUS.match(result) if isinstance(result, str) else None
    return match[1] if match else None
