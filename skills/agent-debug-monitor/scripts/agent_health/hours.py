"""An agent's failures, tokens and durations, hour by hour."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from _shared.analysis.latency import percentile
from _shared.events.threads import Thread
from _shared.times import from_epoch

from .trends import Trends

_HOUR = 3600
_MOST = 24 * 31


@dataclass(frozen=True)
class Hour:
    start: datetime | None
    failures: int
    tokens: int
    p50: float | None  # seconds, of tool and model calls
    p95: float | None


class Hours:
    """They are counted back from now."""

    def __init__(self, now: float, since: float) -> None:
        self.now = now
        self.count = min(_MOST, max(1, round((now - since) / _HOUR)))
        self.tokens: dict[int, int] = defaultdict(int)

    def read(self, thread: Thread) -> None:
        for event in thread.events:
            if event.usage and event.time:
                self.tokens[self._back(event.time)] += (event.usage.input or 0) + (event.usage.output or 0)

    def series(self, trends: Trends) -> Sequence[Hour]:
        failures = [self._back(it.time) for group in trends.failures.groups().values() for it in group if it.time]
        durations: dict[int, array[float]] = defaultdict(lambda: array("d"))
        for (kind, _), series in trends.latency.series.items():
            for time, seconds in zip(series.times, series.seconds, strict=True) if kind != "node" else ():
                durations[self._back(time)].append(seconds)
        return [self._hour(back, failures.count(back), sorted(durations[back])) for back in reversed(range(self.count))]

    def _hour(self, back: int, failures: int, durations: Sequence[float]) -> Hour:
        p50, p95 = (round(percentile(durations, share), 3) if durations else None for share in (0.5, 0.95))
        return Hour(from_epoch(self.now - (back + 1) * _HOUR), failures, self.tokens[back], p50, p95)

    def _back(self, time: float) -> int:
        return max(0, int((self.now - time) // _HOUR))
