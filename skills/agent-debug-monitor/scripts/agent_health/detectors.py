"""The checks on the facts of an agent's threads. To add one, write its function, and give it a row here."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.failures import FAILURES
from _shared.analysis.invented_tools import TOOL_TABLES
from _shared.analysis.jumps import JUMPS
from _shared.analysis.latency import DURATIONS
from _shared.analysis.loops import LOOPS
from _shared.analysis.outlines import OUTLINES
from _shared.analysis.spending import SPENDING, TIMED_TOKENS

from . import recent, trends
from .agents import Check
from .window import Window


class Detector(NamedTuple):
    name: str
    check: Callable[[Window], Check]
    tables: Sequence[Table]
    is_trend: bool = False  # where the source cannot show it, it is left out rather than unknown


DETECTORS = (
    Detector("tokens", recent.tokens, [SPENDING, TIMED_TOKENS]),
    Detector("loop", recent.loop, [LOOPS]),
    Detector("invented tool", recent.invented_tool, TOOL_TABLES),
    Detector("context bomb", recent.context_bomb, [SPENDING, JUMPS]),
    Detector("failed threads", trends.failed_threads, [OUTLINES, FAILURES], is_trend=True),
    Detector("stalled threads", trends.stalled_threads, [OUTLINES], is_trend=True),
    Detector("new failures", trends.new_failures, [FAILURES], is_trend=True),
    Detector("latency shift", trends.latency_shift, [DURATIONS], is_trend=True),
)
TRENDS = tuple(detector.name for detector in DETECTORS if detector.is_trend)
SIDE_EFFECTS = "side effects"
PERMISSIONS = "permissions"
NEED_ACTIVITY = (SIDE_EFFECTS, *(detector.name for detector in DETECTORS if not detector.is_trend))
_FIRST = ("tokens", "progress", SIDE_EFFECTS, "loop", "stuck lock", "invented tool", PERMISSIONS, "context bomb")
CHECKS = tuple(dict.fromkeys((*_FIRST, "wide write", *NEED_ACTIVITY, *TRENDS)))  # as they are listed
