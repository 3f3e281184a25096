"""The lines of an application's log as entries: plain text, key=value or JSON, bare or as a container keeps them."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import DAMAGE, WrongCall
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..files.json_stream import parsed
from .tracebacks import Raised, from_frames, tracebacks_in

_LEVELS = {name: name for name in ("TRACE", "DEBUG", "INFO", "NOTICE", "SUCCESS", "WARNING", "ERROR", "CRITICAL")}
_LEVELS |= {"WARN": "WARNING", "EXCEPTION": "ERROR", "FATAL": "CRITICAL"}
_PINO_LEVELS = {10: "TRACE", 20: "DEBUG", 30: "INFO", 40: "WARNING", 50: "ERROR", 60: "CRITICAL"}
_TROUBLE = ("WARNING", "ERROR", "CRITICAL")

_ZONE = r"(?:Z|UTC|GMT|[+-]\d\d:?\d\d)"
_DATE = r"(?:\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}[T ]|[A-Z][a-z]{2} [ \d]\d )"
_TIME = rf"\[?(?P<time>{_DATE}?\d\d:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M)?(?: ?{_ZONE})?)\]?"
_NAMES = "|".join(_LEVELS)
_LEVEL = rf"(?:\[ *(?P<boxed>(?i:{_NAMES})) *\]|(?<![\w.=])(?P<level>{_NAMES})(?![\w.=-]))"
_FIELD = r"(?:\[[^\]]{0,100}\]|[^\s\[|]{1,100}?)[ :|]+(?:- )?"  # a logger, a process or a request's id
_HEADS = (
    re.compile(rf"{_TIME}[ :|,-]*(?P<fields>(?:{_FIELD}){{0,3}}?){_LEVEL}"),
    re.compile(rf"{_LEVEL}(?=[ :|])(?:[ :|-]*{_TIME})?"),
    re.compile(rf"(?P<fields>[\w.]+) +- {_LEVEL}(?= )"),
    re.compile(rf"{_TIME}(?=[ :|])"),
)
_LOGGER = re.compile(
    r"(?P<loguru>[\w.]+):[\w<>]+:\d+ - |\[(?P<boxed>[a-z_][a-z_.]*)\]:? |(?P<marked>[a-z_][a-z_.]*)(?: +[-|] |:(?!//))"
    r"|(?P<dotted>[a-z_]\w*(?:\.[a-z_]\w*)+)(?::| +(?:[-|] )?)"
)
_LOGGER_ALONE = re.compile(r"[A-Za-z_][A-Za-z_.]*")
_HAS_ZONE = re.compile(rf"(?:{_ZONE}|^[\d.]+)$")
_WHOLE_SECONDS = re.compile(r":\d\d:\d\d(?![.,\d])|^\d{10}$")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_SERVICE = re.compile(r"([a-z][\w.-]*) +\|(?: |$)")  # docker compose logs
_CONTAINER_TIME = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}(?:Z|[+-]\d\d:\d\d))(?: |$)(?:std(?:out|err) [FP] ?)?")
_PAIR = re.compile(r"""(?<![\w.@-])([\w.@-]+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\S*)""")
_ESCAPE = re.compile(r"""\\([n'"\\])""")

_TIME_KEYS = ("timestamp", "time", "asctime", "@timestamp", "ts", "datetime", "created")
_LEVEL_KEYS = ("level", "levelname", "severity", "log.level", "log_level", "lvl")
_LOGGER_KEYS = ("logger", "logger_name", "name")
_MESSAGE_KEYS = ("message", "msg", "event")
_TRACEBACK_KEYS = ("exception", "exc_info", "exc_text", "traceback", "stack_trace", "stack", "err", "error")
LONGEST_MESSAGE = 20_000  # characters, past which no line is added and no id is looked for
_MOST_LINES = 5000  # of one entry
_MOST_LINES_BEFORE_A_TRACEBACK = 20
_MOST_WAITING = 10_000  # entries without a time, for the next that has one


class Stamp(NamedTuple):
    seconds: float  # since the epoch; without a zone, as if it were UTC
    has_zone: bool
    grain: float  # how much later it may really have been


@dataclass(slots=True)
class Entry:
    file: str
    line: int | None  # None where the start of the file was not read
    time: Stamp | None = None
    level: str | None = None
    logger: str | None = None
    message: str = ""  # with its other fields after it, as key=value
    traceback: Raised | None = None
    # Of one with no time, those of the nearest entries that have one
    after: Stamp | None = None
    before: Stamp | None = None

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def is_trouble(self) -> bool:
        return self.level in _TROUBLE or self.traceback is not None


class _Line(NamedTuple):
    number: int | None
    text: str
    time: Stamp | None  # at which its container's runtime took it


@dataclass
class _Group:
    """A line that begins an entry, and those up to the next such."""

    head: Entry | None
    rest: list[_Line] = field(default_factory=list)


def entries_in(file: str, lines: Iterable[str], first_number: int | None = 1) -> Iterator[Entry]:
    """The lines have no line ends. Those of one service keep their order."""
    return _with_times_around(entry for group in _groups(file, lines, first_number) for entry in _entries(file, group))


def entry_begun_by(line: str) -> Entry | None:
    return next((_head("", unwrapped) for _, unwrapped in _unwrapped([line], None)), None)


def _groups(file: str, lines: Iterable[str], first_number: int | None) -> Iterator[_Group]:
    groups: dict[str, _Group] = {}  # by service, since their lines are mixed
    latest = ""
    for service, line in _unwrapped(lines, first_number):
        service = latest = service or latest
        head = _head(file, line)
        group = groups.get(service)
        if head is None and group and len(group.rest) < _MOST_LINES:
            group.rest.append(line)
            continue
        if group:
            yield groups.pop(service)
        groups[service] = _Group(head, [] if head else [line])
    yield from groups.values()


def _unwrapped(lines: Iterable[str], first_number: int | None) -> Iterator[tuple[str, _Line]]:
    """Each with the service or the stream that wrote it."""
    unfinished = ""  # Docker cuts a long line in parts
    for place, text in enumerate(lines):
        service = ""
        time = None
        if text.startswith('{"log":') and isinstance(record := parsed(text), dict) and "stream" in record:
            service = str(record["stream"])
            time = _stamp(record.get("time"))
            text = unfinished + str(record["log"])
            unfinished = "" if text.endswith("\n") else text
            if unfinished:
                continue
        text = (_COLOUR.sub("", text) if "\x1b" in text else text).rstrip("\r\n").replace("\xa0", " ")
        if prefix := _SERVICE.match(text):
            service = prefix[1]
            text = text[prefix.end() :]
        if prefix := _CONTAINER_TIME.match(text):
            time = _stamp(prefix[1])
            text = text[prefix.end() :]
        yield service, _Line(first_number and first_number + place, text, time)


def _entries(file: str, group: _Group) -> Iterator[Entry]:
    """What is printed, or raised and never caught, is no part of the entry that happens to stand above it."""
    entry = group.head
    if entry and not group.rest:
        yield entry
        return
    tracebacks = tracebacks_in([line.text for line in group.rest])
    first = min(tracebacks, default=len(group.rest))
    between = group.rest[:first]
    if entry and tracebacks and _may_own_a_traceback(entry, len(between)):
        entry.message = "\n".join([entry.message, *(line.text for line in between)]).rstrip()
        entry.traceback = tracebacks.pop(first)
        between = []
    for line in between:
        if entry and line.text[:1] in " \t":
            entry.message += f"\n{line.text}".rstrip() if len(entry.message) < LONGEST_MESSAGE else ""
        elif line.text:
            yield from filter(None, [entry])
            entry = Entry(file, line.number, line.time, message=line.text)
    yield from filter(None, [entry])
    for place, raised in tracebacks.items():
        yield Entry(file, group.rest[place].number, group.rest[place].time, traceback=raised)


def _may_own_a_traceback(entry: Entry, lines_between: int) -> bool:
    if entry.traceback:
        return False
    if entry.level in ("ERROR", "CRITICAL"):
        return lines_between <= _MOST_LINES_BEFORE_A_TRACEBACK
    return entry.level in ("WARNING", None) and not lines_between


def _with_times_around(entries: Iterable[Entry]) -> Iterator[Entry]:
    latest = None
    waiting: list[Entry] = []
    for entry in entries:
        if entry.time or len(waiting) >= _MOST_WAITING:
            for earlier in waiting:
                earlier.before = entry.time
            yield from waiting
            waiting = []
        if entry.time:
            latest = entry.time
            yield entry
        else:
            entry.after = latest
            waiting.append(entry)
    yield from waiting


def _head(file: str, line: _Line) -> Entry | None:
    text = line.text
    if text[:1] in " \t":
        return None
    entry = Entry(file, line.number)
    if text.startswith("{"):
        is_head = isinstance(record := parsed(text), dict) and _read_fields(entry, _without_loguru_wrapping(record))
    else:
        is_head = _read_pairs(entry, text) if _PAIR.match(text) else _read_plain(entry, text)
    entry.time = line.time or entry.time
    return entry if is_head else None


def _read_plain(entry: Entry, text: str) -> bool:
    found = next(filter(None, (head.match(text) for head in _HEADS)), None)
    if found is None:
        return False
    parts = found.groupdict()
    entry.time = _stamp(parts.get("time"))
    entry.level = _LEVELS.get((parts.get("level") or parts.get("boxed") or "").upper())
    fields = (parts.get("fields") or "").strip(" :|-")
    message = text[found.end() :].lstrip(" :|-")
    if _LOGGER_ALONE.fullmatch(fields):
        entry.logger = fields
        fields = ""
    elif logger := _LOGGER.match(message):
        entry.logger = logger[logger.lastgroup or 0]
        message = message[logger.end() :]
    entry.message = f"{fields} {message.strip()}".strip()
    return True


def _read_pairs(entry: Entry, text: str) -> bool:
    return _read_fields(entry, {key: _unquoted(value) for key, value in _PAIR.findall(text)})


def _unquoted(value: str) -> str:
    if value[:1] not in ("'", '"'):
        return value
    return _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], value[1:-1])


def _without_loguru_wrapping(document: dict[str, Any]) -> dict[str, Any]:
    match document:
        case {"text": text, "record": {"time": {"repr": time}, "level": {"name": level}, "extra": {**extra}} as record}:
            fields = {"timestamp": time, "level": level, "logger": record.get("name"), "message": record.get("message")}
            fields["exception"] = text if record.get("exception") else None
            return {str(key): value for key, value in extra.items()} | fields
    return document


def _read_fields(entry: Entry, fields: dict[str, Any]) -> bool:
    level = _take(fields, _LEVEL_KEYS, (str, int))
    entry.level = _PINO_LEVELS.get(level) or _LEVELS.get(str(level).strip().upper())
    message = _take(fields, _MESSAGE_KEYS, (str,))
    for key in _TRACEBACK_KEYS:
        if not entry.traceback and (raised := _traceback_of(fields.get(key))):
            entry.traceback = raised
            del fields[key]
    if message is None and not (entry.level and (entry.traceback or fields.keys() & _TIME_KEYS)):
        return False
    lines = (message or "").split("\n")
    if not entry.traceback and (inside := tracebacks_in(lines)):
        entry.traceback = inside[min(inside)]
        lines = lines[: min(inside)]
    entry.time = _stamp(_take(fields, _TIME_KEYS, (str, int, float)))
    entry.logger = _take(fields, _LOGGER_KEYS, (str,))
    pairs = [f"{key}={_spelled(value)}" for key, value in fields.items() if value is not None]
    entry.message = " ".join(["\n".join(lines), *pairs]).strip()
    return True


def _take(fields: dict[str, Any], keys: Sequence[str], kinds: tuple[type, ...]) -> Any:
    return next((fields.pop(key) for key in keys if isinstance(fields.get(key), kinds)), None)


def _spelled(value: Any) -> str:
    is_one_word = isinstance(value, str) and len(value.split()) == 1
    return str(value) if is_one_word else json.dumps(value, ensure_ascii=False)


def _traceback_of(value: Any) -> Raised | None:
    if isinstance(value, Mapping):
        value = value.get("stack") or value.get("stack_trace")
    if isinstance(value, list) and all(isinstance(piece, str) for piece in value):
        value = "\n".join(value)
    if isinstance(value, str):
        return next(iter(tracebacks_in(_COLOUR.sub("", value).split("\n")).values()), None)
    with contextlib.suppress(*DAMAGE):
        return from_frames(value) if value else None
    return None


def _stamp(value: Any) -> Stamp | None:
    """None also for a time with no year, and a date whose day and month cannot be told apart."""
    if value is None:
        return None
    text = str(value)
    with contextlib.suppress(WrongCall, *DAMAGE):
        seconds = Dates(Coverage()).seconds(text, "")
        if seconds is not None and math.isfinite(seconds):
            return Stamp(seconds, bool(_HAS_ZONE.search(text)), 1 if _WHOLE_SECONDS.search(text) else 0.001)
    return None
