"""One thread with several users: each may have been shown what the others said."""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.rules import Rules
from _shared.display.secret_names import words_of
from _shared.display.wording import Id, Listed, Pair, Text
from _shared.events.records import USER, Event
from _shared.events.threads import Thread

from .leads import Lead, NotChecked, Sighting, Sightings, Weight
from .occasions import Occasions
from .records import Records

_OWNERS = "user|enduser|customer|client|account|member|owner|sender|caller|tenant|org|organi[sz]ation|subscriber"
# user, userId, enduser.id, langgraph_auth_user_id, from_email; but not user_agent or client_request_id.
_NAMES_A_USER = re.compile(rf"(.+_)?(({_OWNERS})(_(id|uuid|key|no|number|ref|name))?|username|userid|e?mail|uid)")
_ANONYMOUS = re.compile(r"(?i)(anon|guest|unknown|none$|null$)")
_USUAL_SHARE = 0.4  # of the threads with several turns: then they are meant to be shared, as in a team's channel
_FEWEST_USUAL = 8
_EXAMPLES = 10


class UsersOfThread(NamedTuple):
    key: str  # of the metadata
    thread_id: str
    turn: int  # in which the second user came; or else the last
    time: float | None
    turns: int
    users: list[str] | None  # if there are several


@lru_cache(maxsize=1000)
def _names_a_user(key: str) -> bool:
    return _NAMES_A_USER.fullmatch(words_of(key)) is not None


def _users_of(thread: Thread, _rules: Rules) -> Iterator[UsersOfThread]:
    """Only a user's own input counts: whoever approves a step resumes the run under their own name."""
    inputs = [event for event in thread.events if event.kind == USER and event.metadata]
    keys = dict.fromkeys(key for event in inputs for key in event.metadata or ())
    for key in (key for key in keys if _names_a_user(str(key))):
        users = [(str(value), event) for event in inputs if (value := (event.metadata or {}).get(key))]
        firsts: dict[str, tuple[str, Event]] = {}
        for user, event in users:
            if not _ANONYMOUS.match(user):
                firsts.setdefault(user.casefold(), (user, event))
        named = [user for user, _event in firsts.values()]
        event = list(firsts.values())[1][1] if len(named) > 1 else inputs[-1]
        several = named if len(named) > 1 else None
        yield UsersOfThread(str(key), thread.id, event.turn, event.time, len(users), several)


USERS = Table("users", UsersOfThread, _users_of)


def several_users(records: Records) -> Iterator[Lead | NotChecked]:
    facts = records.facts
    if not facts.row("SELECT 1 FROM users"):
        yield NotChecked("no run's metadata names a user")
    longer = "FROM users WHERE turns > 1"
    for (key,) in facts.rows(f"SELECT key {longer} GROUP BY 1 HAVING count(users) ORDER BY min(rowid)"):
        rows = itertools.starmap(UsersOfThread, facts.rows(f"SELECT * {longer} AND key = ? AND users NOT NULL", key))
        shared = sorted(rows, key=lambda row: row.time or 0, reverse=True)
        threads = Sightings(facts.rows(f"SELECT thread_id, turn, time {longer} AND key = ?", key))
        tally = Occasions(records, "longer thread", threads).tally(map(_sighting, shared))
        is_meant = not tally.onset and tally.share >= _USUAL_SHARE and len(shared) >= _FEWEST_USUAL
        yield tally.lead(
            kind="several users",
            key=key,
            weight=Weight.STEADY if is_meant else Weight.UNTRUE,
            summary=Text("one thread has several users, by {:.60}", key),
            names=[],
            evidence=[
                Text("{}: {}", Id(row.thread_id), Listed((Pair(key, user, 60) for user in row.users), 120))
                for row in shared[:_EXAMPLES]
                if row.users
            ],
            skill=records.transcript(shared[0].thread_id),
        )


def _sighting(row: UsersOfThread) -> Sighting:
    return Sighting(row.thread_id, row.turn, row.time)
