"""Ties lines of the log to the calls and turns during which they were written."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Facts, Table
from _shared.analysis.rules import Rules
from _shared.app_log.belonging import LONGEST_STEP, SAME_CLOCK, SLACK
from _shared.display.secret_names import words_of
from _shared.events.records import OK, Note
from _shared.events.threads import Thread
from _shared.times import HOUR, Period

from .leads import Sighting
from .log_forms import Pattern
from .log_lines import LogLine
from .series import CHANCE

_TOKEN = re.compile(r"\w+(?:[-.@+]\w+)*")


class CallTime(NamedTuple):
    tool: str
    thread_id: str
    turn: int
    seq: int
    began: float
    ended: float
    has_worked: bool  # at the first try, as far as its thread tells
    words: str  # its id and its short arguments


def _call_times_of(thread: Thread, _rules: Rules) -> Iterator[CallTime]:
    for call in thread.tool_calls:
        if call.time is not None and call.seconds is not None and Note.END_TIME not in call.notes:
            values = call.arguments.values() if isinstance(call.arguments, Mapping) else ()
            words = [value for value in (call.call_id, *values) if isinstance(value, str) and len(value) <= 60]
            has_worked = call.outcome == OK and Note.RAISED not in call.notes
            period = Period(call.time, call.time + call.seconds)
            yield CallTime(call.name or "", thread.id, call.turn, call.seq, *period, has_worked, " ".join(words))


CALL_TIMES = Table("call_times", CallTime, _call_times_of)


class Tie(NamedTuple):
    """A line, and what the threads did at its time."""

    line: LogLine
    sighting: Sighting | None
    call: CallTime | None
    is_recorded: bool  # as a failure, by a thread


class Ties:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._seconds_by_tool = dict(facts.rows("SELECT tool, sum(ended - began) FROM call_times GROUP BY 1"))
        self._failures: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by thread: the turn and the message
        for thread_id, turn, message in facts.rows("SELECT thread_id, turn, message FROM failures"):
            self._failures[thread_id].append((turn, message))

    def of(self, pattern: Pattern, lines: Sequence[LogLine], known: Period) -> list[Tie]:
        """`known` is the time that the pattern's log covers."""
        running = [self._calls_at(line) for line in lines]
        by_time = self._tools_by_time(running, known)
        ties = []
        for line, calls in zip(lines, running, strict=True):
            call = _named_call(line, calls) or _only([call for call in calls if call.tool in by_time])
            sighting = Sighting(call.thread_id, call.turn, line.time) if call else self._named_turn(line)
            ties.append(Tie(line, sighting, call, self._is_recorded(pattern, line, sighting)))
        return ties

    def tools_named(self, line: LogLine) -> list[str]:
        """A name of one word, such as `search`, may stand there by chance."""
        return [tool for tool in self._seconds_by_tool if "_" in words_of(tool) and _names(line, tool)]

    def _calls_at(self, line: LogLine) -> list[CallTime]:
        if line.time is None or line.grain is None:
            return []
        self._facts.need_index("call_times_by_time", "call_times (began)")
        query = """SELECT * FROM call_times WHERE began BETWEEN ?1 AND ?2 AND ended >= ?3
            AND coalesce(thread_id = ?4, true)"""
        latest = line.time + line.grain + SAME_CLOCK
        rows = self._facts.rows(query, line.time - LONGEST_STEP, latest, line.time - SAME_CLOCK, line.thread_id)
        return [CallTime(*row) for row in rows]

    def _tools_by_time(self, running: Sequence[Sequence[CallTime]], known: Period) -> set[str]:
        """Those during whose calls most of the lines were written, which chance does not explain."""
        counts = Counter(tool for calls in running for tool in {call.tool for call in calls})
        busy = max(1, known.end - known.start) / 3  # seconds; most of a day's traffic falls in a third of it
        found = set()
        for tool, count in counts.items():
            share = min(1, self._seconds_by_tool[tool] / busy)
            if 2 * count > len(running) and math.comb(len(running), count) * share**count < CHANCE:
                found.add(tool)
        return found

    def _named_turn(self, line: LogLine) -> Sighting | None:
        if line.thread_id is None:
            return None
        query = "SELECT turn FROM turn_times WHERE thread_id = ? AND began <= ? ORDER BY began DESC"
        row = None if line.time is None else self._facts.row(query, line.thread_id, line.time + SLACK)
        return Sighting(line.thread_id, row[0] if row else None, line.time)

    def _is_recorded(self, pattern: Pattern, line: LogLine, sighting: Sighting | None) -> bool:
        """In its own turn. If that is not known: in every running turn, or in one that names its exception."""
        if sighting:
            return bool(self._messages(sighting.thread_id, sighting.turn))
        if line.time is None:
            by_turn = [self._messages(thread_id, None) for thread_id in self._failures]
        else:
            slack = SLACK if line.grain else LONGEST_STEP
            query = "SELECT thread_id, turn FROM turn_times WHERE began BETWEEN ? AND ? AND ended >= ?"
            running = self._facts.rows(query, line.time - HOUR, line.time + slack, line.time - slack)
            by_turn = [self._messages(thread_id, turn) for thread_id, turn in running]
            if by_turn and all(by_turn):
                return True
        exception = pattern.exception
        return exception is not None and any(exception in message for messages in by_turn for message in messages)

    def _messages(self, thread_id: str, turn: int | None) -> list[str]:
        """Of the failures in that turn, or in any."""
        return [message for of_turn, message in self._failures.get(thread_id, ()) if turn in (None, of_turn)]


def _named_call(line: LogLine, calls: Sequence[CallTime]) -> CallTime | None:
    """The one running call of which the line has an id, the tool's name, or the thread and an exact time."""
    by_id = [call for call in calls if shared_ids(line, call)]
    by_name = [call for call in by_id or calls if _names(line, call.tool)]
    by_thread = calls if line.thread_id and (line.grain or 1) < 1 else []
    return _only(by_name or by_id or by_thread)


def _only(calls: Sequence[CallTime]) -> CallTime | None:
    return calls[0] if len(calls) == 1 else None


def shared_ids(line: LogLine, call: CallTime) -> list[str]:
    said = set(_TOKEN.findall(line.text))
    return [word for word in call.words.split() if word in said and len(word) >= 5 and re.search(r"[\d@]", word)]


def _names(line: LogLine, tool: str) -> bool:
    """`createQuote` may be `create_quote` in the code."""
    return not {tool, words_of(tool)}.isdisjoint(re.findall(r"[\w-]+", f"{line.text} {line.functions}"))
