"""SQL that adds and removes the triggers while the application is running.

Each piece is a transaction of its own, on one table or partition. It waits for a lock only briefly, since the
application's queries queue behind it, and never while it holds another, so it cannot be part of a deadlock.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from _shared.checks.audit.coverage import ROW_TRIGGER, STATEMENT_TRIGGER, TRUNCATE_TRIGGER
from _shared.databases.postgres import Postgres, dollar_quoted, literal, quoted

_LOCK_WAIT = "150ms"
_PAUSE_SECONDS = 0.5
_PARTS = """
SELECT nspname::text, relname::text, relkind = 'r' OR c.oid = root, pg_get_userbyid(relowner)::text,
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname ~ '^agent_debug_' AND tgparentid = 0)
FROM (SELECT %s::bigint::oid) r(root), pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind <> 'f' AND (c.oid = root OR c.oid IN (SELECT relid FROM pg_partition_tree(root)))
    ORDER BY c.oid <> root, 1, 2"""


@dataclass(frozen=True)
class Part:
    """A table, or one of its partitions."""

    schema: str
    relation: str
    counts_truncates: bool
    owner: str
    has_triggers: bool

    @property
    def sql(self) -> str:
        return quoted(self.schema, self.relation)

    @property
    def regclass(self) -> str:
        names = ('"' + name.replace('"', '""') + '"' for name in (self.schema, self.relation))
        return f"{literal('.'.join(names))}::regclass"


def parts_of(database: Postgres, oid: int) -> list[Part]:
    """The table itself comes first."""
    return [Part(*row) for row in database.query(_PARTS, [oid])]


def adding(part: Part, logged_as: str, row_function: str | None, patience: float) -> str:
    """Only the table itself has a `row_function`: a partition inherits that trigger, and no other."""
    writes = "INSERT OR UPDATE OR DELETE"
    definitions = {
        STATEMENT_TRIGGER: f"BEFORE {writes} ON {part.sql} FOR EACH STATEMENT\n"
        "    WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION agent_debug.mark_statement()"
    }
    tests = [f"tgname = '{STATEMENT_TRIGGER}'"]
    if part.counts_truncates:
        definitions[TRUNCATE_TRIGGER] = (
            f"BEFORE TRUNCATE ON {part.sql} FOR EACH STATEMENT\n"
            f"    EXECUTE FUNCTION agent_debug.log_truncate({literal(logged_as)})"
        )
        argument = f"convert_to({literal(logged_as)}, getdatabaseencoding()) || decode('00', 'hex')"
        tests.append(f"tgname = '{TRUNCATE_TRIGGER}' AND tgargs = {argument}")
    if row_function:
        function = quoted("agent_debug", row_function)
        definitions[ROW_TRIGGER] = f"AFTER {writes} ON {part.sql} FOR EACH ROW EXECUTE FUNCTION {function}()"
        tests.append(
            f"tgname = '{ROW_TRIGGER}' AND (SELECT proname FROM pg_proc WHERE oid = tgfoid) = {literal(row_function)}\n"
            f"    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgname = '{ROW_TRIGGER}' AND tgenabled <> 'A'\n"
            f"        AND tgrelid IN (SELECT relid FROM pg_partition_tree({part.regclass})))"
        )
    enabled = f"SELECT count(*) FROM pg_trigger WHERE tgrelid = {part.regclass} AND tgenabled = 'A'"
    are_in_place = f"{len(tests)} = ({enabled} AND (\n    " + "\n    OR ".join(tests) + "))"
    # Adding a trigger holds up writes; dropping one holds up reads too.
    mode = "ACCESS EXCLUSIVE" if part.has_triggers else "SHARE ROW EXCLUSIVE"
    statements = _locking(part, mode, with_partitions=row_function is not None)
    for name, definition in definitions.items():
        statements += [f"DROP TRIGGER IF EXISTS {name} ON {part.sql}", f"CREATE TRIGGER {name} {definition}"]
    statements.append(f"ALTER TABLE {part.sql} {', '.join(f'ENABLE ALWAYS TRIGGER {name}' for name in definitions)}")
    return retrying(statements, patience, unless=are_in_place)


def removing(part: Part, patience: float, *, is_table: bool) -> str:
    names = [STATEMENT_TRIGGER, TRUNCATE_TRIGGER, *([ROW_TRIGGER] if is_table else [])]
    drops = [f"DROP TRIGGER IF EXISTS {name} ON {part.sql}" for name in names]
    return retrying([*_locking(part, "ACCESS EXCLUSIVE", with_partitions=is_table), *drops], patience)


def retrying(statements: Sequence[str], patience: float, unless: str = "false") -> str:
    """An attempt that fails lets go of its locks, and of its place in the queue."""
    attempt = "".join(f"{statement};\n" for statement in statements)
    body = f"""
DECLARE give_up timestamptz := clock_timestamp() + interval '{patience:g} s';
BEGIN
IF {unless} THEN RETURN; END IF;
PERFORM set_config('lock_timeout', '{_LOCK_WAIT}', true), set_config('client_min_messages', 'warning', true);
LOOP BEGIN
{attempt}RETURN;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > give_up THEN RAISE; END IF;
    PERFORM pg_sleep({_PAUSE_SECONDS});
END; END LOOP;
END """
    return f"DO {dollar_quoted(body)};\n"


def _locking(part: Part, mode: str, *, with_partitions: bool) -> list[str]:
    locks = [f"LOCK TABLE ONLY {part.sql} IN {mode} MODE"]
    return [*locks, f"LOCK TABLE {part.sql} IN {mode} MODE NOWAIT"] if with_partitions else locks
