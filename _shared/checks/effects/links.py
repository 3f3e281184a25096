"""A link from a tool's field to a column: how well the data supports it, and what the tool does to those rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ...databases.lookups import VERSION, Key, Lookups, Row, is_a_whole_number, kind_of, with_json_keys
from .audited import Audited
from .calls import Call, is_distinctive, shape_of
from .changes import Change
from .names import Verb, is_a_state, is_time_of_creation, is_time_of_last_change, names_table, only_reads, verb_of
from .places import Place, is_foreign_key, spread
from .states import USUAL_SHARE, After, Expectation, expectations_of
from .timing import Clock, Rivals, Use, Versions, Written, find_clocks, last_written, time_columns, time_in

MOST_ROWS = 50  # for one key
_FEWEST_FOR_A_RULE = 5
_FEWEST_BY_TIME = 3
_LEARNED_FROM = 300  # calls
_A_MINUTE = 60.0
_A_DAY = 86_400.0


class Effect(StrEnum):
    """What a tool does to the rows that hold its values."""

    READS = "reads"  # or at least nothing shows that it writes them
    ADDS = "adds"
    CHANGES = "changes"
    DELETES = "deletes"


@dataclass(frozen=True)
class Evidence:
    """All that links are learned from."""

    lookups: Lookups
    audited: Audited
    rivals: Rivals
    samples: dict[int, list[Row]] = field(default_factory=dict)  # of each table, by its oid


class Link:
    def __init__(self, place: Place, calls: Sequence[Call], evidence: Evidence) -> None:
        self.place = place
        self.table = place.table
        self.evidence = evidence
        keys = [(call, key) for call in calls for key in place.keys_of(call)]
        columns = [*self.table.columns, VERSION]
        if only_reads(place.tool):
            columns = [column for column in self.table.columns if column in self.table.key or is_a_state(column)]
        most = 2 if only_reads(place.tool) else MOST_ROWS
        rows = evidence.lookups.rows_by(self.table, place.columns, (key for _, key in keys), most=most, columns=columns)
        rows = {key: list(map(with_json_keys, found)) for key, found in rows.items()}
        self.all_uses = [Use(call, key, rows.get(key, ())) for call, key in keys]
        self.uses = [use for use in self.all_uses if use.call.succeeded]

    @cached_property
    def calls(self) -> int:
        return len({use.call for use in self.uses})

    @cached_property
    def matched(self) -> int:
        """The calls whose rows are all there; for a tool that deletes them, all gone."""
        is_gone = self.effect is Effect.DELETES
        return self.calls - len({use.call for use in self.uses if (self.row_of(use) is None) != is_gone})

    @cached_property
    def is_strong(self) -> bool:
        """Rows that may have been removed since do not count against it."""
        missing = {use.call for use in self.uses if self.row_of(use) is None}
        if self.effect is not Effect.DELETES:
            missing = {use.call for use in self.uses if use.call in missing and not self.may_be_removed(use)}
        compared = self.calls if self.effect is Effect.DELETES else self.matched + len(missing)
        return self.matched >= max(_FEWEST_FOR_A_RULE, USUAL_SHARE * compared)

    @cached_property
    def is_real(self) -> bool:
        """And not chance, or a column of words that many rows share."""
        place = self.place
        found = [use for use in self.uses or self.all_uses if use.rows]
        if place.field.side == "thread":  # every call of that user has it, so the row must hold an argument too
            return self.effect is not Effect.READS and any(expectation.field for expectation in self.expectations)
        if self.effect is Effect.DELETES:
            return True
        is_proven = self.is_audited or (bool(self.clocks) and len(found) >= _FEWEST_BY_TIME)
        if not found or (3 * len(found) < len(self.uses) and not is_proven):
            return False
        values = {use.key[-1] for use in found}
        is_a_number = is_a_whole_number(kind_of(self.table, place.column)) or all(map(_is_a_small_number, values))
        if is_a_number and not place.is_named_alike:
            return place.is_unique and is_proven and len(values) >= _FEWEST_BY_TIME
        if place.is_unique:
            return True
        if not any(is_distinctive(value) or value.isdigit() for value in values):
            return False
        if self.effect is not Effect.READS and place.field.side == "arguments":
            return True
        is_one_each = all(len(use.rows) == 1 and " " not in use.key[-1] for use in found)
        return is_one_each and not is_foreign_key(self.table, place.column)

    @cached_property
    def clocks(self) -> list[Clock]:
        if only_reads(self.place.tool):
            return []
        return find_clocks(self.table, spread(self.uses, _LEARNED_FROM), self.evidence.rivals)

    @cached_property
    def effect(self) -> Effect:
        if only_reads(self.place.tool) or not self.uses:
            return Effect.READS
        if self.is_audited:
            operations = Counter(change.operation for use in self.uses for change in self.changes_of(use))
            return {"INSERT": Effect.ADDS, "DELETE": Effect.DELETES}.get(
                operations.most_common(1)[0][0], Effect.CHANGES
            )
        if verb_of(self.place.tool) is Verb.DELETES and 2 * sum(not use.rows for use in self.uses) > len(self.uses):
            return Effect.DELETES
        if self._adds_rows:
            return Effect.ADDS
        if not self.place.is_unique:
            return Effect.CHANGES if self.clocks else Effect.READS
        may_be_its_rows = names_table(self.place.tool, self.table) and self.versions.are_in_order
        is_shown_by_state = any(
            expectation.is_set_by_tool or (expectation.constant and may_be_its_rows)
            for expectation in self.expectations
        )
        return Effect.CHANGES if self.clocks or is_shown_by_state else Effect.READS

    @cached_property
    def expectations(self) -> list[Expectation]:
        if only_reads(self.place.tool):
            return []
        written = None
        uses = spread([use for use in self.uses if not use.call.changed_nothing], _LEARNED_FROM)
        if self.is_audited:
            changed = [(use.call, changes[-1]) for use in uses if (changes := self.changes_of(use))]
            afters = [After(call, with_json_keys(change.new)) for call, change in changed]
            counts = Counter(column for after in afters for column in after.row)
            if not (written := frozenset(column for column, count in counts.items() if 2 * count > len(afters))):
                return []
            if changed[0][1].operation == "INSERT":
                return list(expectations_of(self.place, afters, [], None, adds_rows=True))
        else:
            rows = [(use, row) for use in uses if (row := self.row_of(use)) is not None]
            afters = [After(use.call, row, self.written(use, row) is not Written.LATER) for use, row in rows]
        if not afters:
            return []
        return list(expectations_of(self.place, afters, self._other_rows(), written, adds_rows=self._adds_rows))

    @cached_property
    def versions(self) -> Versions:
        return Versions((use.call, row) for use in self.uses if (row := self.row_of(use)) is not None)

    def row_of(self, use: Use) -> Row | None:
        """Of several that hold the key, the one that this call wrote."""
        if self.place.is_unique or not self.clocks:
            return use.rows[0] if use.rows else None
        if self._adds_rows:
            return self._added.get(use)
        return min(use.rows, key=lambda row: self.clocks[0].distance(use.call, row), default=None)

    def changes_of(self, use: Use) -> list[Change]:
        """Those of the call's changes that are to the rows of this key."""
        own_keys = [{column: str(row.get(column)) for column in self.table.key} for row in use.rows]
        return [
            change
            for change in self.evidence.audited.changes(use.call, self.table)
            if change.key in own_keys or change.key == dict(zip(self.place.columns, use.key, strict=True))
        ]

    def written(self, use: Use, row: Row) -> Written:
        written = last_written(self.table, self.clocks, self.versions, use.call, row)
        return Written.LATER if written is not Written.BEFORE and self.later_call(use) else written

    def later_call(self, use: Use) -> Call | None:
        """One that may have written the same row."""
        if self.place.field.side == "thread" or self.place.scope:
            last = self._last_calls[use.key]
            if last.is_after(use.call):
                return last
        return next(self.evidence.rivals.after(use), None)

    @cached_property
    def _last_calls(self) -> dict[Key, Call]:
        return {use.key: use.call for use in (*self.all_uses, *self.uses)}

    def may_be_removed(self, use: Use) -> str | None:
        """Why a row that is not there may have been."""
        rivals = self.evidence.rivals
        tool = use.call.tool
        for call in rivals.after(use):
            if call.tool != tool and verb_of(call.tool) in (Verb.DELETES, None):
                return f"a later call of {call.tool} was given it, and may have removed it"
        for call in rivals.later_for_the_same(use.call):
            is_about_another = any(shape_of(value) == shape_of(use.key[-1]) for value in call.all_values)
            if call.tool != tool and verb_of(call.tool) is Verb.DELETES and not is_about_another:
                return f"a later call of {call.tool} may have removed it"
            if (
                call.tool == tool
                and self.place.column not in self.table.columns
                and call.all_values & use.call.all_values
            ):
                return f"a later call of {call.tool} may have written over it"
        if use.call in self._before_retention:
            return "no call as old as this one has a row, so old rows may be purged"
        return None

    @cached_property
    def is_audited(self) -> bool:
        """The audit log shows that the tool writes these rows."""
        covered = [use for use in self.uses if self.evidence.audited.covers(use.call, self.table)]
        return 2 * sum(bool(self.changes_of(use)) for use in covered) >= max(len(covered), 1)

    @cached_property
    def _adds_rows(self) -> bool:
        place = self.place
        is_issued = place.field.side == "result"
        if self.clocks:
            columns = [clock.column for clock in self.clocks]
            if any(map(is_time_of_creation, time_columns(self.table))):
                return any(map(is_time_of_creation, columns))
            if not place.is_unique:
                return is_issued or not all(map(is_time_of_last_change, columns))
            is_new = 2 * sum(self.evidence.rivals.before(use) or self._is_older(use) for use in self.uses) < len(
                self.uses
            )
            return is_issued and is_new and verb_of(place.tool) not in (Verb.SETS, Verb.DELETES)
        found = [use for use in self.uses if use.rows]
        if len({use.key for use in found}) < USUAL_SHARE * len(found):
            return False
        is_named = names_table(place.tool, self.table) or place.scope is not None
        if verb_of(place.tool) is Verb.ADDS and is_named:
            return True
        if not is_issued or any(map(self._is_older, found)):
            return False
        return Versions((use.call, use.rows[0]) for use in found).are_in_order and not any(
            use.key[-1] in use.call.context.values() for use in found
        )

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

    def _is_older(self, use: Use) -> bool:
        """The row has a time from before the call."""
        moments = (time_in(row, column) for row in use.rows[:1] for column in time_columns(self.table))
        return any(moment and use.call.time and use.call.time - moment > _A_MINUTE for moment in moments)

    def _other_rows(self) -> list[Row]:
        samples = self.evidence.samples
        if self.table.oid not in samples:
            samples[self.table.oid] = list(map(with_json_keys, self.evidence.lookups.sample(self.table, _LEARNED_FROM)))
        own = {use.key[-1] for use in self.uses}
        return [row for row in samples[self.table.oid] if str(row.get(self.place.column)) not in own]


def best_links(links: Iterable[Link]) -> list[Link]:
    """For each tool and table, those to the one column that tells most about a call."""
    rivals: dict[tuple[str, int], list[Link]] = defaultdict(list)
    for link in links:
        if link.is_real:
            rivals[link.place.tool, link.table.oid].append(link)
    chosen = []
    for alike in rivals.values():
        best = max(alike, key=_merit)
        chosen.append(best)
        if best.place.is_unique:
            chosen += [link for link in alike if _has_other_rows(link, best)]
    return chosen


def without_lesser(links: Sequence[Link]) -> list[Link]:
    """A value within JSON, or in a run's metadata, links only a tool that has no better link.

    That rows are gone shows a link only where another tool's link had those keys.
    """
    by_own_key = {link.place.tool for link in links if link.effect is not Effect.READS and not _is_lesser(link)}
    with_a_key = {(link.place.tool, link.place.field) for link in links if link.place.is_unique}

    def is_needed(link: Link) -> bool:
        if link.effect is Effect.READS:
            return link.place.is_unique or (link.place.tool, link.place.field) not in with_a_key
        return not _is_lesser(link) or link.place.tool not in by_own_key

    kept = list(filter(is_needed, links))
    return [link for link in kept if link.effect is not Effect.DELETES or link.is_audited or _was_known(link, kept)]


def _is_lesser(link: Link) -> bool:
    place = link.place
    return place.field.side == "thread" or (place.column not in link.table.columns and place.scope is None)


def _was_known(link: Link, links: Iterable[Link]) -> bool:
    keys = {use.key for use in link.uses}
    alike = (other for other in links if (other.table, other.place.columns) == (link.table, link.place.columns))
    return any(use.key in keys for other in alike if other.effect is not Effect.DELETES for use in other.uses)


def _merit(link: Link) -> tuple[int, ...]:
    """A key that the tool gave is one call's alone."""
    place = link.place
    is_for_most = 2 * link.matched > link.calls
    is_issued = place.field.side == "result" and link.effect is Effect.ADDS
    writes = link.effect is not Effect.READS
    return writes, not _is_lesser(link), is_for_most, place.is_unique, is_issued, link.matched, place.is_named_alike


def _has_other_rows(link: Link, best: Link) -> bool:
    """As the two accounts of a transfer do."""
    if (link.place.column, link.place.scope) != (best.place.column, best.place.scope):
        return False
    keys = {(use.call, use.key) for use in best.uses}
    return not any((use.call, use.key) in keys for use in link.uses)


def _is_a_small_number(value: str) -> bool:
    return value.isdigit() and len(value) < 7
