"""What is said of each node, tool and model. Field names are the JSON names, and times are seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.analysis.latency import Series, percentile
from _shared.analysis.old_splits import Value
from _shared.analysis.shifts import Shift, TailShift, find_shift, find_tail_shift


@dataclass(frozen=True)
class Share:
    value: str | None
    count: int
    p50: float
    p95: float


@dataclass(frozen=True)
class Group:
    kind: str
    name: str
    count: int
    p50: float
    p95: float
    max: float
    total: float
    shift: Shift | None
    tail_shift: TailShift | None  # only where the median did not shift
    slow_arguments: Mapping[str, Sequence[Any]]  # that the slow calls of a tail shift have in common
    slowest_thread_id: str
    untimed: int
    shared: int
    holds_steps: bool
    by: Sequence[Share]


def group_of(kind: str, name: str, series: Series, threads: Sequence[str], values: Sequence[Value]) -> Group:
    ordered, samples = sorted(series.seconds), series.samples()
    shift = find_shift(samples)
    tail = None if shift else find_tail_shift(samples)
    slow = [arguments for seconds, _, arguments in series.slowest if tail and seconds > tail.over]
    by_value: dict[str | None, list[float]] = {value.value: [] for value in values}
    for value, seconds in zip(series.values, series.seconds, strict=False):
        by_value.setdefault(value, []).append(seconds)
    return Group(
        kind=kind,
        name=name,
        count=len(ordered),
        p50=round(percentile(ordered, 0.5), 6),
        p95=round(percentile(ordered, 0.95), 6),
        max=round(ordered[-1], 6),
        total=round(sum(ordered), 6),
        shift=shift,
        tail_shift=tail,
        slow_arguments=series.arguments.in_common(slow, len(slow)),
        slowest_thread_id=threads[series.threads[series.seconds.index(ordered[-1])]],
        untimed=series.untimed,
        shared=series.shared,
        holds_steps=series.holds_steps,
        by=[_share(value, sorted(seconds)) for value, seconds in by_value.items() if seconds],
    )


def _share(value: str | None, ordered: Sequence[float]) -> Share:
    return Share(value, len(ordered), round(percentile(ordered, 0.5), 6), round(percentile(ordered, 0.95), 6))
