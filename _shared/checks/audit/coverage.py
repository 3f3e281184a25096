"""Whether each audited table's triggers are still there and enabled."""

from dataclasses import dataclass
from typing import NamedTuple

from ...databases.postgres import Postgres

ROW_TRIGGER = "agent_debug_row"
STATEMENT_TRIGGER = "agent_debug_statement"
TRUNCATE_TRIGGER = "agent_debug_truncate"
IS_AUDITED = (
    f"EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {{}} AND tgname = '{ROW_TRIGGER}' AND tgenabled IN ('A', 'O'))"
)
_NAMES = """
SELECT c.oid, relkind, nspname || '.' || relname AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"""
_COVERAGE = f"""
SELECT a.name, c.oid::bigint, a.excluded, part.relid::regclass::text,
       (SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = part.relid AND tgname = '{ROW_TRIGGER}'),
       (SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = part.relid AND tgname = '{TRUNCATE_TRIGGER}'),
       ARRAY(SELECT inhrelid::regclass::text FROM pg_inherits
             WHERE inhparent = c.oid AND c.relkind = 'r' AND NOT {IS_AUDITED.format("inhrelid")}),
       c.name, c.name <> a.name AND a.name IN (SELECT name FROM ({_NAMES} WHERE relkind IN ('r', 'p')) t)
FROM agent_debug.audited a LEFT JOIN ({_NAMES}) c ON c.oid = a.relation
LEFT JOIN LATERAL (SELECT relid FROM pg_partition_tree(c.oid) WHERE isleaf UNION SELECT c.oid) part ON true
    ORDER BY 1, 4"""
_CASCADES = f"""
SELECT parent.name, child.name, confdeltype IN ('c', 'n', 'd'),
       ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = confrelid AND attnum = ANY(confkey) AND confupdtype IN ('c', 'n', 'd')),
       {IS_AUDITED.format("conrelid")}
FROM pg_constraint JOIN ({_NAMES}) parent ON parent.oid = confrelid JOIN ({_NAMES}) child ON child.oid = conrelid
WHERE contype = 'f' AND conparentid = 0 ORDER BY 1, 2"""


@dataclass
class Audited:
    table: str
    oid: int | None  # None: it was dropped
    excluded: list[str]
    problems: list[str]
    is_recording: bool = True


class Cascade(NamedTuple):
    """A foreign key by which a write to the parent changes the child."""

    parent: str
    child: str
    on_delete: bool
    on_update_of: list[str]
    is_audited: bool


def cascades(database: Postgres) -> list[Cascade]:
    return [Cascade(*row) for row in database.query(_CASCADES)]


def audited_tables(database: Postgres) -> list[Audited]:
    tables: dict[str, Audited] = {}
    for name, oid, excluded, part, rows, truncates, heirs, name_now, is_replaced in database.query(_COVERAGE):
        table = tables.setdefault(name, Audited(name, oid, excluded, []))
        if oid and name_now != name and not table.problems:
            table.is_recording = not is_replaced
            other = f", and the new {name} is not audited" if is_replaced else ""
            table.problems.append(f"the log's {name} is now called {name_now}{other}")
        if oid is None or rows not in ("A", "O"):
            table.is_recording = False
            trigger = f"the trigger on {part} is {'disabled' if rows else 'gone'}"
            table.problems.append("the table was dropped" if oid is None else trigger)
        elif truncates not in ("A", "O"):
            table.problems.append(f"a TRUNCATE of {part} alone would not be recorded; run install again")
        elif rows == "O":
            table.problems.append(f"the trigger on {part} is silent in replica mode; run install again")
        if heirs:
            table.is_recording = False
            table.problems.append(f"these inherit from it, and are not audited: {', '.join(heirs)}")
    return list(tables.values())
