"""The verdict on a cached value. `in_postgres` has the same rule in SQL, and a test holds the two equal."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from _shared.display.text import listed
from _shared.errors import WrongCall, did_you_mean

STATES = ("stale", "source gone", "expired", "unknown", "missing", "fresh")  # worst first
USUAL_COLUMNS = {
    "key_column": ("key", "cache_key", "id"),
    "value_column": ("value", "score", "result"),
    "computed_column": ("computed_at", "cached_at", "updated_at", "created_at"),
    "expires_column": ("expires_at",),
    "source_key_column": ("id", "key"),
    "source_changed_column": ("updated_at", "changed_at", "modified_at"),
}
Definition = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    key: str
    state: str
    value: Any = None
    computed_at: datetime | None = None
    source_changed_at: datetime | None = None
    expires_at: datetime | None = None
    lag_seconds: float | None = None  # by how much the source is newer


@dataclass(frozen=True)
class Summary:
    read: str
    now: datetime
    clock: str
    counts: Mapping[str, int]
    entries: Sequence[Entry]
    notes: list[str] = field(default_factory=list)


def judge(key: str, value: Any, times: Sequence[datetime | None], has_source: bool | None, now: datetime) -> Entry:
    """`times` are computed, source changed and expires. `has_source` is None where no source is named."""
    computed, changed, expires = times
    lag = (changed - computed).total_seconds() if computed and changed else None
    if has_source is False:
        state = "source gone"
    elif lag is not None and lag > 0:
        state = "stale"
    elif expires and expires <= now:
        state = "expired"
    else:  # with no source, only a TTL can vouch for it; a value from the future is a clock or zone error
        is_vouched_for = lag is not None if has_source else expires is not None
        state = "fresh" if is_vouched_for and not (computed and (computed - now).total_seconds() > 60) else "unknown"
    return Entry(key, state, value, computed, changed, expires, lag)


def worst(entries: Iterable[Entry], limit: int) -> tuple[dict[str, int], list[Entry]]:
    counts: Counter[str] = Counter()

    def rank(entry: Entry) -> tuple[int, float, str]:
        counts[entry.state] += 1
        return STATES.index(entry.state), -(entry.lag_seconds or 0), entry.key

    found = heapq.nsmallest(limit, entries, key=rank)
    return {state: counts[state] for state in STATES}, found


def column(definition: Definition, setting: str, columns: Iterable[str], also: str | None = None) -> str | None:
    """The named column, or the usual one. Of several usual ones the most telling comes first; the report names it."""
    known, named, flag = list(columns), definition.get(setting), f"--{setting.replace('_', '-')}"
    found = next((name for name in ([named] if named else (also, *USUAL_COLUMNS[setting])) if name in known), None)
    if found is None and (named or setting not in ("value_column", "expires_column")):
        cause = f"there is no column {named!r}{did_you_mean(named, known)}" if named else f"{flag} is not clear"
        raise WrongCall(cause, f"give {flag} one of: {listed(known)}")
    return found
