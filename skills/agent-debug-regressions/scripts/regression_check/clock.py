"""Gives the user's own code the time of the replayed step. Libraries keep the real clock, and so their timeouts."""

import ast
import builtins
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from time import monotonic
from types import BuiltinFunctionType
from typing import Any

from .marks import TYPE_FIELDS

_SWAP = "__agent_debug_clock__"
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class _Setting:
    moment: datetime
    set_at: float


_setting: _Setting | None = None


def set_clock(moment: datetime) -> None:
    """Only whole seconds pass from then on: two versions read the same time, and a wait for a deadline still ends."""
    global _setting
    _setting = _Setting(moment.astimezone(UTC), monotonic())


def with_clock(tree: ast.Module) -> ast.Module:
    """Changes the tree, so that whatever has the name of a clock is looked at when it is fetched or imported."""
    setattr(builtins, _SWAP, _swapped)
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        for name, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            nodes = [child for child in children if isinstance(child, ast.AST)]
            if name in TYPE_FIELDS:  # `datetime.time` is a type there, but `Field(default_factory=...)` is code
                pending += [part for child in nodes for part in ast.walk(child) if isinstance(part, ast.keyword)]
            elif nodes and name != "pattern":
                pending += nodes
                children = [new for child in children for new in _in_place_of(child, node)]
                setattr(node, name, children if isinstance(value, list) else children[0])
    return tree


def _in_place_of(node: Any, parent: ast.AST) -> list[Any]:
    match node:
        # A longer path such as `self.time.graph` stays whole, since LangGraph follows it to find subgraphs.
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _NAMES and not isinstance(parent, ast.Attribute):
            return [_swap_of(node)]
        case ast.Call(func=ast.Name(id="getattr")):
            return [_swap_of(node)]
        case ast.ImportFrom(module="time", names=[ast.alias(name="*")]):
            return [node, *(_rebinding(name, node) for name in _OF_TIME)]
        case ast.ImportFrom(names=aliases):
            return [node, *(_rebinding(alias.asname or alias.name, node) for alias in aliases if alias.name in _NAMES)]
    return [node]


def _swap_of(value: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(_SWAP, ast.Load()), value)
    return ast.copy_location(ast.Call(function, [value], []), value)


def _rebinding(name: str, beside: ast.stmt) -> ast.stmt:
    target = ast.copy_location(ast.Name(name, ast.Store()), beside)
    value = ast.copy_location(ast.Name(name, ast.Load()), beside)
    return ast.copy_location(ast.Assign([target], _swap_of(value)), beside)


def _swapped(value: Any) -> Any:
    if type(value) is not BuiltinFunctionType:
        return value
    owner = value.__self__
    if owner is time and value.__name__ in _OF_TIME:
        return _Clock(value)
    if isinstance(owner, type) and issubclass(owner, date) and value.__name__ in _OF_DATES:
        return _Clock(value)
    return value


@dataclass(frozen=True)
class _Clock:
    """Not a function, which as a class's attribute would become a method where the real one does not."""

    real: Any

    @property
    def __name__(self) -> str:
        return str(self.real.__name__)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self.real.__self__ is time:
            return _OF_TIME[self.__name__](*arguments, **options)
        return _OF_DATES[self.__name__](self.real.__self__, *arguments, **options)


def _since_epoch() -> timedelta:
    if _setting is None:
        return datetime.now(UTC) - _EPOCH
    return _setting.moment - _EPOCH + timedelta(seconds=int(monotonic() - _setting.set_at))


def _seconds() -> float:
    return _since_epoch().total_seconds()


def _nanoseconds() -> int:
    return _since_epoch() // timedelta(microseconds=1) * 1000


def _now(kind: type[datetime], tz: tzinfo | None = None) -> datetime:
    return kind.fromtimestamp(_seconds(), tz)


_COUNTERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_OF_TIME: dict[str, Any] = {
    **dict.fromkeys(_COUNTERS, _seconds),
    **dict.fromkeys((f"{name}_ns" for name in _COUNTERS), _nanoseconds),
    "clock_gettime": lambda clock: _seconds(),
    "clock_gettime_ns": lambda clock: _nanoseconds(),
    "localtime": lambda seconds=None: time.localtime(_seconds() if seconds is None else seconds),
    "gmtime": lambda seconds=None: time.gmtime(_seconds() if seconds is None else seconds),
    "ctime": lambda seconds=None: time.ctime(_seconds() if seconds is None else seconds),
    "asctime": lambda parts=None: time.asctime(parts or time.localtime(_seconds())),
    "strftime": lambda form, parts=None: time.strftime(form, parts or time.localtime(_seconds())),
}
_OF_DATES: dict[str, Callable[..., Any]] = {
    "now": _now,
    "utcnow": lambda kind: _now(kind, UTC).replace(tzinfo=None),
    "today": lambda kind: kind.fromtimestamp(_seconds()),
}
_NAMES = {*_OF_TIME, *_OF_DATES, "default_timer"}  # timeit's name for perf_counter
