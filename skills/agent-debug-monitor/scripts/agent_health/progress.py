"""The progress log. A heartbeat says that a process is alive; a row here says that it got something done."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from _shared import times
from _shared.checks.locks import gaps
from _shared.checks.progress import IN_SETTINGS, MOST_NOTES, OWN, ProgressLog, progress_logs
from _shared.databases import connect_postgres, own_schema
from _shared.databases.log_tables import NotScanned, as_text
from _shared.databases.postgres import Postgres, identifier
from _shared.display import output
from _shared.display.wording import Joined, Listed, Text
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .agents import UNKNOWN, Agent, Check, NotSetUp, status_of

_SET_UP = f"run `setup`, or name yours {IN_SETTINGS}"
_RECENT_ROWS = 1000  # in which the agents that still work are found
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
_AGENTS = """
WITH RECURSIVE agents(name) AS (
    SELECT min({agent}) FROM {table}
    UNION ALL
    SELECT (SELECT min({agent}) FROM {table} WHERE {agent} > agents.name) FROM agents WHERE name IS NOT NULL
) SELECT name FROM agents WHERE name IS NOT NULL LIMIT 100"""
_INDEX_BY_AGENT_AND_TIME = """
SELECT FROM pg_index
JOIN pg_attribute agent ON agent.attrelid = indrelid AND agent.attnum = indkey[0]
JOIN pg_attribute moment ON moment.attrelid = indrelid AND moment.attnum = indkey[1]
WHERE indrelid = %s::bigint::oid AND agent.attname = %s AND moment.attname = %s AND indisvalid AND indpred IS NULL"""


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
        log = _only(progress_logs(backend, database))
        if _is_a_guess(log):
            raise WrongCall(f"{log.name} was only discovered, so nothing is written to it", _SET_UP)
        text_column = log.columns.get("step") or log.columns.get("message")
        if "agent" not in log.columns or text_column is None:
            raise WrongCall(f"{log.name} has no column for the agent or the step", f"name them {IN_SETTINGS}")
        columns = ", ".join(map(identifier, (log.columns["agent"], text_column, log.columns["time"])))
        sql = f"INSERT INTO {log.table.sql} ({columns}) VALUES (%s, %s, clock_timestamp())"
        database.execute(sql, [agent, step])
        database.commit()
    output.print_lines([f"recorded in: {log.name}"])
    return 0


def check_progress(backend: Backend, database: Postgres, agent: Agent) -> Check:
    database.require_current()
    logs = progress_logs(backend, database)
    if len(logs) > 1 and logs[0].name == OWN and not _last_steps(database, logs[0], agent.name):
        logs = logs[1:]
    log = _only(logs)
    steps = _last_steps(database, log, agent.name)
    unread = "" if steps and agent.name else _unread_part(log)
    if not steps:
        of_agent = f" of {agent.name!r}" if agent.name else ""
        return Check(UNKNOWN, f"{log.name} has no step{of_agent}{unread}", ["monitor", "progress", "--help"])
    return _judged(agent, log, steps, _schedules(database, log, agent.name), unread)


def _judged(
    agent: Agent, log: ProgressLog, steps: Sequence[_LastStep], schedules: Sequence[gaps.Schedule], unread: str
) -> Check:
    # Unless a limit is set, an agent that runs each hour, or only by day, is not silent while no tick is due.
    resting = [found.name for found in schedules if not found.is_due and not agent.has_silence_limit]
    silent = [step for step in steps if step.age > agent.max_silence and step.agent not in resting]
    oldest = max(silent or steps, key=lambda step: step.age)
    names = [str(step.agent) for step in silent]
    is_one_of_several = not agent.name and oldest.agent is not None
    is_resting = not silent and oldest.age > agent.max_silence
    limit = "no tick is due" if is_resting else f"limit {times.span(agent.max_silence)}"
    outages = [gap for found in schedules for gap in found.gaps if gap.until and gap.missing > 1]
    outage = max(outages, key=lambda gap: gap.missing, default=None)
    detail = Joined(
        Text("last step {} ago ({})", times.span(max(0, oldest.age)), limit),
        Text(": {!r:.250}", oldest.step) if oldest.step is not None else None,
        Text(", by {!r:.100}", oldest.agent) if is_one_of_several else None,
        Text(", in {:.130}", log.name) if _is_a_guess(log) else None,
        Text("; silent: {}", Listed(names, 100)) if len(names) > 1 else None,
        Text("; earlier, {}", gaps.in_words(outage)) if outage else None,
        unread or None,
    )
    values = {"seconds_since_progress": max(step.age for step in steps)}
    return Check(status_of(names, bool(unread)), detail, ["locks", "show"], names, values, has_findings=bool(outage))


def _is_a_guess(log: ProgressLog) -> bool:
    """Neither the settings nor its own name say that it is the progress log."""
    return log.is_discovered and log.table.relation != "progress_log"


def _schedules(database: Postgres, log: ProgressLog, agent: str | None) -> list[gaps.Schedule]:
    try:
        now = database.now()
        schedules = gaps.progress_schedules(gaps.progress_jobs(log, now), now)
    except NotScanned:  # the locks skill says so
        return []
    return [schedule for schedule in schedules if agent is None or schedule.name in (None, agent)]


def _only(logs: Sequence[ProgressLog]) -> ProgressLog:
    if not logs:
        raise NotSetUp("there is no progress_log table", _SET_UP)
    if len(logs) > 1 and logs[0].name != OWN:
        names = " or ".join(log.name for log in logs)
        raise Unreadable(f"the progress log may be {names}", f"set table {IN_SETTINGS}")
    return logs[0]


def _last_steps(database: Postgres, log: ProgressLog, agent: str | None) -> list[_LastStep]:
    """Of that agent, or of each."""
    column = log.columns.get("agent")
    if column is None:
        return list(_among_the_newest(log, 1).values())
    if not _can_list_agents(log, column):
        return [step for step in _among_the_newest(log, MOST_NOTES).values() if not agent or step.agent == agent]
    known = _among_the_newest(log, _RECENT_ROWS) if _is_quicker_by_key(database, log, column) else {}
    steps = []
    for name in [agent] if agent else _agents_in(database, log, column):
        steps += [known[name]] if name in known else _last_step(database, log, name)
    return steps


def _among_the_newest(log: ProgressLog, most_rows: int) -> dict[str | None, _LastStep]:
    rows = log.timeline.newest(f"{_age_and_step(log)}, {as_text(log.columns.get('agent'))}", most_rows)
    return {name: _LastStep(age, step, name) for age, step, name in reversed(rows)}


def _agents_in(database: Postgres, log: ProgressLog, column: str) -> list[str | None]:
    query = f"SELECT DISTINCT {as_text(column)} FROM {log.table.sql} LIMIT 100"
    if _is_indexed_text(log, column):
        query = _AGENTS.format(agent=as_text(column), table=log.table.sql)
    return [name for (name,) in database.query(query)]


def _can_list_agents(log: ProgressLog, column: str) -> bool:
    return log.timeline.may_read_all or _is_indexed_text(log, column)


def _is_indexed_text(log: ProgressLog, column: str) -> bool:
    """The index of any other type does not serve a comparison as text."""
    return column in log.table.indexed and log.table.columns[column] in ("text", "character varying")


def _is_quicker_by_key(database: Postgres, log: ProgressLog, column: str) -> bool:
    """With no index on the time, `_last_step` reads all of an agent's rows. A serial key leads to the newest."""
    time = log.columns["time"]
    if log.timeline.may_read_all or time in log.table.indexed or not log.timeline.can_seek:
        return False
    return not database.query(_INDEX_BY_AGENT_AND_TIME, [log.table.oid, column, time])


def _unread_part(log: ProgressLog) -> str:
    """An agent that stopped long ago may have no row among the newest."""
    column = log.columns.get("agent")
    if column is None or _can_list_agents(log, column):
        return ""
    return f"; only its newest {MOST_NOTES:,} rows were read, as it is large and has no index on {column}"


def _last_step(database: Postgres, log: ProgressLog, agent: str | None) -> list[_LastStep]:
    """A row dated ahead is left out: it would vouch for the agent until then."""
    time = log.timeline.time
    query = f"""SELECT {_age_and_step(log)} FROM {log.table.sql}
        WHERE {time} <= now() + interval '1 minute' AND {as_text(log.columns["agent"])} = %s
        ORDER BY {time} DESC LIMIT 1"""
    return [_LastStep(age, step, agent) for age, step in database.query(query, [agent])]


def _age_and_step(log: ProgressLog) -> str:
    step = as_text(log.columns.get("step") or log.columns.get("message"))
    return f"extract(epoch FROM clock_timestamp() - {log.timeline.time})::float8 AS age, left({step}, 5000) AS said"
