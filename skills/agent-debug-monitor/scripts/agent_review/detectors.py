"""The review's detectors. To add one, write its function, and give it a row here."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.failures import FAILURES
from _shared.analysis.invented_tools import REFUSED_CALLS
from _shared.analysis.jumps import JUMPS
from _shared.analysis.loops import LOOPS
from _shared.analysis.spending import SPENDING, TIMED_TOKENS
from agent_health.denials import DENIALS

from .blocked import OPEN_THREADS, cannot_resume
from .calls import CALLS
from .claims import claims
from .excesses import context_jumps, loops
from .failures import failures, unknown_tools
from .forms import result_forms, write_forms
from .leads import Lead, NotChecked
from .log_patterns import log_patterns
from .log_ties import CALL_TIMES
from .older_keys import ROUTINGS, rare_routes
from .outliers import NUMBERS, outliers
from .own_checks import own_checks
from .records import Records
from .replies import what_it_said_next
from .routes import route_onsets
from .series import TURN_TIMES
from .shapes import FIRSTS, rare_shapes
from .shifts import SHIFT_TABLES, shifts
from .silences import silences
from .turns import TURNS
from .users import USERS, several_users
from .waiting import QUESTIONS, waiting_approvals
from .without_call import said_without_a_call


class Detector(NamedTuple):
    name: str
    find: Callable[[Records], Iterable[Lead | NotChecked]]  # if it raises a SkillError, that is why it was not checked
    tables: Sequence[Table] = ()


DETECTORS = (
    Detector("threads that cannot resume", cannot_resume, [OPEN_THREADS]),  # before their errors and their questions
    Detector("approvals that wait", waiting_approvals, [QUESTIONS]),
    Detector("unknown tools", unknown_tools, [REFUSED_CALLS, TURNS, CALLS]),
    Detector("failures", failures, [FAILURES, DENIALS, TURNS, CALLS]),
    Detector("loops", loops, [LOOPS, TURNS, CALLS]),
    Detector("context jumps", context_jumps, [SPENDING, TIMED_TOKENS, JUMPS, TURNS, CALLS]),
    Detector("claims", claims, [CALLS]),
    Detector("forms of results", result_forms, [CALLS]),
    Detector("forms of writes", write_forms, [ROUTINGS, TURNS]),
    Detector("routes", route_onsets, [TURNS]),
    Detector("shifts", shifts, SHIFT_TABLES),
    Detector("what it said next", what_it_said_next, [CALLS]),
    Detector("said without a call", said_without_a_call, [TURNS, CALLS]),
    Detector("rare shapes", rare_shapes, [TURNS, FIRSTS, CALLS]),
    Detector("outliers", outliers, [TURNS, NUMBERS]),
    Detector("rare routes", rare_routes, [ROUTINGS]),
    Detector("several users", several_users, [USERS]),
    Detector("silences", silences, [TURN_TIMES, TURNS, FAILURES]),
    Detector("patterns of the log", log_patterns, [TURN_TIMES, CALL_TIMES, FAILURES]),
    Detector("own checks", own_checks),
)
