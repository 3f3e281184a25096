"""The application's log, read once: each entry as a row with its pattern, its thread and its time in UTC."""

import contextlib
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from _shared.activity.sources import Activity
from _shared.analysis.facts import Facts
from _shared.app_log.belonging import OFFSETS, SLACK, offset_by_last_change, offset_in, thread_named_in
from _shared.app_log.entries import Entry
from _shared.app_log.files import find_log
from _shared.databases.temporary import private_database, sort_in_temporary_folder, storable, within_the_file
from _shared.display.text import counted, listed
from _shared.display.wording import Text, Verbatim
from _shared.times import DAY, HOUR, Period, epoch_seconds

from .log_forms import REQUEST, Pattern, its_end, its_start, own_functions, pattern_of, text_of

_MOST_VARIANTS = 12  # of patterns that begin or end alike; with more, the rest of them is a name or a user's words
_MOST_ANCHORS = 100  # lines of a day, by which its clock is found


class LogLine(NamedTuple):
    pattern: str
    time: float | None
    grain: float | None  # by which it may have been later. None: it has no time of its own, but the line's above
    thread_id: str | None  # that it names
    file: str
    place: str
    text: str
    functions: str  # of the application, in its traceback

    @property
    def shown(self) -> Text:
        return Text("{:.170} ({})", self.text, Verbatim(self.place))


_COLUMNS = (*LogLine._fields, "level", "is_trouble", "has_traceback", "is_of_requests", "has_zone")
_OF_DAY = f"NOT has_zone AND file = :file AND time >= :day * {DAY} AND time < (:day + 1) * {DAY}"
# Two handlers may write one entry to two files.
_WITHOUT_COPIES = """
DELETE FROM lines WHERE is_trouble AND EXISTS (
    SELECT 1 FROM lines other WHERE other.time = lines.time AND other.text = lines.text AND other.file < lines.file)"""


class LogLines:
    """From a little before the first thread that was read: nothing tells what an older line belongs to."""

    def __init__(
        self, activity: Activity, facts: Facts, of_threads: Period | None, exits: contextlib.ExitStack
    ) -> None:
        self._facts = facts
        selection = activity.selection
        self.app_log = find_log(activity.backend, selection)
        self._connection = exits.enter_context(contextlib.closing(private_database()))
        self._connection.execute(f"CREATE TABLE lines ({', '.join(_COLUMNS)})")
        self.may_skip_an_hour = False  # as a clock with no zone does when summer time begins
        if not self.app_log.files:
            return
        since = epoch_seconds(selection.since) or (of_threads.start - HOUR if of_threads else None)
        period = Period(since or Period().start, epoch_seconds(selection.until) or Period().end)
        with within_the_file():
            self._read(period)
            if as_utc := list(dict.fromkeys(self._set_clocks())):
                activity.coverage.remark(f"{listed(as_utc, 120)}: read as UTC; --timezone names another zone")
            self._connection.execute("DELETE FROM lines WHERE time NOT BETWEEN ? AND ?", period)
            self._connection.execute(_WITHOUT_COPIES)
            self._join_variants()
            self._connection.execute("CREATE INDEX by_pattern ON lines (pattern, time)")
        names = listed([file.input.name for file in self.app_log.files], 120)
        lines = sum(pattern.lines for pattern in self.patterns)
        activity.coverage.remark(f"the log: {counted(lines, 'line')} of {names}")

    @functools.cached_property
    def period(self) -> Period | None:
        first, last = self._connection.execute("SELECT min(time), max(time) FROM lines").fetchone()
        return None if first is None else Period(first, last)

    @functools.cached_property
    def patterns(self) -> Sequence[Pattern]:
        """The most frequent first."""
        query = """SELECT pattern, level, is_trouble, has_traceback, min(is_of_requests), count(*) FROM lines
            GROUP BY pattern ORDER BY 6 DESC, 1"""
        return list(itertools.starmap(Pattern, self._connection.execute(query)))

    def times_of(self, pattern: Pattern) -> list[float]:
        query = "SELECT time FROM lines WHERE pattern = ? AND time NOT NULL ORDER BY time"
        return [time for (time,) in self._connection.execute(query, [pattern.text])]

    def lines_of(self, pattern: Pattern, period: Period | None, most: int) -> list[LogLine]:
        """The latest first. Those with no time are in no period."""
        if period is None:
            return self._lines("pattern = ? ORDER BY time DESC, rowid DESC LIMIT ?", pattern.text, most)
        return self._lines(
            "pattern = ? AND time BETWEEN ? AND ? ORDER BY time DESC LIMIT ?", pattern.text, *period, most
        )

    def lines_in(self, period: Period, most: int) -> list[LogLine]:
        """The latest first."""
        return self._lines("time BETWEEN ? AND ? ORDER BY time DESC, rowid DESC LIMIT ?", *period, most)

    def lines_with(self, text: str, period: Period, most: int) -> list[LogLine]:
        """The latest first."""
        condition = "time BETWEEN ? AND ? AND instr(text, ?) ORDER BY time DESC LIMIT ?"
        return self._lines(condition, *period, storable(text), most)

    def counts_in(self, period: Period) -> Counter[str]:
        query = "SELECT pattern, count(*) FROM lines WHERE time BETWEEN ? AND ? GROUP BY 1"
        return Counter(dict(self._connection.execute(query, period)))

    def start_for(self, pattern: Pattern) -> float:
        """Of the files in which it could stand. One log may have been rotated away sooner than another."""
        query = "SELECT DISTINCT file FROM lines WHERE pattern = ?"
        return min(self._starts[_unrotated(file)] for (file,) in self._connection.execute(query, [pattern.text]))

    @functools.cached_property
    def _starts(self) -> dict[str, float]:
        query = "SELECT file, coalesce(min(time), 1e999) FROM lines GROUP BY 1 ORDER BY 2 DESC"
        return {_unrotated(file): start for file, start in self._connection.execute(query)}

    def _lines(self, condition: str, *parameters: Any) -> list[LogLine]:
        query = f"SELECT {', '.join(LogLine._fields)} FROM lines WHERE {condition}"
        return list(itertools.starmap(LogLine, self._connection.execute(query, parameters)))

    def _read(self, period: Period) -> None:
        thread_ids = {thread_id for (thread_id,) in self._facts.rows("SELECT thread_id FROM outlines")}
        rows = (self._row(entry, thread_ids) for entry in self.app_log.entries(periods=[period]))
        self._connection.executemany(f"INSERT INTO lines VALUES ({', '.join('?' * len(_COLUMNS))})", rows)
        for name in self.app_log.cut_short:  # what was not read of it would pass for a silence
            self._connection.execute("DELETE FROM lines WHERE file = ?", [storable(name)])
            self.app_log.left_out[f"so all of {name} is left out"] = None
        sort_in_temporary_folder(self._connection)
        self._connection.execute("CREATE INDEX by_time ON lines (time)")

    def _row(self, entry: Entry, thread_ids: Set[str]) -> tuple[Any, ...]:
        stamp = entry.time or entry.after
        zone = self.app_log.zone
        offset = offset_in(zone, stamp) if zone and stamp and not stamp.has_zone else None
        line = LogLine(
            storable(pattern_of(entry)),
            stamp.seconds - (offset or 0) if stamp else None,
            entry.time.grain if entry.time else None,
            thread_named_in(entry, thread_ids),
            storable(entry.file),
            storable(entry.where),
            storable(text_of(entry)),
            storable(" ".join(own_functions(entry))),
        )
        has_traceback = entry.traceback is not None
        is_of_requests = not has_traceback and REQUEST.search(line.text) is not None
        has_zone = stamp is None or stamp.has_zone or zone is not None
        return *line, entry.level, entry.is_trouble, has_traceback, is_of_requests, has_zone

    def _set_clocks(self) -> Iterator[str]:
        """Day by day, as summer time begins and ends. Gives the files whose zone nothing tells."""
        query = f"SELECT DISTINCT file, CAST(time / {DAY} AS int) FROM lines WHERE NOT has_zone ORDER BY 1, 2"
        days = self._connection.execute(query).fetchall()
        self.may_skip_an_hour = bool(days)
        found: dict[str, list[tuple[float, float]]] = defaultdict(list)  # for each log, days and their offsets
        for file, day in days:
            if (offset := self._offset_by_threads(file, day)) is not None:
                found[_unrotated(file)].append((day, offset))
        for log_file in self.app_log.files:
            if (offset := offset_by_last_change(log_file)) is not None:
                found.setdefault(_unrotated(log_file.input.name), [(0, offset)])
        for file, day in days:
            by_distance = [(abs(other - day), offset) for other, offset in found[_unrotated(file)]]
            _, offset = min(by_distance, default=(0, None))
            if offset is None:
                yield file
            update = f"UPDATE lines SET time = time - :offset, has_zone = true WHERE {_OF_DAY}"
            self._connection.execute(update, {"offset": offset or 0, "file": file, "day": day})

    def _offset_by_threads(self, file: str, day: int) -> float | None:
        """The one that puts at least half of the lines that name a thread inside its turns."""
        query = f"SELECT thread_id, time FROM lines WHERE {_OF_DAY} AND thread_id NOT NULL LIMIT {_MOST_ANCHORS}"
        anchors = self._connection.execute(query, {"file": file, "day": day}).fetchall()
        fits: Counter[float] = Counter()
        of_thread = "SELECT began, ended FROM turn_times WHERE thread_id = ? AND began BETWEEN ? AND ?"
        for thread_id, time in anchors:
            turns = self._facts.rows(of_thread, thread_id, time - DAY, time + DAY)
            fitting: set[float] = set()
            for began, ended in turns:
                fitting.update(offset for offset in OFFSETS if began - SLACK <= time - offset <= ended + SLACK)
            fits.update(fitting)
        best = max(fits, key=lambda offset: (fits[offset], -abs(offset)), default=None)
        return best if best is not None and 2 * fits[best] >= len(anchors) else None

    def _join_variants(self) -> None:
        for name, shortened in (("its_start", its_start), ("its_end", its_end)):
            self._connection.create_function(name, 1, shortened, deterministic=True)
            self._connection.execute(
                f"""UPDATE lines SET pattern = {name}(pattern) WHERE pattern IN (
                    SELECT pattern FROM (
                        SELECT pattern, count(*) OVER (PARTITION BY {name}(pattern)) AS variants
                        FROM (SELECT DISTINCT pattern FROM lines)
                    ) WHERE variants > {_MOST_VARIANTS})"""
            )


def _unrotated(file: str) -> str:
    return re.sub(r"[-_.]?\d[\d-]*|\.(gz|bz2|xz|zst)$", "", file)
