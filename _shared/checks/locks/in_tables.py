"""Lock rows and logs of locks: ours, and those in the user's own tables. Ages are by the database's clock."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from ...databases.log_tables import (
    TEXTS,
    NotScanned,
    Timeline,
    Usual,
    as_text,
    as_time,
    has_named_columns,
    in_snake_case,
    usual_columns,
)
from ...databases.postgres import Postgres
from ...databases.tables import Table, hides_rows
from ...errors import WrongCall
from .records import Claimant, Lock, State, judge

USUAL = {
    "name": Usual(
        "name lock_name key lock_key agent agent_name agent_id job job_name task task_name resource lock_id worker id"
    ),
    "started": Usual("started_at locked_at acquired_at taken_at running_since held_since claimed_at lock_time"),
    "released": Usual("released_at finished_at ended_at completed_at unlocked_at"),
    "expires": Usual("expires_at expire_at expires lock_until locked_until valid_until lease_until"),
    "held": Usual("locked is_locked running is_running", "boolean|smallint|integer|text"),
    "event": Usual("event event_type action operation status state", "(?!boolean|json|.*int).*"),
    "holder": Usual("holder owner locked_by held_by holder_id owner_id run_id worker_id"),
    "pid": Usual("pid"),
    "host": Usual("host hostname"),
}
_WRITTEN_AT = {"started": Usual("at created_at logged_at occurred_at ts timestamp time updated_at")}
_NAMED_FOR_LOCKS = re.compile(r"^(?!.*clock)(?!(.*_)?(b|un|dead)lock).*lock(?!out|er)|mutex|semaphore")
_NAMED_FOR_PROCESSES = re.compile(r"(^|_)(agent|worker|job|cron|tick|schedul|task|run|distributed|leader|process|shed)")
_NAMED_FOR_THINGS = re.compile(
    r"(^|_)(door|smart|room|gate|bike|device|account|user|login|card|price|rate|seat|period|document|record|edit)s?_"
)
_NAMED_AS_LOG = re.compile(r"_(log|history|event|audit|attempt)s?$")
_OF_A_PROCESS = re.compile(r"pid|host(name)?|run_id|lock_(name|key)|(agent|job|worker|task)(_name)?")
_OF_LOCKING = re.compile(r"lock(ed)?_.*|(is_)?locked|is_running|running_since|acquired_at|lease_.*")
_OF_THE_BUSINESS = re.compile(r"(?!(lock|holder|owner|run|worker|agent|job|tenant)_id).*_id|email|user_?name|reason")
MOST_ROWS = 1000
_HELD = """
SELECT name, owner, extract(epoch FROM clock_timestamp() - started_at)::float8, extract(epoch FROM max_age)::float8,
       pid, host, process_start, pid_space, child_pid, child_start
FROM agent_debug.locks WHERE %(name)s::text IS NULL OR name = %(name)s ORDER BY name"""
_NAMES = """
WITH RECURSIVE names AS (
    SELECT min(name) AS name FROM agent_debug.lock_log
    UNION ALL
    SELECT (SELECT min(name) FROM agent_debug.lock_log WHERE name > n.name) FROM names n WHERE name IS NOT NULL
) SELECT name FROM names WHERE name IS NOT NULL LIMIT %s"""
_SKIPPED = """
SELECT count(*) FROM agent_debug.lock_log WHERE name = %(name)s AND event = 'skip' AND id > coalesce((
    SELECT id FROM agent_debug.lock_log WHERE name = %(name)s AND event IN ('acquire', 'takeover')
    ORDER BY id DESC LIMIT 1), 0)"""

_OWN_EVENTS = """
SELECT e.* FROM unnest(%s::text[]) n, LATERAL (
    SELECT name, at, event, owner, pid::text, host, id FROM agent_debug.lock_log WHERE name = n
    ORDER BY id DESC LIMIT %s
) e WHERE at >= %s ORDER BY id"""


class LockAction(StrEnum):
    SKIP = "skip"
    RELEASE = "release"
    ACQUIRE = "acquire"


# The first that fits, since "not acquired" and "unlocked" hold the words of an acquire.
_EVENT_WORDS = {
    LockAction.SKIP: (
        r"skip|busy|denied|already|contend|block|wait|^not|(acquire|lock).?(fail|timeout)|fail.*(acq|lock)"
    ),
    LockAction.RELEASE: r"releas|unlock|free|idle|done|finish|complet|^end|expire|success|succeed|fail|error",
    LockAction.ACQUIRE: r"acquir|take|took|stole|steal|^lock(ed)?$|held|running|^active|start|claim|grant|obtain",
}


class LockEvent(NamedTuple):
    name: str
    time: datetime
    word: str  # as it is logged
    holder: str | None
    pid: str | None
    host: str | None

    @property
    def kind(self) -> LockAction | None:
        return _kind_of(self.word)


@dataclass(frozen=True)
class Holding:
    name: str
    owner: str
    age: float
    max_age: float  # as its tick was started with
    claimant: Claimant


def holdings(database: Postgres, name: str | None = None) -> list[Holding]:
    rows = database.query(_HELD, {"name": name})
    return [Holding(row[0], row[1], row[2], row[3], Claimant(*row[4:])) for row in rows]


def skipped_ticks(database: Postgres, name: str) -> int:
    return int(database.query(_SKIPPED, {"name": name})[0][0])


def known_names(database: Postgres) -> list[str]:
    return [name for (name,) in database.query(_NAMES, [MOST_ROWS])]


def own_locks(database: Postgres, max_age: float | None) -> Iterator[Lock]:
    place = "agent_debug.locks"
    all_held = holdings(database)
    for held in all_held:
        state, is_stuck, why = judge(held.claimant, held.age, held.max_age if max_age is None else max_age)
        skipped = skipped_ticks(database, held.name)
        yield Lock(held.name, state, "row", place, str(held.claimant), held.age, is_stuck, why, held.owner, skipped)
    for name in sorted(set(known_names(database)) - {held.name for held in all_held}):
        yield Lock(name, State.FREE, "row", place)


def own_events(database: Postgres, since: datetime, most: int) -> list[LockEvent]:
    names = known_names(database)
    rows = database.query(_OWN_EVENTS, [names, most // max(1, len(names)), since])
    return [LockEvent(*row[:-1]) for row in rows]


def is_lock_table(table: Table, options: Mapping[str, Any]) -> bool:
    """Or a log of locks. Accounts, doors and documents are locked too, but by no process."""
    if not has_named_columns(table, options):
        return False
    found = usual_columns(table, USUAL, options)
    relation = in_snake_case(table.relation)
    names = [in_snake_case(column) for column in table.columns]
    has_process = any(map(_OF_A_PROCESS.fullmatch, names))
    is_for_processes = has_process or bool(_NAMED_FOR_PROCESSES.search(relation))
    is_of_business = any(map(_OF_THE_BUSINESS.fullmatch, names))
    if _NAMED_FOR_THINGS.search(relation) and "pid" not in found:
        return False
    if not _NAMED_FOR_LOCKS.search(relation):
        is_locking = any(map(_OF_LOCKING.fullmatch, names)) or "lease" in relation.replace("release", "")
        # A queue has a row for each piece of work, and locks that row.
        has_row_for_each_name = found.get("name", "id") != "id" and found["name"] in table.unique
        return is_locking and has_row_for_each_name and is_for_processes and not is_of_business and "started" in found
    columns = _columns(table, options)
    if "started" not in columns:
        return False
    if is_for_processes:
        return has_process or not is_of_business
    others = set(table.columns) - set(columns.values()) - {"id", "created_at", "updated_at"}
    is_plain = not others and found.get("name", "id") != "id" and ("held" not in found or "holder" in found)
    return not is_of_business and (is_plain or found.get("started") == "started_at")


def _columns(table: Table, options: Mapping[str, Any]) -> dict[str, str]:
    return usual_columns(table, _WRITTEN_AT, {}) | usual_columns(table, USUAL, options)


class UsersTable:
    """A row for each lock, or else a log: a row for each tick, or for each acquire and release."""

    def __init__(self, database: Postgres, table: Table, options: Mapping[str, Any]) -> None:
        self.database = database
        self.table = table
        self.columns = _columns(table, options)
        if "started" not in self.columns:
            raise WrongCall(
                f"{table.name} has no started_at column", "name yours as started_column under [tool.agent-debug.locks]"
            )
        self.timeline = Timeline(database, table, self.columns["started"])

    def is_log(self) -> bool:
        name = self.columns.get("name")
        keys = {*self.table.key, *self.table.unique}
        is_keyed_by_text = any(re.fullmatch(TEXTS, self.table.columns[column]) for column in keys - {"id", "run_id"})
        if is_keyed_by_text and self.columns["started"] not in keys:
            return False
        if self.has_events or _NAMED_AS_LOG.search(in_snake_case(self.table.relation)):
            return True
        sql = f"""SELECT FROM (SELECT {as_text(name)} FROM {self.table.sql} LIMIT %s) t(name)
            GROUP BY name HAVING count(*) > 1"""
        return bool(self.database.query(sql, [MOST_ROWS]))

    def keeps_only_held_locks(self) -> bool:
        """If so, a name that has no row is free."""
        is_emptied = not self.columns.keys() & {"released", "held", "event"} or not self._rows
        return is_emptied and not hides_rows(self.database, self.table)

    def locks(self, max_age: float) -> Iterator[Lock]:
        for name, is_free, word, age, holder, pid, host in self._rows:
            name = name or self.table.relation
            if is_free or _kind_of(word or "") is LockAction.RELEASE:
                yield Lock(name, State.FREE, "row", self.table.name)
            else:
                yield _held(name, self.table.name, age, max_age, holder, pid, host)

    def events(self, since: datetime | None, most: int, now: datetime) -> list[LockEvent]:
        """The oldest first. A row for a whole tick gives its acquire, and its release or expiry."""
        name_column = None if self.columns.get("name") == "id" else self.columns.get("name")
        texts = [name_column, *map(self.columns.get, ("event", "holder", "pid", "host"))]
        ends = f"coalesce({self._time('released')}, {self._time('expires')})"
        held = f"{as_text(self.columns.get('held'))}::boolean"
        columns = f"{self.timeline.time}, {ends}, {held}, {', '.join(map(as_text, texts))}"
        has_row_for_each_tick = "released" in self.columns or not self.has_events
        events = []
        for time, end, is_held, name, word, *holder in reversed(self.timeline.newest(columns, most, since)):
            event = LockEvent(name or self.table.relation, time, word or LockAction.ACQUIRE, *holder)
            has_ended = is_held is False or event.kind is LockAction.RELEASE or (end is not None and end <= now)
            is_release_row = re.search("releas|unlock", event.word) and "released" not in self.columns
            if has_row_for_each_tick and has_ended and event.kind is not LockAction.SKIP and not is_release_row:
                events.append(event._replace(word=LockAction.ACQUIRE))
                event = event._replace(word=LockAction.RELEASE, time=min(end or time, now))
            events.append(event)
        return sorted(events, key=lambda event: event.time)

    @property
    def has_events(self) -> bool:
        return self.columns.get("event", "status") not in ("status", "state")

    def _time(self, field: str) -> str:
        return as_time(self.table, self.columns.get(field))

    @functools.cached_property
    def _rows(self) -> list[tuple[Any, ...]]:
        if not self.timeline.may_read_all and self.database.query(
            f"SELECT FROM {self.table.sql} OFFSET 100000 LIMIT 1"
        ):
            raise NotScanned(f"{self.table.name} was not scanned, as it is large", "name a view of its held locks")
        start = self._time("started")
        held = as_text(self.columns.get("held"))
        is_free = f"coalesce(NOT {held}::boolean, {start} IS NULL OR {self._time('released')} >= {start}, false)"
        is_free += f" OR coalesce({self._time('expires')} < clock_timestamp(), false)"
        name, word, holder, pid, host = (
            as_text(self.columns.get(field)) for field in ("name", "event", "holder", "pid", "host")
        )
        age = f"extract(epoch FROM clock_timestamp() - {start})::float8"
        sql = f"SELECT {name}, {is_free}, {word}, {age}, {holder}, {pid}, {host} FROM {self.table.sql}"
        return self.database.query(f"{sql} ORDER BY 2, 4 DESC LIMIT %s", [MOST_ROWS])


def logged_locks(place: str, events: Sequence[LockEvent], now: datetime, max_age: float) -> Iterator[Lock]:
    """Each lock as its last acquire or release left it."""
    logs_releases = any(event.kind is LockAction.RELEASE for event in events)
    last: dict[str, LockEvent] = {}
    skipped: dict[str, int] = {}
    for event in events:
        if event.kind is LockAction.SKIP:
            skipped[event.name] = skipped.get(event.name, 0) + 1
        elif event.kind is not None:
            last[event.name] = event
            skipped.pop(event.name, None)
    for name, event in last.items():
        if event.kind is LockAction.RELEASE:
            yield Lock(name, State.FREE, "row", place)
            continue
        lock = _held(name, place, (now - event.time).total_seconds(), max_age, event.holder, event.pid, event.host)
        if not logs_releases:
            lock = replace(lock, state=State.UNKNOWN, is_stuck=False, evidence="this log has no release of any lock")
        yield replace(lock, skipped_ticks=skipped.get(name))


@functools.lru_cache(maxsize=256)
def _kind_of(word: str) -> LockAction | None:
    return next((kind for kind, words in _EVENT_WORDS.items() if re.search(words, word.lower())), None)


def _held(
    name: str, place: str, age: float | None, max_age: float, holder: str | None, pid: str | None, host: str | None
) -> Lock:
    claimant = Claimant(int(pid) if pid and pid.isdecimal() else None, host)
    state, is_stuck, why = judge(claimant, age, max_age)
    if claimant.pid and not host and state in (State.DEAD, State.REUSED):
        why = f"on this host {why}, but the row names no host"
        state, is_stuck, _ = judge(Claimant(), age, max_age)
    shown = " ".join(filter(None, (holder, str(claimant)))) or None
    return Lock(name, state, "row", place, shown, age, is_stuck, why)
