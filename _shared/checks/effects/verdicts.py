"""Each call that succeeded against its row. Only a strong link contradicts, and only a call that is like the others."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ... import times
from ...databases.lookups import Row, with_json_keys
from ...databases.tables import hides_rows
from ...display.text import counted
from ...display.wording import Joined, Line, Listed, Pair, Text
from ..claims.records import Reason, Status
from .calls import Call, is_distinctive, shape_of
from .changes import SKEW, Change
from .links import Effect, Link
from .states import Expectation
from .timing import Use, Written

_AN_HOUR = 3600
_A_WORD = re.compile(r"[A-Za-z_-]{1,24}")


class Verdict(NamedTuple):
    status: Status
    reason: Reason | None
    evidence: Line


def unverifiable(reason: Reason | None, evidence: Line) -> Verdict:
    return Verdict(Status.UNVERIFIABLE, reason, evidence)


def confirmed(evidence: Line) -> Verdict:
    return Verdict(Status.CONFIRMED, None, evidence)


class Judge:
    """Of one link."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.matches = link.matches
        self.audited = link.matches.evidence.audited

    def verdicts(self) -> Iterator[tuple[Use, Verdict]]:
        first = [(use, self._by_the_row(use)) for use in self.matches.uses]
        usual = _Usual(self.link, [use for use, verdict in first if verdict.status is Status.CONFIRMED])
        for use, verdict in first:
            doubt = self._doubt(use, usual) if verdict.status is Status.CONTRADICTED else None
            yield use, unverifiable(verdict.reason, Text("{}, but {}", verdict.evidence, doubt)) if doubt else verdict

    def _doubt(self, use: Use, usual: "_Usual") -> Line | None:
        link = self.link
        if not link.is_strong:
            return f"the link is weak: {link.matched:,} of {link.calls:,} calls"
        if not use.rows and self._hides_rows:
            return "row-level security may hide it from this role"
        return None if use.call.changed_nothing and link.effect is Effect.CHANGES else usual.difference(use)

    def _by_the_row(self, use: Use) -> Verdict:
        row = self.matches.row_of(use)
        if changes := self.matches.changes_of(use):
            return self._changed(use.call, changes[-1])
        if self.link.effect is Effect.DELETES:
            return confirmed("the row is gone") if row is None else self._still_there(use, row)
        if row is None:
            return self._missing(use)
        if made := self.matches.made_later(use, row):
            return unverifiable(
                Reason.NO_SIGN, Text("the row with that key was made later, at {}", times.from_epoch(made))
            )
        if self._has_no_audited_change(use):
            return self._unchanged(use, row)
        return self._by_its_state(use, row)

    def _changed(self, call: Call, change: Change) -> Verdict:
        row = with_json_keys(change.unchanged | change.new)
        unmet = [expectation for expectation in self._unmet(call, row) if expectation.column in row]
        if not unmet:
            return confirmed(Text("the audit log has its {}", logged(change)))
        return self._other_values(call, row, unmet, Text("its {} left", logged(change)))

    def _missing(self, use: Use) -> Verdict:
        reason = Reason.NO_ROW
        others = "; another call's has that key" if use.rows else ""
        if use.key[-1] in self.matches.crowded_values:
            return unverifiable(reason, "too many rows hold that value to tell")
        if why := self.matches.may_be_removed(use):
            return unverifiable(reason, f"no such row exists, but {why}")
        if deletion := self._deletions.get(use.key[-1]):
            return unverifiable(Reason.CHANGED_LATER, Text("the audit log has its {}", logged(deletion)))
        if other := self._elsewhere.get(use.key[-1]):
            return unverifiable(reason, Text("no such row exists, but {:.130} has that key", other))
        if self.audited.changes(use.call, self.link.table):
            return unverifiable(reason, Text("no row has that key{}", self._other_changes(use.call)))
        return Verdict(Status.CONTRADICTED, reason, f"no such row exists{others}{self._deletions_in_table}")

    def _still_there(self, use: Use, row: Row) -> Verdict:
        reason = Reason.NOT_DELETED
        if self.matches.written(use, row) is Written.LATER:
            return unverifiable(reason, "the row exists, and may have been written again")
        return Verdict(Status.CONTRADICTED, reason, "the row exists")

    def _has_no_audited_change(self, use: Use) -> bool:
        """Of two calls that held its key at once, either may have made a change."""
        # The log may have begun after a call, but then the row's state still shows that the call worked.
        margin = _AN_HOUR if self.link.expectations else 0
        if not self.matches.is_audited or not self.audited.covers(use.call, self.link.table, margin):
            return False
        own = (change for change in self.audited.by_row.get((self.link.table.oid, use.key[-1:]), ()))
        return all(use.call.distance(change.time) > 0 for change in own)

    def _unchanged(self, use: Use, row: Row) -> Verdict:
        reason = Reason.NO_CHANGE
        call = use.call
        then = self._row_after(call, row)
        unmet = self._unmet(call, then or row)
        if self.link.expectations and not unmet:
            if then is None:
                return unverifiable(reason, "the audit log has no change by it, but the row holds those values now")
            return confirmed("the audit log has no change by it, and the row already held those values")
        if self.link.effect is Effect.ADDS and not unmet:
            return unverifiable(reason, "the row exists, but the audit log has no change by it")
        state = Text("; {}", self._differences(call, then or row, unmet)) if unmet else None
        return Verdict(Status.CONTRADICTED, reason, Joined("none in the audit log", state, self._other_changes(call)))

    def _by_its_state(self, use: Use, row: Row) -> Verdict:
        link = self.link
        unmet = self._unmet(use.call, row)
        written = self.matches.written(use, row)
        if not unmet:
            return self._as_expected(use, row, written)
        differences = self._differences(use.call, row, unmet)
        if use.call.changed_nothing:
            evidence = Text("its result counts no change, and {}", differences)
            return Verdict(Status.CONTRADICTED, Reason.NO_CHANGE, evidence)
        if written is Written.BEFORE:
            evidence = Text("{}; the row was last written before the call", differences)
            return Verdict(Status.CONTRADICTED, Reason.NO_CHANGE, evidence)
        if written is Written.DURING and all(_may_come_yet(use.call, expectation) for expectation in unmet):
            return unverifiable(Reason.NOT_YET, Text("{}; it is among the newest", differences))
        if written is Written.DURING:
            return self._other_values(use.call, row, unmet, "it left")
        later = self.matches.later_call(use)
        if later and link.effect is Effect.ADDS:
            return confirmed(f"the row exists, and a later call of {later.tool} was given it")
        if written is Written.LATER:
            by = f", as by a later call of {later.tool}" if later else ""
            return unverifiable(Reason.CHANGED_LATER, Text("{}; it was written again{}", differences, by))
        return unverifiable(Reason.OTHER_STATE, Text("{}; it may have been changed since", differences))

    def _as_expected(self, use: Use, row: Row, written: Written) -> Verdict:
        link = self.link
        is_timed = any(clock.agrees(use.call, row) for clock in self.matches.clocks)
        if not link.is_strong and not (is_timed and link.matched > 1):
            weak = f"the row exists, but the link is weak: {link.matched:,} of {link.calls:,} calls"
            return unverifiable(Reason.WEAK_LINK, weak)
        if is_timed:
            return confirmed("the row exists, and was written during the call")
        telling = [
            expectation for expectation in link.expectations if expectation.is_set_by_tool or expectation.constant
        ]
        if any(expectation.is_met(link.table, use.call, row) for expectation in telling):
            return confirmed("the row holds what the tool's other calls leave")
        if link.effect is Effect.ADDS and written is not Written.BEFORE and not use.call.changed_nothing:
            return confirmed("the row exists")
        return unverifiable(Reason.NO_SIGN, "the row exists, but does not have the call's time")

    def _other_values(self, call: Call, row: Row, unmet: Sequence[Expectation], how: Line) -> Verdict:
        is_its_row = self.link.place.is_unique or all(clock.slack <= SKEW for clock in self.matches.clocks)
        is_certain = is_its_row and any(
            expectation.is_set_by_tool and not expectation.is_nearly_met(call, row) for expectation in unmet
        )
        status = Status.CONTRADICTED if is_certain else Status.UNVERIFIABLE
        return Verdict(status, Reason.OTHER_STATE, Text("{} {}", how, self._differences(call, row, unmet)))

    def _unmet(self, call: Call, row: Row) -> list[Expectation]:
        table = self.link.table
        return [expectation for expectation in self.link.expectations if expectation.is_met(table, call, row) is False]

    def _differences(self, call: Call, row: Row, unmet: Iterable[Expectation]) -> Line:
        return Listed((_difference(call, row, expectation) for expectation in unmet), 160, "; ")

    def _other_changes(self, call: Call) -> Line:
        rows = dict.fromkeys(",".join(change.row_id) for change in self.audited.changes(call, self.link.table))
        return Text("; in its time {} changed", Listed([Text("{!r:.60}", row) for row in rows], 120)) if rows else ""

    def _row_after(self, call: Call, row: Row) -> Row | None:
        """As it stood when the call had ended, by undoing the later changes."""
        if self._later_changes is None or call.period is None:
            return None
        then = dict(row)
        for change in reversed(self._later_changes.get(str(row.get(self.link.table.key[0])), ())):
            if change.time > call.period.end:
                then |= with_json_keys(change.old)
        return then

    @cached_property
    def _later_changes(self) -> dict[str, list[Change]] | None:
        """To the rows that have no change by their call."""
        link = self.link
        if link.table.name not in self.audited.logs or len(link.table.key) != 1:
            return None
        uses = [use for use in self.matches.uses if use.call.period and not self.matches.changes_of(use)]
        keys = {str(row.get(link.table.key[0])) for use in uses for row in use.rows}
        keys |= {use.key[-1] for use in uses if link.place.column == link.table.key[0]}
        since = min((use.call.period.start for use in uses if use.call.period), default=None)
        return {} if since is None else self.audited.later_changes(link.table, keys, since)

    @cached_property
    def _deletions(self) -> dict[str, Change]:
        changes = self._later_changes or {}
        return {key: of_row[-1] for key, of_row in changes.items() if of_row[-1].operation == "DELETE"}

    @cached_property
    def _deletions_in_table(self) -> str:
        """Without an audit log, only Postgres's counter shows that anyone deletes there."""
        table = self.link.table
        count = 0 if table.name in self.audited.logs else self.matches.deleted_rows
        return f" (the table has had {counted(count, 'row')} deleted, and no audit log says which)" if count else ""

    @cached_property
    def _elsewhere(self) -> dict[str, str]:
        """For a key with no row, a table of the same kind that has it, such as an archive."""
        place = self.link.place
        lookups = self.matches.evidence.lookups
        keys = [use.key[-1] for use in self.matches.uses if not use.rows]
        is_telling = place.is_issued and all(map(is_distinctive, keys))
        found: dict[str, str] = {}
        for table in self.matches.evidence.tables:
            is_alike = is_telling or table.columns.keys() >= place.table.columns.keys() > set(place.columns)
            if (
                table != place.table
                and place.column in table.columns
                and is_alike
                and lookups.can_look_up(table, place.column)
            ):
                found |= dict.fromkeys(lookups.rows(table, place.column, keys, most=1, columns=[]), table.name)
        return found

    @cached_property
    def _hides_rows(self) -> bool:
        return hides_rows(self.matches.evidence.lookups.database, self.link.table)


def logged(change: Change) -> Line:
    by = Text(" by {:.60}", change.role) if change.role else None
    return Joined(Text("{} at {}", change.operation, times.from_epoch(change.time)), by)


def _may_come_yet(call: Call, expectation: Expectation) -> bool:
    """A worker may be what moves the rows on, and it has not come to the newest."""
    return expectation.field is None and call.is_after(expectation.agreeing[-1])


def _difference(call: Call, row: Row, expectation: Expectation) -> Line:
    stored = Pair(expectation.column, row.get(expectation.column), 60)
    if expectation.field:
        scaled = "" if expectation.factor == 1 else f" times {expectation.factor:g}"
        return Text("{}, not {!r:.60}{}", stored, call.value(expectation.field), scaled)
    usual = f"{len(expectation.agreeing):,} of {expectation.compared:,} calls"
    return Text("{}, not {:.60} as after {}", stored, expectation.constant, usual)


class _Usual:
    """What the confirmed calls have in common. A call that differs in it may have been meant to do something else."""

    def __init__(self, link: Link, uses: Sequence[Use]) -> None:
        self.link = link
        self.uses = uses
        self.fields = {field for use in link.matches.uses for field in use.call.values if field != link.place.field}

    @cached_property
    def seen(self) -> dict[str, set[str | None]]:
        seen = defaultdict(set)
        for use in self.uses:
            for trait, value in self._traits(use).items():
                seen[trait].add(value)
        return seen

    def difference(self, use: Use) -> Line | None:
        for trait, value in self._traits(use).items():
            is_steady = trait == "result" or len(self.seen[trait]) <= max(1, len(self.uses) // 5)
            if is_steady and value not in self.seen[trait]:
                return Text("its {:.60} is unlike that of the calls that were confirmed", trait)
        return None

    def _traits(self, use: Use) -> dict[str, str | None]:
        """A switch or a word says what is to be done; an amount or a text only with what."""
        traits: dict[str, str | None] = {
            "result": use.call.form,
            "wording": use.call.wording,
            "key": shape_of(use.key[-1]),
        }
        explained = {expectation.field for expectation in self.link.expectations}
        for field in self.fields - explained:
            value = use.call.value(field)
            if field.side == "arguments":
                traits[f"argument {field.name}"] = value if value is None or _A_WORD.fullmatch(value) else "a value"
        return traits
