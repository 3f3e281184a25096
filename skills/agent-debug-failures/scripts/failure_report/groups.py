"""What is said of each group of failures. Field names are the JSON names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from _shared.analysis.failures import Failure, GroupKey, title_of
from _shared.analysis.old_splits import Splits
from _shared.display.values import Masked
from _shared.times import from_epoch

from .calls import Calls

BUCKETS = 24
_EXAMPLES = 3


@dataclass(frozen=True)
class Share:
    value: str | None
    count: int
    threads: int
    of_threads: int | None  # that had this value


@dataclass(frozen=True)
class Group:
    kind: str  # error, tool, reply or stopped
    path: str | None
    tool: str | None
    message: str
    count: int
    threads: int
    first_seen: datetime | None
    last_seen: datetime | None
    examples: Sequence[str]
    example_turn: int  # this and the next two are of the first example
    example_text: str
    example_reply: str | None
    recovered: int
    after_another: int  # how many follow another failure in their thread
    follows: str | None  # the commonest such
    only_follows: bool
    over_time: Sequence[int]
    by: Sequence[Share]
    common_metadata: Mapping[str, Sequence[Any]]  # that all of them have, and that chance does not explain
    common_arguments: Mapping[str, Sequence[Any]]


def group_of(
    key: GroupKey, failures: Sequence[Failure], span: tuple[float, float] | None, splits: Splits, calls: Calls
) -> Group:
    values = splits.values()
    kind, path, tool, message = key
    moments = [failure.time for failure in failures if failure.time is not None]
    threads = list(dict.fromkeys(failure.thread_id for failure in reversed(failures)))
    earlier = Counter(failure.follows for failure in failures if failure.follows)
    return Group(
        kind=kind,
        path=path,
        tool=tool,
        message=message,
        count=len(failures),
        threads=len(threads),
        first_seen=from_epoch(min(moments, default=None)),
        last_seen=from_epoch(max(moments, default=None)),
        examples=Masked(threads[:_EXAMPLES]),
        example_turn=failures[-1].turn,
        example_text=failures[-1].text,
        example_reply=failures[-1].reply,
        recovered=sum(failure.is_recovered for failure in failures),
        after_another=earlier.total(),
        follows=title_of(earlier.most_common(1)[0][0]) if earlier else None,
        only_follows=earlier.total() == len(failures),
        over_time=_histogram(moments, span) if span else [],
        by=_shares(failures, {value.value: value.threads for value in values}) if values else [],
        common_metadata=splits.runs.in_common([failure.metadata for failure in failures], len(threads)),
        common_arguments=calls.arguments[tool].in_common([failure.arguments for failure in failures], len(threads)),
    )


def _histogram(moments: Sequence[float], span: tuple[float, float]) -> list[int]:
    first, last = span
    counts = Counter(min(BUCKETS - 1, int((moment - first) / ((last - first) or 1) * BUCKETS)) for moment in moments)
    return [counts[bucket] for bucket in range(BUCKETS)]


def _shares(failures: Sequence[Failure], population: Mapping[str | None, int]) -> list[Share]:
    """Values in which it never happened are listed too: that is what shows a failure to be new."""
    counts = Counter(failure.value for failure in failures)
    threads = Counter(value for value, _ in {(failure.value, failure.thread_id) for failure in failures})
    values = [*population, *(value for value in counts if value not in population)]
    if len(values) > 8:
        values = [value for value, _ in threads.most_common()]
    return [Share(value, counts[value], threads[value], population.get(value)) for value in values]
