"""Whether each audited table's triggers are still there and enabled."""

from dataclasses import dataclass

from ..postgres import Postgres

ROW_TRIGGER, STATEMENT_TRIGGER, TRUNCATE_TRIGGER = "agent_debug_row", "agent_debug_statement", "agent_debug_truncate"
_COVERAGE = f"""
SELECT a.name, c.oid::bigint, a.excluded, part.relid::regclass::text,
       (SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = part.relid AND tgname = '{ROW_TRIGGER}'),
       (SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = part.relid AND tgname = '{TRUNCATE_TRIGGER}'),
       EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'r')
FROM agent_debug.audited a LEFT JOIN pg_class c ON c.oid = a.relation
LEFT JOIN LATERAL (SELECT relid FROM pg_partition_tree(c.oid) WHERE isleaf UNION SELECT c.oid) part ON true
    ORDER BY 1, 4"""


@dataclass
class Audited:
    table: str
    oid: int | None  # None: it was dropped
    excluded: list[str]
    problems: list[str]
    is_recording: bool = True


def audited_tables(database: Postgres) -> list[Audited]:
    tables: dict[str, Audited] = {}
    for name, oid, excluded, part, rows, truncates, has_heirs in database.query(_COVERAGE):
        table = tables.setdefault(name, Audited(name, oid, excluded, []))
        if oid is None or rows not in ("A", "O"):
            table.is_recording = False
            table.problems.append(
                "the table was dropped" if oid is None else f"the trigger on {part} is {'disabled' if rows else 'gone'}"
            )
        elif truncates not in ("A", "O"):
            table.problems.append(f"a TRUNCATE of {part} alone would not be recorded; run install again")
        elif rows == "O":
            table.problems.append(f"the trigger on {part} is silent in replica mode; run install again")
        if has_heirs:
            table.problems.append("tables that inherit from it are audited only by their own install")
    return list(tables.values())
