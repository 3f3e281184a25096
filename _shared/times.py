"""Durations and instants, read and written one way."""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from .errors import WrongCall

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_EPOCH = datetime(1970, 1, 1)
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d+)?")
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|[wdhms])\s*")


class Period(NamedTuple):
    """In seconds since 1970. An end that is not given is open."""

    start: float = -math.inf
    end: float = math.inf

    def meets(self, other: "Period") -> bool:
        return self.start <= other.end and other.start <= self.end

    def distance(self, other: "Period") -> float:
        return max(0.0, self.start - other.end, other.start - self.end)


def duration(text: str) -> timedelta:
    """`90s`, `15m`, `1h30m`, `2d`; a bare number is seconds."""
    spelled = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", spelled):
        spelled += "s"
    if not spelled or _PART.sub("", spelled):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 1h30m or 2d")
    try:
        return timedelta(seconds=sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelled)))
    except OverflowError:
        raise ValueError(f"{text!r} is too long a duration") from None


def setting_seconds(spelled: str | None, name: str) -> float | None:
    try:
        return None if spelled is None else duration(spelled).total_seconds()
    except ValueError as error:
        raise WrongCall(f"{name}: {error}", "correct that setting") from None


def instant(text: str) -> datetime:
    """A duration ago (`2h`), or an ISO date or time, which is UTC unless it names a zone."""
    try:
        if _PART.match(text.strip().lower()):
            return datetime.now(UTC) - duration(text)
        return aware(datetime.fromisoformat(text.strip()))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is neither an age such as 2h nor a time such as 2026-03-31T15:00Z") from None


def zone(name: str) -> tzinfo:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (ValueError, LookupError, OSError):
        raise WrongCall(f"there is no time zone {name!r}", "write it like Europe/Berlin or UTC") from None


def aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def epoch_seconds(moment: datetime | None) -> float | None:
    if moment is None:
        return None
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def from_epoch(seconds: float | None) -> datetime | None:
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return None


def stored_time(value: Any) -> datetime | None:
    """A datetime, ISO text, or epoch seconds down to nanoseconds. A time without a zone stays without one."""
    try:
        if isinstance(value, str):
            if not _EPOCH_TEXT.fullmatch(value):
                return datetime.fromisoformat(value.strip().replace(" UTC", "Z"))
            value = float(value)
        if isinstance(value, int | float):
            while 1e11 < value < 1e20:
                value /= 1000
            return datetime.fromtimestamp(value, UTC)
    except (ValueError, OverflowError, OSError):
        return None
    return value if isinstance(value, datetime) else None


def timestamp(moment: datetime | None) -> str:
    if moment is None:
        return "unknown time"
    return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat(timespec="seconds")


def span(seconds: float) -> str:
    """The two largest units of a length of time: `3h05m`."""
    whole = int(seconds)
    for large, small in ("dh", "hm", "ms"):
        if whole >= _UNITS[large]:
            return f"{whole // _UNITS[large]}{large}{whole % _UNITS[large] // _UNITS[small]:02}{small}"
    return f"{whole}s"


def elapsed(seconds: float | None) -> str:
    """As `span`, with a finer grain for what is short."""
    if seconds is None:
        return "unknown"
    return (
        f"{seconds * 1000:.{seconds < 0.01:d}f}ms"
        if seconds < 1
        else f"{seconds:.1f}s"
        if seconds < 60
        else span(seconds)
    )


def age(moment: datetime | None) -> str:
    if moment is None or moment.tzinfo is None:
        return "age unknown"
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return f"{span(seconds)} ago" if seconds > -1 else f"{span(-seconds)} in the future"
