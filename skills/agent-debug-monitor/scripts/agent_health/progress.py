"""The progress log. A heartbeat says that a process is alive; a row here says that it got something done."""

import argparse
import contextlib
from typing import Any

from _shared import times
from _shared.databases import connect_postgres, own_schema
from _shared.databases.postgres import Postgres, identifier
from _shared.databases.tables import find_table, table_names
from _shared.display import output
from _shared.display.text import listed
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check, NotSetUp

_USUAL = {"agent": "agent agent_name agent_id name", "time": "at created_at logged_at timestamp ts time"}
_USUAL["step"] = "step action message description"
SETTINGS: dict[str, Any] = {"table": str, **{f"{name}_column": str for name in _USUAL}}
_TABLE = """
CREATE TABLE IF NOT EXISTS agent_debug.progress_log (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    agent text NOT NULL,
    step text NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);
DO $$ BEGIN  -- IF NOT EXISTS would lock the table first
    IF to_regclass('agent_debug.progress_log_by_agent') IS NULL THEN
        CREATE INDEX progress_log_by_agent ON agent_debug.progress_log (agent, at);
    END IF;
END $$;"""
# One index probe for each agent, however long the log is.
_OWN_AGENTS = """
WITH RECURSIVE agents(name) AS (
    SELECT min(agent) FROM agent_debug.progress_log
    UNION ALL
    SELECT (SELECT min(agent) FROM agent_debug.progress_log WHERE agent > name) FROM agents WHERE name IS NOT NULL
) SELECT name FROM agents WHERE name IS NOT NULL LIMIT 100"""


def setup(backend: Backend, args: argparse.Namespace) -> int:
    grants = own_schema.grants(args.grant, "SELECT, INSERT ON agent_debug.progress_log")
    grants += own_schema.grants(args.reader, "SELECT ON agent_debug.progress_log, agent_debug.progress_log_id_seq")
    step = "a step from your code: INSERT INTO agent_debug.progress_log (agent, step) VALUES ('NAME', 'what was done')"
    return own_schema.apply(
        backend,
        own_schema.setup_sql("progress", _TABLE + grants),
        ["set up: agent_debug.progress_log", step],
        only_print=args.print_sql,
    )


def record(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        name, table, columns = _log(backend, database)
        if "NULL" in (columns["agent"], columns["step"]):
            raise WrongCall(
                f"{name} has no column for the agent or the step", "name them under [tool.agent-debug.progress]"
            )
        sql = (
            f"INSERT INTO {table} ({columns['agent']}, {columns['step']}, "
            f"{columns['time']}) VALUES (%s, %s, clock_timestamp())"
        )
        database.execute(sql, [args.agent, args.step])
        database.commit()
    output.print_text([f"recorded in: {name}"])
    return 0


def check_progress(backend: Backend, database: Postgres, agent: Agent) -> Check:
    database.require_current()
    name, table, columns = _log(backend, database)
    who, at, step = (columns[field] for field in _USUAL)
    everyone = (
        _OWN_AGENTS if name == "agent_debug.progress_log" else f"SELECT DISTINCT {who}::text FROM {table} LIMIT 100"
    )
    names = [agent.name] if agent.name else [it for (it,) in database.query(everyone)]
    # A row dated ahead would vouch for the agent until then.
    sql = (
        f"SELECT extract(epoch FROM clock_timestamp() - {at}::timestamptz)::float8, "
        f"left({step}::text, 5000) FROM {table}"
    )
    sql += (
        f" WHERE {at} <= now() + interval '1 minute' AND "
        f"{'(%s::text IS NULL OR true)' if who == 'NULL' else f'{who}::text = %s'}"
    )
    found = [(row[0], row[1], it) for it in names for row in database.query(f"{sql} ORDER BY {at} DESC LIMIT 1", [it])]
    if not found:
        return Check(
            "progress",
            UNKNOWN,
            f"{name} has no step{f' of {agent.name!r}' if agent.name else ''}",
            ["monitor", "progress", "--help"],
        )
    age, last, whose = max(found, key=lambda row: row[0])
    silent = [str(it) for seconds, _, it in found if seconds > agent.max_silence]
    detail = f"last step {times.span(max(0, age))} ago (limit {times.span(agent.max_silence)}): {last!r}"
    detail += (
        ""
        if agent.name or whose is None
        else f", by {whose!r}" + (f"; silent: {listed(silent, 100)}" if len(silent) > 1 else "")
    )
    return Check(
        "progress", ALERT if silent else OK, detail, ["locks", "show"], silent, {"seconds_since_progress": age}
    )


def _log(backend: Backend, database: Postgres) -> tuple[str, str, dict[str, str]]:
    options = backend.table("progress", SETTINGS)
    names = (
        [options["table"]]
        if "table" in options
        else ["agent_debug.progress_log"] * own_schema.is_set_up(database, "progress")
    )
    if len(names := names or table_names(database, "^progress_log$")) != 1:
        cause = f"there are {len(names)} tables called progress_log" if names else "there is no progress_log table"
        raise (Unreadable if names else NotSetUp)(cause, "run `setup`, or name yours under [tool.agent-debug.progress]")
    table = find_table(database, names[0])
    found = {field: table.column(options.get(f"{field}_column"), usual) for field, usual in _USUAL.items()}
    if found["time"] is None:
        raise WrongCall(
            f"{table.name} has no usual column for the time", "set time_column under [tool.agent-debug.progress]"
        )
    return table.name, table.sql, {field: identifier(column) if column else "NULL" for field, column in found.items()}
