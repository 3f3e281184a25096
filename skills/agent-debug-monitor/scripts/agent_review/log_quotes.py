"""The log's lines around a time, as evidence of why something stopped."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from _shared.display.wording import Line, Listed, Text
from _shared.times import HOUR, MINUTE, Period

from .log_forms import Pattern
from .log_lines import LogLine, LogLines
from .series import FEWEST_TICKS, apart, in_utc, recurs_every, usual_interval, within

_MOST_LINES = 20_000
_RARE_LINES = 0.02  # of the log
_FEWEST_REPEATS = 3


def log_as_it_began(log: LogLines, beginning: Period) -> Iterator[Line]:
    """Its two rarest lines of that time, such as a deploy's; else the last one before."""
    counts = {pattern.text: pattern.lines for pattern in log.patterns}
    most = max(FEWEST_TICKS, _RARE_LINES * sum(counts.values()))
    lines = log.lines_in(Period(beginning.start - MINUTE, beginning.end - 1), _MOST_LINES)
    rare = [line for line in lines if counts[line.pattern] <= most]
    rarest = sorted(rare, key=lambda line: (counts[line.pattern], line.time))[:2]
    if rarest:
        rarest.sort(key=lambda line: line.time or 0)
        yield Text("the log as it began: {}", Listed(map(_timed, rarest), separator="; "))
    else:
        yield from last_line_before(log, beginning.start)


def last_line_before(log: LogLines, time: float) -> Iterator[Line]:
    for line in log.lines_in(Period(time - HOUR, time + MINUTE), 1):
        yield Text("the log's last line before: {}", _timed(line))


def log_within(log: LogLines, silence: Period, names: Iterable[str], interval: float | None) -> Iterator[Line]:
    """A line that names its job, lock or run; else one that came in place of its ticks, which are `interval` apart."""
    if lines := _naming(log, silence, names) or _in_place_of_ticks(log, silence, interval):
        yield Text("the log within it, x{:,}: {}", len(lines), lines[0].shown)


def _naming(log: LogLines, silence: Period, names: Iterable[str]) -> list[LogLine]:
    """Of their most frequent pattern. Those at the edges are of the runs before and after."""
    inside = Period(silence.start + MINUTE, silence.end - MINUTE)
    for name in names:
        if name.isdigit():  # it may as well be a count or a duration
            continue
        word = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
        lines = [line for line in log.lines_with(name, inside, _MOST_LINES) if word.search(line.text)]
        for pattern, _ in Counter(line.pattern for line in lines).most_common(1):
            return [line for line in lines if line.pattern == pattern]
    return []


def _in_place_of_ticks(log: LogLines, silence: Period, interval: float | None) -> list[LogLine]:
    counts = log.counts_in(silence)
    for pattern in sorted(log.patterns, key=lambda pattern: -counts[pattern.text]):
        if 2 * counts[pattern.text] > pattern.lines and _ticks_from_the_start(log, pattern, silence, interval):
            return log.lines_of(pattern, silence, counts[pattern.text])
    return []


def _ticks_from_the_start(log: LogLines, pattern: Pattern, silence: Period, interval: float | None) -> bool:
    """If the silence has no interval, any steady one will do."""
    moments = log.times_of(pattern)
    ticks = apart(within(moments, silence))
    if len(ticks) < _FEWEST_REPEATS:
        return False
    interval = interval or usual_interval(ticks)
    just_before = within(moments, Period(silence.start - 3 * interval, silence.start - MINUTE))
    begins_with_it = len(just_before) < 2 and ticks[0] <= silence.start + 2 * interval + MINUTE
    return begins_with_it and recurs_every(interval, ticks)


def _timed(line: LogLine) -> Line:
    return Text("{} {}", f"{in_utc(line.time or 0):%H:%M:%S}", line.shown)
