"""Postgres advisory locks, and sessions that others wait for."""

from collections.abc import Iterator

from ...databases.postgres import Postgres
from ...display.text import counted
from .records import Lock, held_state

_SESSION = """a.pid, usename::text, application_name, state, left(query, 5000),
extract(epoch FROM clock_timestamp() - backend_start)::float8"""
# A failed pg_try_advisory_lock leaves nobody waiting, so only pg_locks shows its holder.
_ADVISORY = f"""
SELECT CASE objsubid WHEN 1 THEN ((classid::bigint << 32) | objid::bigint)::text
                     ELSE classid::int || ',' || objid::int END,
       count(*) FILTER (WHERE NOT granted) OVER (PARTITION BY classid, objid, objsubid), granted,
       CASE WHEN state <> 'active' THEN extract(epoch FROM clock_timestamp() - state_change)::float8 END, {_SESSION}
FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_BLOCKERS = f"""
SELECT b.blocker, waiting, extract(epoch FROM clock_timestamp() - xact_start)::float8, {_SESSION}
FROM (
    SELECT blocker, count(*) AS waiting
    FROM (SELECT DISTINCT pid FROM pg_locks WHERE NOT granted AND locktype <> 'advisory') w
    JOIN pg_stat_activity USING (pid), unnest(pg_blocking_pids(pid)) blocker
    WHERE datname = current_database() GROUP BY 1
) b LEFT JOIN pg_stat_activity a ON a.pid = blocker"""
_HIDDEN = "this role cannot see that session's times; GRANT pg_read_all_stats lets it"


def session_locks(database: Postgres, max_age: float) -> Iterator[Lock]:
    for key, waiting, is_granted, idle, *session, connected in database.query(_ADVISORY):
        if not is_granted:
            continue
        # Postgres keeps no time for it: it was taken after the session began, and before it last fell idle.
        is_overdue = idle is not None and idle > max_age
        if is_overdue:
            why = "its session has been idle that long"
        elif connected is None:
            why = _HIDDEN
        else:
            why = f"the age is a lower bound; its session began {connected:,.0f} s ago"
        why += f"; {waiting} waiting" if waiting else ""
        age = None if connected is None else idle or 0.0
        yield Lock(key, held_state(is_overdue), "advisory", "pg_locks", _holder(*session), age, is_overdue, why)
    for blocker, waiting, age, *session, _ in database.query(_BLOCKERS):
        is_overdue = age is not None and age > max_age
        of_age = _HIDDEN if age is None else "the age is its transaction's"
        why = f"it blocks {counted(waiting, 'session')}; {of_age}"
        name = f"session {blocker}" if blocker else "a prepared transaction"
        yield Lock(name, held_state(is_overdue), "session", "pg_stat_activity", _holder(*session), age, is_overdue, why)


def _holder(pid: int | None, user: str | None, application: str | None, state: str | None, query: str | None) -> str:
    doing = f", {state}, last query: {query}" if state else ""
    return f"backend pid {pid}, role {user}{f', application {application}' if application else ''}{doing}"
