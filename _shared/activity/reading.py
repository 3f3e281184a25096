"""What every kind of source is opened with."""

from dataclasses import dataclass

from ..events.coverage import Coverage
from ..events.selection import Selection
from ..logs.log import Log
from ..settings import Backend
from .choosing import Choice


@dataclass(frozen=True)
class Reading:
    backend: Backend
    selection: Selection
    choice: Choice
    log: Log

    @property
    def coverage(self) -> Coverage:
        return self.log.coverage
