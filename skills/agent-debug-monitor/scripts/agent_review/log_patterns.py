"""Patterns of the application's log that begin, rise or stop, and trouble there that no thread records."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from _shared.checks.effects.names import is_named_as_a_write, only_reads
from _shared.display.text import counted
from _shared.display.wording import Line, Listed, Text
from _shared.times import DAY

from .failures import PASSING, is_a_bug
from .leads import FEWEST_STEADY, Lead, NotChecked, Weight
from .log_courses import PatternCourse
from .log_forms import Pattern
from .log_ties import Tie, Ties, shared_ids
from .onsets import Course, Onset
from .records import Records
from .series import within

_MOST_PATTERNS = 300  # of warnings and errors
_MOST_LINES = 200  # of a pattern, that are tied to turns and calls
_VERBS = {Course.BEGINS: "begins to say", Course.RISES: "says more often", Course.BURST: "said for a while"}
_TRIED_AGAIN = re.compile(r"(?i)retr(y|ie)|attempt|again|back(ing)?\W?off|time\W?(d\W?)?out|fail|reset|\b5\d\d\b")
# The request was turned away, so to try again is safe.
_DID_NOTHING = re.compile(r"(?i)\b(429|50[23])\b|rate\W?limit|too many|refused|unavailable|deadlock|serializ")
_OF_A_MODEL = re.compile(
    r"(?i)(?<![a-z])(llm|model|openai|anthropic|gemini|bedrock|litellm|completions?|embeddings?)(?![a-z])"
)


def log_patterns(records: Records) -> Iterator[Lead | NotChecked]:
    log = records.log
    yield from map(NotChecked, dict.fromkeys([*log.app_log.problems, *log.app_log.left_out]))
    if not log.app_log.files:
        is_left_out = "app_log" in records.backend.switched_off or records.activity.selection.names_one_source
        yield NotChecked("the log was left out" if is_left_out else "no log was found; `app_log` can name it")
        return
    if log.period is None:
        yield NotChecked("the log's lines have no times" if log.patterns else "the log has no line from that time")
    troubles = [pattern for pattern in log.patterns if pattern.is_trouble and not pattern.is_of_requests]
    troubles.sort(key=lambda pattern: not pattern.is_an_error)
    if len(troubles) > _MOST_PATTERNS:
        yield NotChecked(f"the {len(troubles) - _MOST_PATTERNS:,} rarest patterns of warnings and errors")
    ties = Ties(records.facts)
    for pattern in troubles[:_MOST_PATTERNS]:
        if lead := _Trouble(records, ties, pattern).lead():
            yield lead
    yield from _stops(records, ties)


def _stops(records: Records, ties: Ties) -> Iterator[Lead]:
    """Lines that stop together are one lead."""
    told: list[Onset] = []
    for pattern in records.log.patterns:
        if not pattern.tells_of_work:
            continue
        course = PatternCourse(records, pattern)
        stop = course.stop()
        if stop is None or _was_reworded(records, course) or any(stop.change.meets(other.change) for other in told):
            continue
        told.append(stop)
        (last,) = records.log.lines_of(pattern, course.known, 1)
        yield Lead(
            kind="log pattern",
            key=f"stops: {pattern.text}",
            weight=Weight.ODD,
            summary=Text("the log no longer says {!r:.150}", pattern.text),
            count=pattern.lines,
            usual=f"{counted(pattern.lines, 'line')}, then none where about {course.lines_due():,.0f} were due",
            first_seen=course.since_the_last.start,
            last_seen=course.known.end,
            goes_on=True,
            change=stop.change,
            names=ties.tools_named(last),
            evidence=[Text("the last: {}", last.shown)],
            skill=records.transcript(last.thread_id) if last.thread_id else records.search_up_to(last.time),
            chart=course.chart(),
        )


def _was_reworded(records: Records, stopped: PatternCourse) -> bool:
    """A pattern that is new since then has about the lines that were due."""
    counts = records.log.counts_in(stopped.since_the_last)
    new = [other for other in records.log.patterns if other.tells_of_work and counts[other.text] == other.lines]
    due = stopped.lines_due()
    return any(due / 2 <= other.lines <= 2 * due for other in new)


class _Trouble:
    """One pattern of warnings or errors."""

    def __init__(self, records: Records, ties: Ties, pattern: Pattern) -> None:
        self.records = records
        self.pattern = pattern
        self.tools_named = ties.tools_named
        self.course = PatternCourse(records, pattern)
        self.rise = self.course.rise()
        self.all_ties = ties.of(pattern, records.log.lines_of(pattern, None, _MOST_LINES), self.course.known)
        self.ties = self.all_ties  # of its rise, if it has one
        if self.rise:
            lines = records.log.lines_of(pattern, self.course.period_of(self.rise), _MOST_LINES)
            self.ties = ties.of(pattern, lines, self.course.known)

    def lead(self) -> Lead | None:
        pattern = self.pattern
        is_recorded = 2 * sum(tie.is_recorded for tie in self.ties) > len(self.ties)
        if in_writes := [tie for tie in self.all_ties if self._is_in_a_write(tie)]:
            return self._in_writes(in_writes)
        if self.rise:
            return self._risen(self.rise, is_recorded)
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
        is_in_calls = 2 * sum(tie.call is not None for tie in self.ties) > len(self.ties)
        if self.pattern.has_traceback and is_in_calls:
            return False
        return (len(self.course.cases) or self.pattern.lines) >= FEWEST_STEADY

    @property
    def _is_a_lasting_error(self) -> bool:
        return self.pattern.is_an_error and self.pattern.has_traceback and not PASSING.search(self.pattern.text)

    def _is_in_a_write(self, tie: Tie) -> bool:
        """Inside a call that worked, where the first try may have had its effect too, or a part of it none."""
        if tie.call is None or not tie.call.has_worked or tie.is_recorded or only_reads(tie.call.tool):
            return False
        if self._is_a_lasting_error:
            return True
        if _DID_NOTHING.search(tie.line.text) or _OF_A_MODEL.search(self.pattern.text):
            return False
        return bool(_TRIED_AGAIN.search(tie.line.text)) and is_named_as_a_write(tie.call.tool)

    def _in_writes(self, ties: Sequence[Tie]) -> Lead:
        calls = dict.fromkeys(tie.call for tie in ties if tie.call)
        tools = [tool for tool, _ in Counter(call.tool for call in calls).most_common()]
        total = sum(self.records.facts.value("SELECT count(*) FROM call_times WHERE tool = ?", tool) for tool in tools)
        if self._is_a_lasting_error:
            weight = Weight.UNTRUE
            template = "{} is recorded as a success, but inside it the log has {!r:.130}"
        else:
            weight = Weight.BROKEN
            template = "{} is recorded as one clean call, but may have retried its write: {!r:.130}"
        summary = Text(template, Listed(tools, 80, " or "), self.pattern.text)
        lead = self._lead("trouble in a write", weight, summary, ties)
        at_least = "at least " if self.pattern.lines > _MOST_LINES else ""
        ids = dict.fromkeys(word for tie in ties if tie.call for word in shared_ids(tie.line, tie.call))
        about = [Text("about {}", Listed(ids, 200))] if len(ids) > 1 else []
        usual = f"{at_least}{len(calls):,} of {counted(total, 'call')}"
        return replace(lead, count=len(calls), usual=usual, evidence=[*lead.evidence, *about])

    def _risen(self, rise: Onset, is_recorded: bool) -> Lead:
        course = self.course
        has_other_days = course.known.end - course.known.start > 2 * DAY
        if self.pattern.is_an_error:
            weight = Weight.WORSE if is_recorded else Weight.BROKEN  # the threads' own failure says more
        elif rise.course is Course.BURST and not (has_other_days or any(tie.sighting for tie in self.ties)):
            weight = Weight.RARE  # a daily job may always warn so
        else:
            weight = Weight.ODD
        summary = Text("the log {} {!r:.150}", _VERBS[rise.course], self.pattern.text)
        moments = within(course.moments, course.period_of(rise))
        when = "at other times" if rise.course is Course.BURST else "before"
        return replace(
            self._lead("log pattern", weight, summary, self.ties),
            count=len(moments),
            usual=f"{counted(len(moments), 'line')}, against {len(course.moments) - len(moments):,} {when}",
            first_seen=moments[0],
            last_seen=moments[-1],
            goes_on=course.goes_on(moments),
        )

    def _lead(self, kind: str, weight: Weight, summary: Line, ties: Sequence[Tie]) -> Lead:
        example = next((tie for tie in ties if tie.sighting), ties[0])
        sightings = {tie.sighting[:2]: tie.sighting for tie in ties if tie.sighting}
        tools = Counter(tie.call.tool for tie in ties if tie.call)
        names = [tool for tool, count in tools.most_common() if 4 * count >= len(ties)]
        if len(ties) == len(self.all_ties):  # they stand for the lines that were not tied, too
            moments = self.course.moments
            count = self.pattern.lines
        else:
            moments = sorted(tie.line.time for tie in ties if tie.line.time is not None)
            count = len(ties)
        if example.sighting:
            skill = self.records.transcript(example.sighting.thread_id, example.sighting.turn)
        else:
            skill = self.records.search_up_to(example.line.time)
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
            goes_on=self.course.goes_on(moments),
            change=self.rise.change if self.rise else None,
            names=list(dict.fromkeys([*names, *self.tools_named(example.line)])),
            evidence=[example.line.shown],
            skill=skill,
            chart=self.course.chart() if self.rise else None,
        )
