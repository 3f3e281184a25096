"""The rows that one place has for a tool's calls: which is each call's own, and what may have happened to it since."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...databases.lookups import VERSION, Key, Lookups, Row, with_json_keys
from ...databases.tables import Table
from .audited import Audited
from .calls import Call, shape_of
from .changes import Change
from .names import (
    Verb,
    acts_on,
    is_a_state,
    is_time_of_creation,
    is_time_of_last_change,
    only_reads,
    verb_of,
)
from .places import Place, spread
from .states import USUAL_SHARE
from .timing import Clock, Rivals, Use, Versions, Written, find_clocks, last_written, time_columns, time_in

_MOST_ROWS = 50  # for one key
LEARNED_FROM = 300  # calls
_A_MINUTE = 60.0
_A_DAY = 86_400.0


@dataclass(frozen=True)
class Evidence:
    """All that links are learned from."""

    lookups: Lookups
    tables: Sequence[Table]
    audited: Audited
    rivals: Rivals


class Matches:
    def __init__(self, place: Place, calls: Sequence[Call], evidence: Evidence) -> None:
        self.place = place
        self.table = place.table
        self.evidence = evidence
        keys = [(call, key) for call in calls for key in place.keys_of(call)]
        rows = self._look_up([key for _, key in keys])
        self.all_uses = [Use(call, key, rows.get(key, ())) for call, key in keys]
        self.uses = [use for use in self.all_uses if use.call.succeeded]

    @cached_property
    def clocks(self) -> list[Clock]:
        if only_reads(self.place.tool):
            return []
        return find_clocks(self.table, spread(self.uses, LEARNED_FROM), self.evidence.rivals)

    @cached_property
    def versions(self) -> Versions:
        return Versions((use.call, row) for use in self.uses if (row := self.row_of(use)) is not None)

    @cached_property
    def is_audited(self) -> bool:
        """The audit log shows that the tool writes these rows."""
        covered = [use for use in self.uses if self.evidence.audited.covers(use.call, self.table)]
        return 2 * sum(bool(self.changes_of(use)) for use in covered) >= max(len(covered), 1)

    @cached_property
    def are_rows_new(self) -> bool:
        """The calls made them."""
        return self._are_new_by_time() if self.clocks else self._are_new_by_name_or_order()

    @cached_property
    def crowded_values(self) -> set[str]:
        """Those that may have more rows than were read."""
        return {use.key[-1] for use in self.uses if len(use.rows) == _MOST_ROWS}

    @cached_property
    def deleted_rows(self) -> int | None:
        return self.evidence.lookups.deleted_rows(self.table)

    def made_later(self, use: Use, row: Row) -> float | None:
        """The time of a row that holds the call's key, but that someone made after it."""
        clock = next((clock for clock in self.clocks if is_time_of_creation(clock.column)), None)
        moment = clock.time_of(row) if clock else None
        if clock is None or moment is None or clock.agrees(use.call, row) or moment < (use.call.time or 0):
            return None
        is_another_calls = clock.agrees(self._last_calls.get(use.key, use.call), row)
        return moment if is_another_calls or use.call.distance(moment) > _A_MINUTE else None

    def row_of(self, use: Use) -> Row | None:
        """Of several that hold the key, the one that this call wrote."""
        if self.place.is_unique or not self.clocks:
            return use.rows[0] if use.rows else None
        if self.are_rows_new:
            return self._added.get(use)
        return min(use.rows, key=lambda row: self.clocks[0].distance(use.call, row), default=None)

    def changes_of(self, use: Use) -> list[Change]:
        """Those of the call's changes that are to the rows of this key."""
        changes = self.evidence.audited.changes(use.call, self.table)
        if not changes:
            return []
        keys = [{column: str(row.get(column)) for column in self.table.key} for row in use.rows]
        keys.append(dict(zip(self.place.columns, use.key, strict=True)))
        return [change for change in changes if change.key in keys]

    def written(self, use: Use, row: Row) -> Written:
        written = last_written(self.table, self.clocks, self.versions, use.call, row, adds_rows=self.are_rows_new)
        return Written.LATER if written is not Written.BEFORE and self.later_call(use) else written

    def later_call(self, use: Use) -> Call | None:
        """One that may have written the same row."""
        last = self._last_calls.get(use.key)
        return last if last and last.is_after(use.call) else next(self._later_holders(use), None)

    def may_be_removed(self, use: Use) -> str | None:
        """Why a row that is not there may have been."""
        rivals = self.evidence.rivals
        tool = use.call.tool
        # A tool whose name does not say what it does is suspected only where anyone deletes at all.
        verbs = (Verb.DELETES,) if self.deleted_rows == 0 else (Verb.DELETES, None)
        for call in self._later_holders(use):
            if call.tool != tool and verb_of(call.tool) in verbs:
                return f"a later call of {call.tool} was given it, and may have removed it"
        for call in rivals.later_for_the_same(use.call):
            is_about_another = any(shape_of(value) == shape_of(use.key[-1]) for value in call.values_asked)
            if call.tool != tool and verb_of(call.tool) in verbs and not is_about_another:
                return f"a later call of {call.tool} may have removed it"
            if call.tool == tool and self.place.is_within_json and call.all_values & use.call.all_values:
                return f"a later call of {call.tool} may have written over it"
        if use.call in self._before_retention:
            return "no call as old as this one has a row, so old rows may be purged"
        return None

    def _look_up(self, keys: Sequence[Key]) -> dict[Key, list[Row]]:
        """Of a tool that only reads, it is enough to know whether a key has one row or several."""
        columns = [*self.table.columns, VERSION]
        most = _MOST_ROWS
        if only_reads(self.place.tool):
            columns = [column for column in self.table.columns if column in self.table.key or is_a_state(column)]
            most = 2
        found = self.evidence.lookups.rows_by(self.table, self.place.columns, keys, most=most, columns=columns)
        tidied = {key: _tidied(key) for key in keys if key not in found}
        found |= self.evidence.lookups.rows_by(
            self.table, self.place.columns, itertools.chain(*tidied.values()), most=most, columns=columns
        )
        for key, spellings in tidied.items():
            found[key] = next((found[spelling] for spelling in spellings if found.get(spelling)), [])
        return {key: list(map(with_json_keys, rows)) for key, rows in found.items()}

    def _later_holders(self, use: Use) -> Iterator[Call]:
        scope = self.place.scope
        return (
            call for call in self.evidence.rivals.after(use) if scope is None or scope.of(call) in (use.key[0], None)
        )

    def _are_new_by_time(self) -> bool:
        columns = [clock.column for clock in self.clocks]
        if any(map(is_time_of_creation, time_columns(self.table))):
            return any(map(is_time_of_creation, columns))
        if not self.place.is_unique:
            return self.place.is_issued or not all(map(is_time_of_last_change, columns))
        if not self.place.is_issued or verb_of(self.place.tool) in (Verb.SETS, Verb.DELETES):
            return False
        known_before = sum(self.evidence.rivals.before(use) or self._is_older(use) for use in self.uses)
        return 2 * known_before < len(self.uses)

    def _are_new_by_name_or_order(self) -> bool:
        place = self.place
        found = [use for use in self.uses if use.rows]
        if len({use.key for use in found}) < USUAL_SHARE * len(found):
            return False
        if verb_of(place.tool) is Verb.ADDS and (acts_on(place.tool, self.table) or place.scope):
            return True
        if not place.is_issued:
            return False
        if any(self._is_older(use) or use.key[-1] in use.call.context.values() for use in found):
            return False
        return Versions((use.call, use.rows[0]) for use in found).are_in_order

    def _is_older(self, use: Use) -> bool:
        """The row has a time from before the call."""
        moments = (time_in(row, column) for row in use.rows[:1] for column in time_columns(self.table))
        return any(moment and use.call.time and use.call.time - moment > _A_MINUTE for moment in moments)

    @cached_property
    def _last_calls(self) -> dict[Key, Call]:
        return {use.key: use.call for use in self.uses} if self.place.is_unique else {}

    @cached_property
    def _added(self) -> dict[Use, Row]:
        """Each row is one call's, the nearest pairs first."""
        clock = self.clocks[0]
        by_key: dict[Key, list[Use]] = defaultdict(list)
        for use in self.uses:
            by_key[use.key].append(use)
        added: dict[Use, Row] = {}
        for uses in by_key.values():
            rows = dict(enumerate(uses[0].rows))
            pairs = [(clock.distance(use.call, row), use, number) for use in uses for number, row in rows.items()]
            for distance, use, number in sorted(pairs, key=lambda pair: pair[0]):
                if distance <= _A_MINUTE and use not in added and number in rows:
                    added[use] = rows.pop(number)
        return added

    @cached_property
    def _before_retention(self) -> set[Call]:
        """The calls before the first that has a row, unless they are just one or two of that day."""
        first = min((use.call.time for use in self.uses if use.rows and use.call.time), default=0.0)
        older = {use.call for use in self.uses if use.call.time and use.call.time < first}
        return older if len(older) > 2 else {call for call in older if first - (call.time or 0) > _A_DAY}


def _tidied(key: Key) -> list[Key]:
    """As a tool may have spelled it before it stored it."""
    value = key[-1].strip()
    return [(*key[:-1], spelling) for spelling in {value, value.lower(), value.upper()} - {key[-1]}]
