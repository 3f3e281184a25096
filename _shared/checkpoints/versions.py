"""Tokens that change when a thread does, for the stores that have no quicker way to tell."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from ..events.coverage import Coverage
from ..events.threads import Thread
from ..times import aware

_SETTLED = timedelta(seconds=2)  # a store may round its times to a second


def digest_of(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode(errors="backslashreplace")).hexdigest()[:32]


def versions_by_time(
    times: Mapping[str, datetime | None], read: Callable[[Sequence[str], Coverage], Iterable[Thread]]
) -> dict[str, str]:
    """A thread's last activity. One that has no time, or may yet change within the same one, is read."""
    settled = datetime.now(UTC) - _SETTLED
    versions = {thread_id: time.isoformat() for thread_id, time in times.items() if time and aware(time) < settled}
    others = [thread_id for thread_id in times if thread_id not in versions]
    return versions | {thread.id: digest_of(thread) for thread in read(others, Coverage())}
