"""What reversing a statement takes, and what it will not restore."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from _shared.checks.audit.coverage import cascades
from _shared.checks.audit.log import OWN, Write
from _shared.databases.postgres import Postgres, literal, quoted
from _shared.display.text import counted, listed
from _shared.errors import Unreadable

_TABLE = """
SELECT c.oid::bigint, nspname::text, relname::text, relkind = 'r', installed_at,
       EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND confdeltype IN ('c', 'n', 'd')),
       EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indimmediate)
FROM agent_debug.audited JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
    WHERE name = %s"""
_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod), attgenerated <> '', EXISTS (
    SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary
        AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]))
FROM pg_attribute WHERE attrelid = %s::bigint::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_TRIGGERS = """
SELECT nspname::text, relname::text, tgname::text, tgenabled = 'A'
FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE coalesce(pg_partition_root(c.oid), c.oid) = %s::bigint::oid AND tgenabled IN ('A', 'O')
    AND tgname !~ '^agent_debug_'
  AND tgfoid NOT IN (SELECT oid FROM pg_proc WHERE proname ~ '^RI_FKey_|^unique_key_recheck$') ORDER BY 1, 2, 3"""
# Each row as it was before a statement and after it. The order of the log does not tell: triggers fire by name.
_NET = """SELECT 0 AS id, old, new FROM ({olds} EXCEPT ALL {news}) gone
    FULL JOIN ({news} EXCEPT ALL {olds}) made ON {same_key}
    WHERE {test}"""
_NET_TESTS = {"INSERT": "old IS NULL", "UPDATE": "old IS NOT NULL AND new IS NOT NULL", "DELETE": "new IS NULL"}


class Trigger(NamedTuple):
    table: str  # quoted
    name: str
    is_always: bool


@dataclass(frozen=True)
class Target:
    name: str  # as it is called now
    sql: str
    is_plain: bool
    installed_at: datetime
    is_referred_to: bool
    has_deferrable_key: bool
    types: dict[str, str]
    generated: list[str]
    key: list[str]
    triggers: list[Trigger]  # the user's own


@dataclass(frozen=True)
class Step:
    write: int
    operation: str  # that is to be reversed
    rows: int
    source: str  # SQL for id, old and new
    table: Target
    key: list[str]  # none, unless all of it is logged
    writable: list[str]
    changed: list[str]


class Planner:
    def __init__(self, database: Postgres, fires_triggers: bool) -> None:
        self.database = database
        self.fires_triggers = fires_triggers
        self.cascades = cascades(database)
        self.tables: dict[str, Target] = {}
        self.cautions: dict[str, None] = {}

    def steps(self, statement: Sequence[Write]) -> list[Step]:
        found: list[Step | None] = []
        for name in dict.fromkeys(write.table for write in statement):
            writes = [write for write in statement if write.table == name]
            table = self._table(name)
            if not self._has_a_row_twice(writes, table):
                found += [self._step(write, write.operation, _rows_of([write]), table) for write in writes]
                continue
            images = {
                f"{image}s": f"SELECT {image} FROM ({_rows_of(writes)} AND {image} IS NOT NULL) w"
                for image in ("old", "new")
            }
            same_key = f"{_key_of('old', table)} = {_key_of('new', table)}"
            for operation, test in _NET_TESTS.items():
                found.append(
                    self._step(writes[-1], operation, _NET.format(**images, same_key=same_key, test=test), table)
                )
        return [step for step in found if step]

    def _ask(self, sql: str) -> list[tuple[Any, ...]]:
        return self.database.query(sql.replace("%", "%%"))

    def _table(self, name: str) -> Target:
        if name not in self.tables:
            if not (found := self.database.query(_TABLE, [name])):
                raise Unreadable(f"{name} was dropped, or is no longer audited", "create it, and run `install` on it")
            oid, schema, relation, is_plain, installed_at, is_referred_to, is_deferrable = found[0]
            columns = self.database.query(_COLUMNS, [oid])
            triggers = [
                Trigger(quoted(part_schema, part), quoted(trigger), is_always)
                for part_schema, part, trigger, is_always in self.database.query(_TRIGGERS, [oid])
            ]
            self.tables[name] = Target(
                f"{schema}.{relation}",
                quoted(schema, relation),
                is_plain,
                installed_at,
                is_referred_to,
                is_deferrable,
                types={column: kind for column, kind, _, _ in columns},
                generated=[column for column, _, is_generated, _ in columns if is_generated],
                key=[column for column, _, _, is_in_key in columns if is_in_key],
                triggers=triggers,
            )
        return self.tables[name]

    def _has_a_row_twice(self, writes: Sequence[Write], table: Target) -> bool:
        """As when two foreign keys are set to NULL, or a trigger updates its own row. It takes a key that stays."""
        if not table.key or sum(write.rows for write in writes) < 2:
            return False
        old, new, either = (_key_of(image, table) for image in ("old", "new", "coalesce(old, new)"))
        is_lost = f"NOT coalesce(old, new) ?& ARRAY[{', '.join(map(literal, table.key))}]"
        moves = f"bool_or((operation = 'UPDATE' AND {old} <> {new}) OR {is_lost})"
        return bool(
            self._ask(f"SELECT count(DISTINCT {either}) < count(*) AND NOT {moves} FROM ({_rows_of(writes)}) a")[0][0]
        )

    def _step(self, write: Write, operation: str, source: str, table: Target) -> Step | None:
        sql = f"SELECT key, bool_or(old -> key IS DISTINCT FROM new -> key), count(*) FROM ({source}) a"
        if not (found := self._ask(f"{sql}, jsonb_object_keys(coalesce(old, new)) key GROUP BY 1")):
            return None
        logged = {column: is_changed for column, is_changed, _ in found}
        writable = [column for column in table.types if column in logged and column not in table.generated]
        key = table.key if logged.keys() >= set(table.key) else []
        changed = [column for column in writable if logged[column]]
        step = Step(write.id, operation, max(rows for _, _, rows in found), source, table, key, writable, changed)
        self.cautions |= dict.fromkeys(
            f"{write.table}: {caution}" for caution in self._cautions(write, step, list(logged))
        )
        return step

    def _cautions(self, write: Write, step: Step, logged: Sequence[str]) -> Iterator[str]:
        table = step.table
        operation = step.operation
        if table.name != write.table:
            yield f"it is now called {table.name}, and that is what this changes"
        if write.time < table.installed_at:
            yield "the write is older than this table's `install`, so it may have been to another table of that name"
        if absent := [column for column in table.types if column not in logged and column not in table.generated]:
            so = "a later change there does not spare a row" if operation == "INSERT" else "those cannot be restored"
            yield f"the log has no values for {listed(absent)}, so {so}"
        if gone := [column for column in logged if column not in table.types]:
            yield f"it no longer has {listed(gone)}"
        for key in (key for key in self.cascades if key.parent == table.name and not key.is_audited):
            is_moved = operation == "UPDATE" and not set(key.on_update_of).isdisjoint(step.changed)
            if is_moved or (operation == "DELETE" and key.on_delete):
                yield (
                    f"the write cascades to {key.child}, which is not audited: its rows cannot be restored from the log"
                )
        if table.triggers and self.fires_triggers:
            yield (
                "its triggers fire again: what they write is applied twice if "
                "audited, and may spare rows of later steps"
            )
        elif table.triggers:
            names = listed(list(dict.fromkeys(trigger.name for trigger in table.triggers)))
            yield f"its triggers ({names}) are off meanwhile, which takes its owner and makes other writers wait"
            yield "what its triggers wrote to tables that are not audited stays; --fire-triggers leaves them on"
        if operation == "INSERT" and table.is_referred_to:
            yield "deleting its new rows also changes the rows that refer to them"
        if operation == "DELETE" and not step.key:
            yield "it has no key, so running this twice restores deleted rows twice"
        elif operation == "DELETE" and table.is_referred_to and (reused := self._reused_keys(write, step)):
            yield (
                f"{counted(reused, 'deleted key')} came into use again: rows that "
                "referred to the old row will refer to the new"
            )

    def _reused_keys(self, write: Write, step: Step) -> int:
        later = f"began >= {literal(write.began.isoformat())} AND id > {write.last_id} AND txid <> {write.transaction}"
        used = f"SELECT {_key_of('new', step.table)} FROM {OWN} WHERE {later} AND table_name = {literal(write.table)}"
        return int(
            self._ask(f"SELECT count(*) FROM ({step.source}) a WHERE {_key_of('old', step.table)} IN ({used})")[0][0]
        )


def _key_of(image: str, table: Target) -> str:
    return f"ARRAY[{', '.join(f'{image} ->> {literal(column)}' for column in table.key)}]"


def _rows_of(writes: Sequence[Write]) -> str:
    """The log's rows of one statement on one table."""
    first = writes[0]
    operations = ", ".join(literal(write.operation) for write in writes)
    ids = f"id BETWEEN {min(write.id for write in writes)} AND {max(write.last_id for write in writes)}"
    return (
        f"SELECT * FROM {OWN} WHERE began = {literal(first.began.isoformat())} AND {ids} AND txid = {first.transaction}"
        f" AND table_name = {literal(first.table)} AND operation IN ({operations})"
    )
