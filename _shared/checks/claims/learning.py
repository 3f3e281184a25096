"""The claims of calls that have no rule, by the links that are learned from all the calls that were read."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from ...activity.sources import Activity
from ...display.text import counted
from ...events.threads import ThreadSource
from ...times import Period
from ..effects.audited import Audited
from ..effects.calls import Call, CallsRead, ThreadCalls
from ..effects.changes import Change
from ..effects.linking import LinkedTables
from ..effects.links import Support
from ..effects.unexplained import UnexplainedRow
from .checking import Checker
from .records import Checked, Reason

_MOST_OTHERS = 2000  # threads
_FEWEST_FOR_A_ROLE = 5  # calls


@dataclass(frozen=True)
class Learned:
    links: Sequence[Support] = ()
    checked: Sequence[Checked] = ()
    unexplained: Mapping[str, Sequence[UnexplainedRow]] = field(default_factory=dict)  # by table
    role: str | None = None  # that made all the calls' audited changes
    sources: Sequence[str] = ()
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()


class Learning:
    """Add the calls of every thread that is read, whole."""

    def __init__(self, checker: Checker, activity: Activity) -> None:
        self.checker = checker
        self.activity = activity
        self.read = CallsRead()
        self.tools: set[str] = set()  # of the threads that the report is about
        database = checker.database
        self.linked = LinkedTables(checker.backend, database, may_scan=activity.selection.scan) if database else None

    @property
    def has_tables(self) -> bool:
        """Without any there is nothing to learn, and no calls are needed."""
        return bool(self.linked and self.linked.tables)

    def add(self, of_thread: ThreadCalls | None) -> None:
        if of_thread:
            self.read.add(of_thread)
            self.tools.update(of_thread.tools)

    def add_others(self, source: ThreadSource) -> None:
        """Where only some threads are chosen, their tools may have too few calls to learn from."""
        if self.activity.selection.thread_id or not self._is_all_read:
            self.read.add_to_learn_from(self.activity.others(source, _MOST_OTHERS))

    def learned(self, wanted: Mapping[str, Container[int]]) -> Learned:
        """Only the calls with these threads and numbers are checked."""
        linked = self.linked
        if linked is None or not self.read.calls:
            return Learned(doubts=linked.doubts if linked else ())
        linked.link(self.read.calls, self.tools)
        by_call = {call: claims for call, claims in linked.claims().items() if _is_among(call, wanted)}
        known = self._known_time()
        unexplained = linked.unexplained(known, is_all_known=self._is_all_read) if known else {}
        made = {call: changes for call, changes in linked.audited.made.items() if call.succeeded}
        for call in made:
            if _is_among(call, wanted):
                self._explain(call, by_call.get(call, ()), linked.audited)
        doubts = list(linked.doubts)
        if self.read.left_out:
            doubts.append(f"{counted(self.read.left_out, 'call')} were not linked to tables; --since narrows it")
        notes = linked.notes()
        if any(unexplained.values()) and self.activity.coverage.skipped.lost():
            notes.append("a call in what was skipped may explain a row that is listed as unexplained")
        return Learned(
            links=[link.support() for link in linked.links if link.calls],
            checked=[claim for claims in by_call.values() for claim in claims],
            unexplained=unexplained,
            role=_only_role(made),
            sources=linked.sources(),
            notes=notes,
            doubts=doubts,
        )

    def _explain(self, call: Call, claims: Sequence[Checked], audited: Audited) -> None:
        """Its entries in the audit log are not listed as unclaimed, but for the rows that were too many."""
        is_too_wide = any(claim.reason is Reason.TOO_MANY for claim in claims)
        for change in audited.made[call]:
            if not is_too_wide or change.is_named_by(call):
                log, table = audited.logs[change.table.name]
                self.checker.rows.explain(log, table, change.operation, change.id)

    @property
    def _is_all_read(self) -> bool:
        selection = self.activity.selection
        coverage = self.activity.coverage
        return not (selection.since or selection.until) and coverage.threads_in_window == coverage.threads_in_store

    def _known_time(self) -> Period | None:
        """That of which every call was read. A thread that was left out for its age ended before all the others."""
        selection = self.activity.selection
        read = self.read
        if selection.thread_id or selection.meta or read.left_out or self.activity.coverage.hidden:
            return None
        start = read.first_time if self._is_all_read or selection.since else read.oldest_end
        if start is None:
            return None
        since = selection.since.timestamp() if selection.since else start
        until = selection.until.timestamp() if selection.until else read.began
        return Period(max(start, since), min(read.began, until))


def _is_among(call: Call, wanted: Mapping[str, Container[int]]) -> bool:
    return call.seq in wanted.get(call.thread_id, ())


def _only_role(made: Mapping[Call, Sequence[Change]]) -> str | None:
    roles = {change.role for changes in made.values() for change in changes}
    return roles.pop() if len(roles) == 1 and len(made) >= _FEWEST_FOR_A_ROLE else None
