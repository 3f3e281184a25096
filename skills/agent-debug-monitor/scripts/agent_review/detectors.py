"""The review's detectors. To add one, write its function, and give it a row here."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Table

from .leads import Lead, NotChecked
from .records import Records


class Detector(NamedTuple):
    name: str
    find: Callable[[Records], Iterable[Lead | NotChecked]]  # if it raises a SkillError, that is why it was not checked
    tables: Sequence[Table] = ()


DETECTORS: Sequence[Detector] = ()
