"""What a report says of the guard: which level held, what was stopped, and what could not be seen."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any, TypeVar

from ...display import Display
from ...display.text import BriefLabel, listed
from ...errors import SkillError
from ...host.forked import in_child
from .state import guard

T = TypeVar("T")

KERNEL, HOOKS = "kernel", "audit hooks"
_MOST_LINES = 12
# Native packages that only compute, or whose way out the guard has patched.
_ACCOUNTED_FOR = {
    *("_cffi_backend", "_ruamel_yaml", "aiohttp", "bcrypt", "charset_normalizer", "Crypto", "cryptography"),
    *("frozenlist", "google", "greenlet", "httptools", "jiter", "markupsafe", "meteorjson", "msgpack", "multidict"),
    *("numpy", "orjson", "ormsgpack", "propcache", "psutil", "pydantic_core", "regex", "rpds", "sqlalchemy"),
    *("tiktoken", "tornado", "uuid_utils", "websocket", "websockets", "wrapt", "xxhash", "yaml", "yarl", "zstandard"),
    *("asyncpg", "grpc", "psycopg2", "psycopg_binary", "psycopg_c", "uvloop"),
}


@dataclass(frozen=True)
class Account:
    files: str  # the level that held them
    network: str
    network_was_open: bool
    stopped: list[str]
    unseen: list[str]

    def lines(self, display: Display) -> list[str]:
        levels = f"{self.files}" if self.files == self.network else f"files: {self.files}; network: {self.network}"
        opened = "; the network was open to the backend's reader or import" if self.network_was_open else ""
        lines = [f"guard: on ({levels}){opened}"]
        if self.files == self.network == KERNEL and not (self.network_was_open or self.stopped or self.unseen):
            return [BriefLabel(lines[0]), BriefLabel("stopped: none")]
        attempts = Counter(self.stopped).most_common()
        for what, count in attempts[:_MOST_LINES]:
            lines.append(f"stopped: {display.text(what, 200)}{f' x{count}' if count > 1 else ''}")
        if len(attempts) > _MOST_LINES:
            lines.append(f"stopped: … {len(attempts) - _MOST_LINES:,} more; --json has them all")
        if not attempts:
            lines.append("stopped: unknown (nothing in Python code)" if self.unseen else "stopped: none")
        if self.unseen:
            fate = "held by the kernel" if self.files == self.network == KERNEL else "not held in full"
            lines.append(f"unseen: {listed([display.text(it, 100) for it in self.unseen])} ({fate})")
        return lines

    def data(self) -> dict[str, Any]:
        levels = {"files": self.files, "network": self.network, "network_was_open": self.network_was_open}
        return {"guard": {**levels, "unseen": self.unseen}, "stopped": self.stopped}


_of_children: list[Account] = []


def in_guarded_child(work: Callable[[], T]) -> T:
    """For work that may run the backend's code, after which a process cannot write. Its account becomes ours."""

    def attempt() -> tuple[T | SkillError, Account | None]:
        try:
            return work(), account()
        except SkillError as error:
            return error, account()

    outcome, ran = in_child(attempt, guard.tidy_up)
    adopt(ran)
    if isinstance(outcome, SkillError):
        raise outcome
    return outcome


def adopt(of_child: Account | None) -> None:
    if of_child and of_child not in _of_children:
        _of_children.append(of_child)


def account() -> Account | None:
    """None if no code of the backend's ran under the guard."""
    if not guard.is_on:
        return _combined(_of_children) if _of_children else None
    native = [f"native code in {name}" for name in _native_packages()]
    return Account(
        files=KERNEL if guard.kernel_holds_files else HOOKS,
        network=KERNEL if guard.kernel_holds_network else HOOKS,
        network_was_open=guard.was_open,
        stopped=list(guard.stopped),
        unseen=list(dict.fromkeys([*guard.unseen, *native])),
    )


def guard_lines(display: Display) -> list[str]:
    return ran.lines(display) if (ran := account()) else []


def guard_data(display: Display) -> dict[str, Any]:
    return display.record(ran.data()) if (ran := account()) else {}


def _combined(parts: list[Account]) -> Account:
    """Child processes have mostly imported the same code, so each attempt is named once."""
    return Account(
        files=KERNEL if all(part.files == KERNEL for part in parts) else HOOKS,
        network=KERNEL if all(part.network == KERNEL for part in parts) else HOOKS,
        network_was_open=any(part.network_was_open for part in parts),
        stopped=list(dict.fromkeys(what for part in parts for what in part.stopped)),
        unseen=list(dict.fromkeys(what for part in parts for what in part.unseen)),
    )


def _native_packages() -> list[str]:
    packages = set()
    for module in list(sys.modules.values()):
        about = vars(module) if type(module) is ModuleType else {}
        name, file = str(about.get("__name__")), str(about.get("__file__"))
        if file.endswith(tuple(EXTENSION_SUFFIXES)) and not name.endswith("__mypyc"):
            packages.add(name.partition(".")[0])
    return sorted(packages - _ACCOUNTED_FOR - sys.stdlib_module_names)
