"""How each thread ended."""

from dataclasses import dataclass

from ..events.records import ASSISTANT, ERROR, INTERRUPT, STEP, TOOL, UNANSWERED, USER, Event, Note, Status

_KEPT = 4500  # characters: what is shown, and enough to recognise a secret that the cut runs through


@dataclass(slots=True)
class Ending:
    """Its events may come in any order."""

    status: str = Status.NO_OUTCOME
    turn: int = 0
    last_time: float | None = None
    _seq: int = -1
    _is_recorded: bool = False
    _last: str = ""
    _causes: dict[str, tuple[int, str]] | None = None  # for each status, the latest thing that would explain it

    @property
    def detail(self) -> str | None:
        if not self._is_recorded:
            return self._last or None
        return (self._causes or {}).get(self.status, (0, None))[1]

    def add(self, event: Event) -> None:
        if event.time is not None and event.time > (self.last_time or 0):
            self.last_time = event.time
        if event.branch:
            return
        if event.kind == ERROR and Note.CAUGHT not in event.notes and Note.RECOVERED not in event.notes:
            self._explain(Status.FAILED, event, f"{event.path or 'the run'}: {(event.text or '')[:_KEPT]}")
        elif event.outcome == UNANSWERED and event.kind == INTERRUPT:
            self._explain(
                Status.INTERRUPTED, event, f"{event.path} waits for an answer to: {(event.text or '')[:_KEPT]}"
            )
        elif event.outcome == UNANSWERED and event.kind == STEP:
            self._explain(Status.NO_OUTCOME, event, f"{event.path} was due, and never finished")
        if event.seq < self._seq:
            return
        self._seq = event.seq
        self.turn = event.turn
        self._is_recorded = event.ending is not None
        if event.ending:
            self.status = event.ending
        elif Note.NEXT_IS_LOST in event.notes:
            self.status = Status.NO_OUTCOME
            self._last = "its last record cannot be read"
        elif event.kind == ASSISTANT and not event.requests:
            self.status = Status.FINISHED
            self._last = ""
        elif event.kind in (USER, TOOL):
            self.status = Status.NO_OUTCOME
            self._last = "the user's message has no reply" if event.kind == USER else f"no reply follows {event.name}"

    def _explain(self, status: str, event: Event, cause: str) -> None:
        self._causes = self._causes or {}
        if event.seq > self._causes.get(status, (-1,))[0]:
            self._causes[status] = event.seq, cause
