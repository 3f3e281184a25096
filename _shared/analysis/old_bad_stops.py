"""TEMPORARY"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..display import Display
from ..display.notes import NOTE_WORDS
from ..display.text import counted, listed
from ..events.records import ASSISTANT, Event


@dataclass
class BadStop:
    kind: str
    stop_reason: str | None
    first_run: str
    first_where: str
    count: int = 0
    output_tokens: int | None = None
    least_output: int | None = None
    most_output: int | None = None


class BadStops:
    def __init__(self) -> None:
        self.replies = 0
        self.has_reasons = False
        self._found: dict[tuple[str, str | None], BadStop] = {}

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if event.kind == ASSISTANT and event.is_model_call:
                self.replies += 1
                self.has_reasons = self.has_reasons or event.stop_reason is not None
                if event.notes and (note := event.bad_stop):
                    self._add(event, NOTE_WORDS[note])
            yield event

    @property
    def found(self) -> list[BadStop]:
        return sorted(self._found.values(), key=lambda stop: -stop.count)

    def line(self, display: Display) -> str:
        parts = [f"{stop.count:,} of {self.replies:,} {_described(stop, display)}" for stop in self.found]
        nothing = "none" if self.has_reasons else "unknown, with no stop reasons in the source"
        return f"replies cut off, filtered, malformed or empty: {listed(parts, 500, '; ') if parts else nothing}"

    def _add(self, reply: Event, kind: str) -> None:
        first = BadStop(kind, reply.stop_reason, reply.thread_id, reply.where)
        stop = self._found.setdefault((kind, reply.stop_reason), first)
        stop.count += 1
        if reply.usage and (output := reply.usage.output) is not None:
            stop.output_tokens = (stop.output_tokens or 0) + output
            stop.least_output = output if stop.least_output is None else min(output, stop.least_output)
            stop.most_output = max(output, stop.most_output or 0)


def _described(stop: BadStop, display: Display) -> str:
    facts = [f"stop_reason {display.text(stop.stop_reason, 40)}"] if stop.stop_reason else []
    if stop.count > 1 and stop.least_output == stop.most_output and stop.most_output:
        facts.append(f"{stop.most_output:,} output tokens each")
    elif stop.output_tokens:
        facts.append(counted(stop.output_tokens, "output token"))
    facts.append(f"first in {stop.first_run[:80]!r} at {display.text(stop.first_where, 100)}")
    return f"{stop.kind} ({', '.join(facts)})"
