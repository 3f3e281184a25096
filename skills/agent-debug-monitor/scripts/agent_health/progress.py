"""The progress log. A heartbeat says that a process is alive; a row here says that it got something done."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from _shared import times
from _shared.databases import connect_postgres, own_schema
from _shared.databases.postgres import Postgres, identifier
from _shared.databases.tables import find_table, table_names
from _shared.display import output
from _shared.display.wording import Joined, Listed, Text
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check, NotSetUp

_USUAL = {"agent": "agent agent_name agent_id name", "time": "at created_at logged_at timestamp ts time"}
_USUAL["step"] = "step action message description"
SETTINGS: dict[str, Any] = {"table": str, **{f"{name}_column": str for name in _USUAL}}
_IN_SETTINGS = "under [tool.agent-debug.progress]"
_OWN_LOG = "agent_debug.progress_log"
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


class _Log(NamedTuple):
    name: str
    table: str  # this and the columns as SQL
    agent: str | None
    time: str
    step: str | None


class _LastStep(NamedTuple):
    age: float
    step: str | None
    agent: str | None


def setup(backend: Backend, writers: Sequence[str] | None, readers: Sequence[str] | None, *, only_print: bool) -> int:
    grants = own_schema.grants(writers, "SELECT, INSERT ON agent_debug.progress_log")
    grants += own_schema.grants(readers, "SELECT ON agent_debug.progress_log, agent_debug.progress_log_id_seq")
    step = "a step from your code: INSERT INTO agent_debug.progress_log (agent, step) VALUES ('NAME', 'what was done')"
    sql = own_schema.setup_sql("progress", _TABLE + grants)
    return own_schema.apply(backend, sql, ["set up: agent_debug.progress_log", step], only_print=only_print)


def record(backend: Backend, agent: str, step: str) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        log = _find_log(backend, database)
        if log.agent is None or log.step is None:
            raise WrongCall(f"{log.name} has no column for the agent or the step", f"name them {_IN_SETTINGS}")
        sql = f"INSERT INTO {log.table} ({log.agent}, {log.step}, {log.time}) VALUES (%s, %s, clock_timestamp())"
        database.execute(sql, [agent, step])
        database.commit()
    output.print_lines([f"recorded in: {log.name}"])
    return 0


def check_progress(backend: Backend, database: Postgres, agent: Agent) -> Check:
    database.require_current()
    log = _find_log(backend, database)
    names = [agent.name] if agent.name else _agents_in(database, log)
    steps = [step for name in names if (step := _last_step(database, log, name))]
    if not steps:
        of_agent = f" of {agent.name!r}" if agent.name else ""
        return Check(UNKNOWN, f"{log.name} has no step{of_agent}", ["monitor", "progress", "--help"])
    oldest = max(steps, key=lambda step: step.age)
    silent = [str(step.agent) for step in steps if step.age > agent.max_silence]
    is_one_of_several = not agent.name and oldest.agent is not None
    ago = times.span(max(0, oldest.age))
    detail = Joined(
        Text("last step {} ago (limit {}): {!r:.250}", ago, times.span(agent.max_silence), oldest.step),
        Text(", by {!r:.100}", oldest.agent) if is_one_of_several else None,
        Text("; silent: {}", Listed(silent, 100)) if len(silent) > 1 else None,
    )
    return Check(ALERT if silent else OK, detail, ["locks", "show"], silent, {"seconds_since_progress": oldest.age})


def _agents_in(database: Postgres, log: _Log) -> Sequence[str | None]:
    if log.agent is None:
        return [None]
    query = _OWN_AGENTS if log.name == _OWN_LOG else f"SELECT DISTINCT {log.agent}::text FROM {log.table} LIMIT 100"
    return [name for (name,) in database.query(query)]


def _last_step(database: Postgres, log: _Log, agent: str | None) -> _LastStep | None:
    """A row dated ahead is left out: it would vouch for the agent until then."""
    is_own = f"{log.agent}::text = %s" if log.agent else "true"
    query = f"""SELECT extract(epoch FROM clock_timestamp() - {log.time}::timestamptz)::float8,
        left({log.step or "NULL"}::text, 5000) FROM {log.table}
        WHERE {log.time} <= now() + interval '1 minute' AND {is_own} ORDER BY {log.time} DESC LIMIT 1"""
    rows = database.query(query, [agent] if log.agent else [])
    return next((_LastStep(age, step, agent) for age, step in rows), None)


def _find_log(backend: Backend, database: Postgres) -> _Log:
    options = backend.table("progress", SETTINGS)
    table = find_table(database, options.get("table") or _usual_table(database))

    def column(field: str) -> str | None:
        name = table.column(options.get(f"{field}_column"), _USUAL[field])
        return identifier(name) if name else None

    time = column("time")
    if time is None:
        raise WrongCall(f"{table.name} has no usual column for the time", f"set time_column {_IN_SETTINGS}")
    return _Log(table.name, table.sql, column("agent"), time, column("step"))


def _usual_table(database: Postgres) -> str:
    if own_schema.is_set_up(database, "progress"):
        return _OWN_LOG
    names = table_names(database, "^progress_log$")
    remedy = f"run `setup`, or name yours {_IN_SETTINGS}"
    if not names:
        raise NotSetUp("there is no progress_log table", remedy)
    if len(names) > 1:
        raise Unreadable(f"there are {len(names)} tables called progress_log", remedy)
    return names[0]
