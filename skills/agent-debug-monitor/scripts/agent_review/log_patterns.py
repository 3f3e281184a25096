"""Patterns of the application's log that begin, rise or stop, and trouble there that no thread records."""

import bisect
import functools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.rules import Rules
from _shared.app_log.belonging import LONGEST_STEP, SAME_CLOCK, SLACK
from _shared.checks.effects.names import only_reads, verb_of
from _shared.display.secret_names import words_of
from _shared.display.text import counted
from _shared.display.wording import Line, Listed, Text
from _shared.events.records import OK, Note
from _shared.events.threads import Thread
from _shared.times import Period

from .failures import PASSING, is_a_bug
from .leads import Chart, Lead, NotChecked, Sighting, Weight
from .log_lines import LogLine, LogLines, Pattern, log_of
from .occasions import in_bars
from .onsets import SURE, Course, Onset, find_onset, goes_on
from .records import Records
from .silences import expected_in, is_on_a_schedule, says_idle, traffic_of

_HOUR = 3600
_DAY = 24 * _HOUR
_MOST_PATTERNS = 300  # of warnings and errors
_MOST_LINES = 200  # of a pattern, that are tied to turns and calls
_LINES_APART = 30  # seconds; nearer lines are one case, as the attempts of a call are
_FEWEST_STEADY = 5  # cases
_FEWEST_REGULAR = 20  # lines, before one can be missed
_SURE = SURE + 2  # lines come in clusters
_RATIO = 3
_CHANCE = 0.01
_VERBS = {Course.BEGINS: "begins to say", Course.RISES: "says more often", Course.BURST: "said for a while"}
_TRIED_AGAIN = re.compile(r"(?i)retr(y|ie)|attempt|again|back(ing)?\W?off|time\W?(d\W?)?out|fail|reset|\b5\d\d\b")
_DID_NOTHING = re.compile(r"(?i)\b429\b|rate\W?limit|too many|refused|deadlock|serializ")  # so to try again is safe
_OF_A_MODEL = re.compile(
    r"(?i)(?<![a-z])(llm|model|openai|anthropic|gemini|bedrock|litellm|completions?|embeddings?)(?![a-z])"
)
_ACTS = re.compile(
    r"(^|_)(refund|pay|payout|charge|credit|debit|transfer|send|notify|issue|raise|submit|post|apply|dispatch|ship"
    r"|reserve|approve|capture|upload|publish|grant|write|open|close|schedule|escalate)(_|$)"
)
_ONLY_TELLS = re.compile(r"_(status|policy|info|details|history|balance|summary|options|rates?|estimate|hours|slots)$")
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
            ended = call.time + call.seconds
            yield CallTime(
                call.name or "", thread.id, call.turn, call.seq, call.time, ended, has_worked, " ".join(words)
            )


CALL_TIMES = Table("call_times", CallTime, _call_times_of, index="began")


class _Tie(NamedTuple):
    """A line, and what the threads did at its time."""

    line: LogLine
    sighting: Sighting | None = None
    call: CallTime | None = None
    is_recorded: bool = False  # as a failure, by a thread


def log_patterns(records: Records) -> Iterator[Lead | NotChecked]:
    log = log_of(records)
    yield from map(NotChecked, dict.fromkeys([*log.app_log.problems, *log.app_log.left_out]))
    if not log.app_log.files:
        is_left_out = "app_log" in records.backend.switched_off or records.activity.selection.names_one_source
        yield NotChecked("the log was left out" if is_left_out else "no log was found; `app_log` can name it")
        return
    if log.period is None:
        yield NotChecked("the log's lines have no times" if log.patterns else "the log has no line from that time")
    patterns = [pattern for pattern in log.patterns if not pattern.is_of_requests]
    troubles = sorted((pattern for pattern in patterns if pattern.is_trouble), key=lambda one: not one.is_an_error)
    if len(troubles) > _MOST_PATTERNS:
        yield NotChecked(f"the {len(troubles) - _MOST_PATTERNS:,} rarest patterns of warnings and errors")
    courses = _Courses(records, log)
    yield from filter(None, (_Trouble(records, log, courses, pattern).lead() for pattern in troubles[:_MOST_PATTERNS]))
    yield from courses.stops([pattern for pattern in patterns if not pattern.is_trouble])


class _Courses:
    """A line may come with the traffic or with the clock, so a change must be one by both measures."""

    def __init__(self, records: Records, log: LogLines) -> None:
        self.records = records
        self.log = log
        self.turns = traffic_of(records).turns

    def known(self, pattern: Pattern) -> Period:
        return Period(self.log.start_for(pattern), self.log.period.end if self.log.period else -math.inf)

    def onset(self, cases: Sequence[float], known: Period) -> Onset | None:
        """As the turns tell it, if the clock agrees."""
        releases = self.records.release_times
        onset = find_onset(cases, self._by_turns(cases, known), releases, _SURE) if len(cases) > 1 else None
        by_clock = find_onset(cases, _by_clock(cases, known), releases) if onset else None
        if onset is None or by_clock is None:
            return None
        shared = _within(cases, Period(max(onset.first, by_clock.first), min(onset.last, by_clock.last)))
        return onset if 2 * len(shared) > onset.hits else None

    def rise(self, cases: Sequence[float], known: Period) -> Onset | None:
        """Unless other days have it at the same hours, as with a nightly job."""
        onset = self.onset(cases, known)
        if onset is None or onset.is_loss:
            return None
        hours = Period(onset.first - LONGEST_STEP, onset.last + LONGEST_STEP)
        others = [Period(hours.start + days * _DAY, hours.end + days * _DAY) for days in (-7, -2, -1, 1, 2, 7)]
        counts = [len(_within(cases, other)) for other in others if other.meets(known) and not other.meets(hours)]
        return None if counts and onset.hits < _RATIO * statistics.median_high(counts) else onset

    def goes_on(self, cases: Sequence[float], known: Period) -> bool | None:
        return goes_on(cases, self._by_turns(cases, known)) if len(cases) > 2 else None

    def _by_turns(self, cases: Sequence[float], known: Period) -> list[float]:
        turns = _within(self.turns, known)
        return sorted([*turns, *cases]) if len(turns) >= _FEWEST_REGULAR else _by_clock(cases, known)

    def stops(self, patterns: Sequence[Pattern]) -> Iterator[Lead]:
        """Those that come on a schedule are the silences'. Lines that stop together are one lead."""
        stopped: list[Lead] = []
        for pattern in patterns:
            if (
                pattern.lines >= _FEWEST_REGULAR
                and pattern.level not in ("DEBUG", "TRACE")
                and not says_idle(pattern.text)
            ):
                lead = self._stop(pattern, patterns)
                if (
                    lead
                    and lead.change
                    and not any(other.change and other.change.meets(lead.change) for other in stopped)
                ):
                    stopped.append(lead)
        yield from stopped

    def _stop(self, pattern: Pattern, patterns: Sequence[Pattern]) -> Lead | None:
        moments = self.log.times_of(pattern)
        known = self.known(pattern)
        if not moments or moments[-1] - moments[0] < _DAY / 2 or is_on_a_schedule(moments):
            return None
        since = Period(moments[-1] + 1, known.end)
        cases = _cases(moments)
        if expected_in(since, cases, known) < _FEWEST_REGULAR / 2:
            return None
        onset = self.onset(cases, known)
        if onset is None or onset.course is not Course.STOPS:
            return None
        turns_before = len(_within(self.turns, Period(known.start, since.start)))
        expected = len(moments) * len(_within(self.turns, since)) / max(1, turns_before)
        counts = self.log.counts_in(since)
        new = [other for other in patterns if counts[other.text] == other.lines and not says_idle(other.text)]
        if any(expected / 2 <= other.lines <= 2 * expected for other in new):
            return None  # it was reworded
        (last,) = self.log.lines_of(pattern, known, 1)
        return Lead(
            kind="log pattern",
            key=f"stops: {pattern.text}",
            weight=Weight.ODD,
            summary=Text("the log no longer says {!r:.150}", pattern.text),
            count=pattern.lines,
            usual=f"{counted(pattern.lines, 'line')}, then none where about {expected:,.0f} were due",
            first_seen=since.start,
            last_seen=known.end,
            goes_on=True,
            change=Period(onset.after, onset.by),
            names=self.tools_named(last),
            evidence=[Text("the last: {}", last.shown)],
            skill=self.records.transcript(last.thread_id) if last.thread_id else [],
            chart=_chart(moments, known),
        )

    def tools_named(self, line: LogLine) -> list[str]:
        """A name of one word, such as `search`, may stand there by chance."""
        return [tool for tool in self.seconds_by_tool if "_" in words_of(tool) and _names(line, tool)]

    @functools.cached_property
    def failures(self) -> Mapping[str, Sequence[tuple[int, str]]]:
        """By thread: the turn and the message."""
        found = defaultdict(list)
        for thread_id, turn, message in self.records.facts.rows("SELECT thread_id, turn, message FROM failures"):
            found[thread_id].append((turn, message))
        return found

    @functools.cached_property
    def seconds_by_tool(self) -> Mapping[str, float]:
        return dict(self.records.facts.rows("SELECT tool, sum(ended - began) FROM call_times GROUP BY 1"))


class _Trouble:
    """One pattern of warnings or errors."""

    def __init__(self, records: Records, log: LogLines, courses: _Courses, pattern: Pattern) -> None:
        self.records = records
        self.courses = courses
        self.pattern = pattern
        self.moments = log.times_of(pattern)
        self.cases = _cases(self.moments)
        self.known = courses.known(pattern)
        self.onset = courses.rise(self.cases, self.known)
        self.period = None
        if self.onset:
            last = self.onset.last + _LINES_APART if self.onset.course is Course.BURST else self.known.end
            self.period = Period(self.onset.first, last)
        self.all_ties = self._ties(log.lines_of(pattern, None, _MOST_LINES))
        self.ties = self._ties(log.lines_of(pattern, self.period, _MOST_LINES)) if self.period else self.all_ties

    def lead(self) -> Lead | None:
        pattern = self.pattern
        is_recorded = 2 * sum(tie.is_recorded for tie in self.ties) > len(self.ties)
        if in_writes := [tie for tie in self.all_ties if self._is_in_a_write(tie)]:
            return self._in_writes(in_writes)
        if self.onset and self.period:
            return self._risen(self.onset, self.period, is_recorded)
        if is_recorded:
            return None  # the failures have it
        if pattern.is_an_error and not self._is_background():
            unrecorded = [tie for tie in self.ties if not tie.is_recorded]
            weight = Weight.BROKEN if pattern.has_traceback else Weight.ODD
            return self._lead("logged error", weight, Text("only the log has {!r:.150}", pattern.text), unrecorded)
        return self._lead("log pattern", Weight.STEADY, Text("log: {:.150}", pattern.text), self.ties)

    def _is_background(self) -> bool:
        """What passes, or has always been there and harms no thread. A mistake in the code is neither."""
        if is_a_bug(self.pattern.text):
            return False
        if PASSING.search(self.pattern.text):
            return True
        is_in_calls = self.pattern.has_traceback and 2 * sum(tie.call is not None for tie in self.ties) > len(self.ties)
        return (len(self.cases) or self.pattern.lines) >= _FEWEST_STEADY and not is_in_calls

    def _is_in_a_write(self, tie: _Tie) -> bool:
        """Inside a call that worked, where the first try may have had its effect too, or a part of it none."""
        text = self.pattern.text
        if tie.call is None or not tie.call.has_worked or tie.is_recorded or only_reads(tie.call.tool):
            return False
        if self._is_a_lasting_error:
            return True
        is_harmless = _DID_NOTHING.search(text) or _OF_A_MODEL.search(text)
        return bool(_TRIED_AGAIN.search(tie.line.text)) and not is_harmless and _is_named_as_a_write(tie.call.tool)

    def _in_writes(self, ties: Sequence[_Tie]) -> Lead:
        calls = dict.fromkeys(tie.call for tie in ties if tie.call)
        tools = [tool for tool, _ in Counter(call.tool for call in calls).most_common()]
        total = sum(self.records.facts.value("SELECT count(*) FROM call_times WHERE tool = ?", tool) for tool in tools)
        if self._is_a_lasting_error:
            weight, template = Weight.UNTRUE, "{} is recorded as a success, but inside it the log has {!r:.130}"
        else:
            weight, template = (
                Weight.BROKEN,
                "{} is recorded as one clean call, but may have retried its write: {!r:.130}",
            )
        lead = self._lead(
            "trouble in a write", weight, Text(template, Listed(tools, 80, " or "), self.pattern.text), ties
        )
        at_least = "at least " if self.pattern.lines > _MOST_LINES else ""
        shared = dict.fromkeys(word for tie in ties if tie.call for word in _shared_ids(tie.line, tie.call))
        return replace(
            lead,
            count=len(calls),
            usual=f"{at_least}{len(calls):,} of {counted(total, 'call')}",
            evidence=[*lead.evidence, *([Text("about {}", Listed(shared, 200))] if len(shared) > 1 else [])],
        )

    def _risen(self, onset: Onset, period: Period, is_recorded: bool) -> Lead:
        weight = Weight.ODD
        has_other_days = self.known.end - self.known.start > 2 * _DAY
        if onset.course is Course.BURST and not (has_other_days or any(tie.sighting for tie in self.ties)):
            weight = Weight.RARE  # a daily job may always warn so
        if self.pattern.is_an_error:
            weight = Weight.WORSE if is_recorded else Weight.BROKEN  # the threads' own failure says more
        lead = self._lead(
            "log pattern", weight, Text("the log {} {!r:.150}", _VERBS[onset.course], self.pattern.text), self.ties
        )
        moments = _within(self.moments, period)
        when = "at other times" if onset.course is Course.BURST else "before"
        return replace(
            lead,
            count=len(moments),
            usual=f"{counted(len(moments), 'line')}, against {len(self.moments) - len(moments):,} {when}",
            first_seen=moments[0],
            last_seen=moments[-1],
            goes_on=self.courses.goes_on(_cases(moments), self.known),
        )

    def _lead(self, kind: str, weight: Weight, summary: Line, ties: Sequence[_Tie]) -> Lead:
        example = next((tie for tie in ties if tie.sighting), ties[0])
        sightings = {tie.sighting[:2]: tie.sighting for tie in ties if tie.sighting}
        tools = Counter(tie.call.tool for tie in ties if tie.call)
        names = [tool for tool, count in tools.most_common() if 4 * count >= len(ties)]
        is_all = len(ties) == len(self.all_ties)
        moments = self.moments if is_all else sorted(tie.line.time for tie in ties if tie.line.time is not None)
        count = self.pattern.lines if is_all else len(ties)
        return Lead(
            kind=kind,
            key=self.pattern.text,
            weight=weight,
            summary=summary,
            count=count,
            usual=counted(count, "line"),
            sightings=list(sightings.values()),
            first_seen=min(moments, default=None),
            last_seen=max(moments, default=None),
            goes_on=self.courses.goes_on(_cases(moments), self.known),
            change=Period(self.onset.after, self.onset.by) if self.onset else None,
            names=list(dict.fromkeys([*names, *self.courses.tools_named(example.line)])),
            evidence=[example.line.shown],
            skill=self.records.transcript(*example.sighting[:2]) if example.sighting else [],
            chart=_chart(self.moments, self.known) if self.onset else None,
        )

    @property
    def _is_a_lasting_error(self) -> bool:
        return self.pattern.is_an_error and self.pattern.has_traceback and not PASSING.search(self.pattern.text)

    def _ties(self, lines: Sequence[LogLine]) -> list[_Tie]:
        running = [self._calls_at(line) for line in lines]
        by_time = self._tools_by_time(running)
        ties = []
        for line, calls in zip(lines, running, strict=True):
            call = _named_call(line, calls)
            likely = [call for call in calls if call.tool in by_time]
            call = call or (likely[0] if len(likely) == 1 else None)
            sighting = Sighting(call.thread_id, call.turn, line.time) if call else self._named_turn(line)
            ties.append(_Tie(line, sighting, call, self._is_recorded(line, sighting)))
        return ties

    def _calls_at(self, line: LogLine) -> list[CallTime]:
        if line.time is None or line.grain is None:
            return []
        query = """SELECT * FROM call_times WHERE began BETWEEN ?1 AND ?2 AND ended >= ?3
            AND coalesce(thread_id = ?4, true)"""
        latest = line.time + line.grain + SAME_CLOCK
        rows = self.records.facts.rows(query, line.time - LONGEST_STEP, latest, line.time - SAME_CLOCK, line.thread_id)
        return [CallTime(*row) for row in rows]

    def _tools_by_time(self, running: Sequence[Sequence[CallTime]]) -> set[str]:
        """Those during whose calls most of the lines were written, which chance does not explain."""
        counts = Counter(tool for calls in running for tool in {call.tool for call in calls})
        busy = max(1, self.known.end - self.known.start) / 3  # seconds; most of a day's traffic falls in a third of it
        found = set()
        for tool, count in counts.items():
            share = min(1, self.courses.seconds_by_tool[tool] / busy)
            if 2 * count > len(running) and math.comb(len(running), count) * share**count < _CHANCE:
                found.add(tool)
        return found

    def _named_turn(self, line: LogLine) -> Sighting | None:
        if line.thread_id is None:
            return None
        query = "SELECT turn FROM turn_times WHERE thread_id = ? AND began <= ? ORDER BY began DESC"
        row = None if line.time is None else self.records.facts.row(query, line.thread_id, line.time + SLACK)
        return Sighting(line.thread_id, row[0] if row else None, line.time)

    def _is_recorded(self, line: LogLine, sighting: Sighting | None) -> bool:
        """In its own turn. If that is not known: in every running turn, or in one that names its exception."""
        failures = self.courses.failures
        if sighting:
            return any(sighting.turn in (None, turn) for turn, _ in failures.get(sighting.thread_id, ()))
        if line.time is None:
            return any(map(self._names_the_exception, (text for found in failures.values() for _, text in found)))
        query = "SELECT thread_id, turn FROM turn_times WHERE began BETWEEN ? AND ? AND ended >= ?"
        earliest = line.time - (SLACK if line.grain else LONGEST_STEP)
        latest = line.time + (SLACK if line.grain else LONGEST_STEP)
        running = [
            [text for of_turn, text in failures.get(thread_id, ()) if of_turn == turn]
            for thread_id, turn in self.records.facts.rows(query, line.time - _HOUR, latest, earliest)
        ]
        return bool(running) and (
            all(running) or any(self._names_the_exception(text) for texts in running for text in texts)
        )

    def _names_the_exception(self, text: str) -> bool:
        return self.pattern.has_traceback and self.pattern.text.split()[1].removesuffix(":") in text


def _named_call(line: LogLine, calls: Sequence[CallTime]) -> CallTime | None:
    """The one running call of which the line has an id, the tool's name, or the thread and an exact time."""
    by_id = [call for call in calls if _shared_ids(line, call)]
    by_name = [call for call in by_id or calls if _names(line, call.tool)]
    by_thread = calls if line.thread_id and (line.grain or 1) < 1 else []
    found = by_name or by_id or by_thread
    return found[0] if len(found) == 1 else None


def _shared_ids(line: LogLine, call: CallTime) -> list[str]:
    said = set(_TOKEN.findall(line.text))
    return [word for word in call.words.split() if word in said and len(word) >= 5 and re.search(r"[\d@]", word)]


def _names(line: LogLine, tool: str) -> bool:
    """`createQuote` may be `create_quote` in the code."""
    return not {tool, words_of(tool)}.isdisjoint(re.findall(r"[\w-]+", f"{line.text} {line.functions}"))


def _is_named_as_a_write(tool: str) -> bool:
    words = words_of(tool)
    return not only_reads(tool) and bool(verb_of(tool) or (_ACTS.search(words) and not _ONLY_TELLS.search(words)))


def _cases(moments: Sequence[float]) -> list[float]:
    cases: list[float] = []
    for time in moments:
        if not cases or time - cases[-1] >= _LINES_APART:
            cases.append(time)
    return cases


def _by_clock(cases: Sequence[float], known: Period) -> list[float]:
    """Evenly spread occasions, and the cases among them."""
    count = max(1000, 3 * len(cases))
    return sorted([*cases, *(known.start + (known.end - known.start) * place / count for place in range(count))])


def _within(moments: Sequence[float], period: Period) -> Sequence[float]:
    return moments[bisect.bisect_left(moments, period.start) : bisect.bisect_right(moments, period.end)]


def _chart(moments: Sequence[float], known: Period) -> Chart | None:
    return Chart("lines", *known, in_bars(moments, known)) if known.start < known.end else None
