"""The actions that flags ask for, in their order. One that fails does not keep the others from being taken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from _shared.display.pages import MARK
from _shared.errors import SkillError
from _shared.files.new import write_page
from _shared.settings import Backend

from . import page
from .agents import Health
from .alerts import Alerter, notify
from .prometheus import write_prometheus
from .stopping import stop_run


@dataclass(frozen=True)
class Actions:
    stop_run: bool
    names_activity: bool  # flags say what was read, so it is one agent's own
    prometheus: str | None
    html: str | None
    on_alert: str | None
    alert_unknown: bool
    state: str | None


def act(
    backend: Backend, actions: Actions, healths: Sequence[Health], data_of: Callable[[Sequence[str]], dict[str, Any]]
) -> tuple[list[str], list[SkillError]]:
    """What was done, and what could not be. `data_of` gives the masked report, with what has been done so far."""
    done: list[str] = []
    return done, take(_each(backend, actions, healths, partial(data_of, done)), done)


def take(actions: Iterable[Callable[[], str | None]], done: list[str]) -> list[SkillError]:
    """Adds to `done` what each says that it did, and gives the errors of those that failed."""
    failures = []
    for action in actions:
        try:
            if outcome := action():
                done.append(outcome)
        except SkillError as error:
            failures.append(error)
    return failures


def _each(
    backend: Backend, actions: Actions, healths: Sequence[Health], data: Callable[[], dict[str, Any]]
) -> Iterator[Callable[[], str | None]]:
    if actions.stop_run:
        is_chosen = len(healths) == 1 and actions.names_activity
        yield from (partial(stop_run, backend, health, is_chosen) for health in healths)
    if actions.prometheus:
        yield partial(write_prometheus, Path(actions.prometheus).absolute(), healths)
    if name := actions.html:
        yield lambda: f"written: {write_page(name, page.render(data()), MARK)}"
    if actions.on_alert:
        alerter = Alerter(backend, actions.on_alert, actions.state)
        yield partial(notify, alerter, healths, data(), actions.alert_unknown)
