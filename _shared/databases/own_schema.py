"""The `agent_debug` schema. Only `setup` and `install` make it, and each part of it records its format."""

import contextlib
from collections.abc import Sequence

from ..display import output
from ..errors import Unreadable
from ..settings import Backend
from .discovery import connect_postgres
from .postgres import Postgres, literal, quoted

FORMAT = 1
_MADE_BY = {
    "locks": "agent-debug-locks setup",
    "progress": "agent-debug-monitor setup",
    "audit": "agent-debug-db-writes install --table NAME",
}
ONE_AT_A_TIME = "DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('agent_debug'), 0); END $$;\n"
_HEAD = """DO $$ BEGIN
    IF to_regnamespace('agent_debug') IS NULL THEN CREATE SCHEMA agent_debug; END IF;
END $$;
CREATE TABLE IF NOT EXISTS agent_debug.format (part text PRIMARY KEY, version integer NOT NULL);
INSERT INTO agent_debug.format VALUES ({part}, {version}) ON CONFLICT DO NOTHING;
DO $$ BEGIN
    IF EXISTS (SELECT FROM agent_debug.format WHERE part = {part} AND version > {version}) THEN
        RAISE 'agent_debug was set up by a newer release of agent-debug-skills';
    END IF;
END $$;
GRANT USAGE ON SCHEMA agent_debug TO PUBLIC;
GRANT SELECT ON agent_debug.format TO PUBLIC;
"""


def is_set_up(database: Postgres, part: str) -> bool:
    sql = (
        "SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE "
        "nspname = 'agent_debug' AND relname = 'format'"
    )
    found = database.query(sql) and database.query("SELECT version FROM agent_debug.format WHERE part = %s", [part])
    if found and found[0][0] > FORMAT:
        raise Unreadable(
            f"the {part} tables in {database.address.shown} have format {found[0][0]}, and this release reads {FORMAT}",
            "update agent-debug-skills",
        )
    return bool(found)


def require_set_up(database: Postgres, part: str) -> None:
    if not is_set_up(database, part):
        raise Unreadable(f"{database.address.shown} has no {part} tables in agent_debug", f"run {_MADE_BY[part]}")


def setup_sql(part: str, body: str) -> str:
    return ONE_AT_A_TIME + _HEAD.format(part=literal(part), version=FORMAT) + body.strip() + "\n"


def grants(roles: Sequence[str] | None, *privileges: str) -> str:
    return "".join(f"\nGRANT {privilege} TO {quoted(role)};" for role in roles or () for privilege in privileges)


def as_transaction(sql: str) -> str:
    return f"BEGIN;\nSET LOCAL lock_timeout = '5s';\n{sql.strip()}\nCOMMIT;"


def apply(backend: Backend, sql: str, done: Sequence[str], *, only_print: bool) -> int:
    """Runs it in one transaction, or prints it for someone who may. `done` are lines of ours."""
    if only_print:
        output.print_whole(as_transaction(sql))
        return 0
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        database.execute(sql)
        database.commit()
    output.print_lines([f"database: {database.label}", *done])
    return 0
