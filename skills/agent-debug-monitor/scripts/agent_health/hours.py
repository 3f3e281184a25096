"""An agent's failures, tokens and durations, hour by hour."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from _shared.analysis.facts import Facts
from _shared.analysis.latency import percentile
from _shared.times import from_epoch

_HOUR = 3600
_MOST = 24 * 31
_HOURS_BACK = f"CAST(max(0, ?1 - time) / {_HOUR} AS INTEGER)"


@dataclass(frozen=True)
class Hour:
    start: datetime | None
    failures: int
    tokens: int
    p50: float | None  # seconds, of tool and model calls
    p95: float | None


def hours_of(facts: Facts, since: float, now: float) -> list[Hour]:
    """They are counted back from now, and the oldest comes first."""
    failures = dict(facts.rows(f"SELECT {_HOURS_BACK}, count(*) FROM failures GROUP BY 1", now))
    tokens = dict(facts.rows(f"SELECT {_HOURS_BACK}, sum(counted) FROM timed_tokens GROUP BY 1", now))
    durations = defaultdict(list)
    query = f"SELECT {_HOURS_BACK}, seconds FROM durations WHERE kind != 'node' AND seconds NOT NULL"
    for back, seconds in facts.rows(query, now):
        durations[back].append(seconds)
    hours = []
    for back in reversed(range(min(_MOST, max(1, round((now - since) / _HOUR))))):
        ordered = sorted(durations[back])
        p50, p95 = (round(percentile(ordered, share), 3) if ordered else None for share in (0.5, 0.95))
        hours.append(Hour(from_epoch(now - (back + 1) * _HOUR), failures.get(back, 0), tokens.get(back, 0), p50, p95))
    return hours
