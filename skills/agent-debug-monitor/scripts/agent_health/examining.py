"""Every check, for each agent."""

import dataclasses
from collections.abc import Mapping
from functools import partial

from _shared.backend.guard.account import in_guarded_child
from _shared.errors import SkillError
from _shared.host.forked import in_child
from _shared.settings import Backend

from .agents import UNKNOWN, Check, Health, Question, find_agents
from .denials import with_denials
from .detectors import CHECKS, NEED_ACTIVITY, PERMISSIONS, TRENDS
from .from_outside import outside_checks
from .reading import by_source, read_health, unread

_SKIPPED = "skipped in the settings"


def examine(backend: Backend, question: Question) -> list[Health]:
    """Reading the activity may import the backend, after which a process cannot write, so a child does it.

    A child makes the other checks too: on macOS, a process that has used libpq must not fork.
    """
    agents = find_agents(backend, question, CHECKS)
    healths = {agent.name: Health(agent, not_checked=dict.fromkeys(TRENDS, _SKIPPED)) for agent in agents}
    watched = [agent for agent in agents if not set(agent.listed("skip")) >= set(NEED_ACTIVITY)]
    for group in by_source(watched):
        try:
            found = in_guarded_child(partial(read_health, backend, question, group))
        except SkillError as error:
            found = [unread(agent, f"{error.cause}; {error.remedy}") for agent in group]
        healths |= {health.agent.name: health for health in found}
    return [
        _completed(health, in_child(partial(outside_checks, backend, health.agent, question.window)))
        for health in healths.values()
    ]


def _completed(health: Health, outside: Mapping[str, Check]) -> Health:
    checks = {**health.checks, **outside}
    if logged := health.checks.get(PERMISSIONS):
        checks[PERMISSIONS] = with_denials(checks[PERMISSIONS], logged)
    not_checked = dict(health.not_checked)
    for name in health.agent.listed("skip"):
        if name in TRENDS:
            checks.pop(name, None)
            not_checked[name] = _SKIPPED
        else:
            checks[name] = Check(UNKNOWN, _SKIPPED, counts=False)
    in_order = {name: checks[name] for name in CHECKS if name in checks}
    return dataclasses.replace(health, checks=in_order, not_checked=not_checked)
