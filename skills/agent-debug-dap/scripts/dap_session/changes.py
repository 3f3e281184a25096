"""What a step changed in a frame's variables, inside containers too."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from _shared.display import secret_names

from .adapters import probe
from .inspection import Inspector
from .protocol import Message, NoReply, Refused
from .views import Change

_PATIENCE = 2.0
_MOST_EXPANSIONS = 40
_MOST_PARTS = 10
_GONE = "(removed)"


@dataclass
class Seen:
    """The locals at a stop."""

    place: tuple[object, ...]
    frame_id: int
    variables: dict[str, Message]
    leaves: dict[str, dict[str, str]] = field(default_factory=dict)  # for each variable, its values by their paths
    not_compared: set[str] = field(default_factory=set)  # variables that were too large or too deep

    def look_inside(self, look: Inspector) -> None:
        """Only around a step, since it takes time."""
        if self.leaves:
            return
        look = look.within(_PATIENCE)
        self.not_compared = {name for name, item in self.variables.items() if item.get("variablesReference")}
        with contextlib.suppress(NoReply, Refused):
            if look.adapter.can_be_probed:
                answer = probe.answer(look.ask, "values.leaves", frame_id=self.frame_id, with_locals=True)
                self.leaves = answer["values"]
                self.not_compared = set(answer["cut"])
            else:
                self._expand(look)

    def _expand(self, look: Inspector) -> None:
        pending = [(name, name, item) for name, item in self.variables.items()]
        leaves: dict[str, dict[str, str]] = {name: {} for name in self.variables}
        expansions = 0
        cut = set()
        while pending:
            name, path, item = pending.pop(0)
            is_container = bool(item.get("variablesReference"))
            if is_container and expansions < _MOST_EXPANSIONS:
                expansions += 1
                children = look.children(item, self.frame_id, 0)
                pending += [(name, _joined(path, child["name"]), child) for child in children.items]
                is_container = children.total != len(children.items)
                leaves[name][path] = "..."
            else:
                leaves[name][path] = item.get("value", "")
            if is_container:
                cut.add(name)
        self.leaves = leaves
        self.not_compared = cut


def changes(before: Seen, after: Seen, look: Inspector) -> Iterator[Change]:
    def shown(path: str, value: str, kind: str | None = None) -> str:
        is_secret = any(secret_names.is_secret(name, value) for name in re.findall(r"[\w-]+", path)[1:])
        return look.variable({"name": path, "value": value, "type": kind}, None, is_secret=is_secret).value

    for name, item in after.variables.items():
        new = shown(name, item.get("value", ""), item.get("type"))
        if name not in before.variables:
            yield Change(name, None, new)
            continue
        old = before.variables[name].get("value", "")
        is_whole = name not in before.not_compared | after.not_compared
        inside = _parts(name, before.leaves.get(name), after.leaves.get(name), is_whole)
        shown_inside = inside if len(inside) <= _MOST_PARTS and not look.hides(item) else []
        parts = [
            Change(path, None if was is None else shown(path, was), _GONE if now is None else shown(path, now))
            for path, was, now in shown_inside
        ]
        if inside or _differ(old, item.get("value", "")):
            yield Change(name, shown(name, old, item.get("type")), new, parts)


def _parts(
    name: str, old: dict[str, str] | None, new: dict[str, str] | None, is_whole: bool
) -> list[tuple[str, str | None, str | None]]:
    """The outermost paths below a variable that differ. If a side is cut, a path that it lacks proves nothing."""
    if old is None or new is None:
        return []
    found: dict[str, tuple[str, str | None, str | None]] = {}
    for path in new | old:
        was = old.get(path)
        now = new.get(path)
        differs = is_whole if was is None or now is None else _differ(was, now)
        outer = (path[: mark.start()] for mark in re.finditer(r"[.\[]", path))
        if path != name and differs and not any(above in found for above in outer):
            found[path] = path, was, now
    return list(found.values())


def _joined(path: str, child: str) -> str:
    return f"{path}.{child}" if child.isidentifier() else f"{path}[{child.strip('[]')}]"


def _differ(old: str, new: str) -> bool:
    """lldb ends a summary with ... when its time for one is up, so the same value may be cut anywhere."""
    shorter, longer = sorted((old, new), key=lambda text: len(text.removesuffix(", ...}")) - text.endswith("...}"))
    return old != new and not (
        shorter.endswith("...}") and longer.startswith(shorter.removesuffix("...}").rstrip(", "))
    )
