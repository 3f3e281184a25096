"""Which calls a report is about."""

import fnmatch
from dataclasses import dataclass

from _shared.events.records import ERROR, TOOL, UNANSWERED, Event


@dataclass(frozen=True)
class Wanted:
    tool: str | None  # a name or a pattern
    outcome: str | None
    non_zero: bool

    def holds(self, event: Event) -> bool:
        if not self._is_of_the_tool(event) or self.outcome not in (None, event.outcome):
            return False
        return bool(event.exit_code) or not self.non_zero

    def is_unanswered(self, event: Event) -> bool:
        """Who asks for failed calls is also told of those that never got an answer."""
        return event.outcome == UNANSWERED and self.outcome in (None, ERROR, UNANSWERED) and self._is_of_the_tool(event)

    def _is_of_the_tool(self, event: Event) -> bool:
        if event.kind != TOOL:
            return False
        return not self.tool or event.name == self.tool or fnmatch.fnmatchcase(event.name or "", self.tool)
