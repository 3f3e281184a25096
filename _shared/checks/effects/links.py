"""A link from a tool's field to a column: what the tool does to those rows, and how well the data supports it."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ...databases.lookups import Row, with_json_keys
from ...databases.tables import Table
from .matches import LEARNED_FROM, Matches
from .names import Verb, names_table, only_reads, verb_of
from .places import Place, spread
from .states import USUAL_SHARE, After, Expectation, expectations_of
from .timing import Use, Written

_FEWEST_FOR_A_RULE = 5


class Effect(StrEnum):
    """What a tool does to the rows that hold its values."""

    READS = "reads"  # or at least nothing shows that it writes them
    ADDS = "adds"
    CHANGES = "changes"
    DELETES = "deletes"


_EFFECTS = {"INSERT": Effect.ADDS, "UPDATE": Effect.CHANGES, "DELETE": Effect.DELETES}


@dataclass(frozen=True)
class Support:
    """What a report says of a link. Field names are the JSON names."""

    tool: str
    field: str
    field_in: str
    table: str
    column: str
    calls: int
    matched: int
    effect: Effect
    is_strong: bool


@dataclass(frozen=True, eq=False)
class Link:
    matches: Matches

    @property
    def place(self) -> Place:
        return self.matches.place

    @property
    def table(self) -> Table:
        return self.matches.table

    @cached_property
    def calls(self) -> int:
        return len({use.call for use in self.matches.uses})

    @cached_property
    def matched(self) -> int:
        """The calls whose rows are all there; for a tool that deletes them, all gone."""
        return self.calls - len({use.call for use in self._unmatched})

    @cached_property
    def is_strong(self) -> bool:
        """Rows that may have been removed since do not count against it."""
        against = self._unmatched
        if self.effect is not Effect.DELETES:
            against = [use for use in against if not self.matches.may_be_removed(use)]
        compared = self.matched + len({use.call for use in against})
        return self.matched >= max(_FEWEST_FOR_A_RULE, USUAL_SHARE * compared)

    @cached_property
    def effect(self) -> Effect:
        matches = self.matches
        tool = self.place.tool
        if only_reads(tool) or not matches.uses:
            return Effect.READS
        if matches.is_audited:
            operations = Counter(change.operation for use in matches.uses for change in matches.changes_of(use))
            return _EFFECTS[max(operations, key=operations.__getitem__)]
        if verb_of(tool) is Verb.DELETES and 2 * sum(not use.rows for use in matches.uses) > len(matches.uses):
            return Effect.DELETES
        if matches.are_rows_new:
            return Effect.ADDS
        return Effect.CHANGES if matches.clocks or self._is_shown_by_state() else Effect.READS

    @cached_property
    def expectations(self) -> list[Expectation]:
        matches = self.matches
        if only_reads(self.place.tool):
            return []
        uses = list(spread([use for use in matches.uses if not use.call.changed_nothing], LEARNED_FROM))
        if matches.is_audited:
            return self._expected_by_the_log(uses)
        rows = [(use, row) for use in uses if (row := matches.row_of(use)) is not None]
        afters = [After(use.call, row, matches.written(use, row) is not Written.LATER) for use, row in rows]
        return list(expectations_of(self.place, afters, self._other_rows(), None, adds_rows=matches.are_rows_new))

    def support(self) -> Support:
        place = self.place
        return Support(
            tool=place.tool,
            field=place.field.name,
            field_in=place.field.side,
            table=self.table.name,
            column=place.column,
            calls=self.calls,
            matched=self.matched,
            effect=self.effect,
            is_strong=self.is_strong,
        )

    def _expected_by_the_log(self, uses: list[Use]) -> list[Expectation]:
        changed = [(use.call, changes[-1]) for use in uses if (changes := self.matches.changes_of(use))]
        afters = [After(call, with_json_keys(change.new)) for call, change in changed]
        if self.effect is Effect.ADDS:
            return list(expectations_of(self.place, afters, [], None, adds_rows=True))
        counts = Counter(column for after in afters for column in after.row)
        written = frozenset(column for column, count in counts.items() if 2 * count > len(afters))
        return list(expectations_of(self.place, afters, [], written, adds_rows=False)) if written else []

    def _is_shown_by_state(self) -> bool:
        """That the tool writes them, in a table with no time and no audit log."""
        if not self.place.is_unique:
            return False
        may_be_its_rows = names_table(self.place.tool, self.table) and self.matches.versions.are_in_order
        return any(
            expectation.is_set_by_tool or (expectation.constant and may_be_its_rows)
            for expectation in self.expectations
        )

    @cached_property
    def _unmatched(self) -> list[Use]:
        should_be_gone = self.effect is Effect.DELETES
        return [use for use in self.matches.uses if (self.matches.row_of(use) is None) != should_be_gone]

    def _other_rows(self) -> list[Row]:
        own = {use.key[-1] for use in self.matches.uses}
        rows = map(with_json_keys, self.matches.evidence.lookups.sample(self.table))
        return [row for row in rows if str(row.get(self.place.column)) not in own]
