"""What a reply says of a stop: its frames and locals, and what the step that led to it changed or returned."""

import contextlib

from _shared.display.text import listed

from .adapters.base import Children
from .changes import Seen, changes
from .inspection import Inspector, focus
from .protocol import Message, NoReply, Refused
from .session import FIRST_FRAMES, Stop
from .views import Frame, Page, View
from .waiting import THREADS_PAGE, Waiting

TOP_FRAMES = 5
WEDGED = "the program does not answer; a __repr__ or property may be hanging"
_LOCALS_PATIENCE = 4.0


class Stops:
    def __init__(self) -> None:
        self._seen: Seen | None = None
        self._before_step: Seen | None = None
        self._left: str | None = None  # the function that is being stepped out of

    def forget_step(self) -> None:
        """The next stop is not compared with this one."""
        self._before_step = self._left = None

    def before_step(self, stop: Stop, look: Inspector, *, is_out: bool) -> None:
        if is_out and stop.frames:
            self._left = stop.frames[0]["name"]
        if stop.locals is None and not stop.is_wedged:  # an `evaluate` may have changed them, and the step did not
            self.describe(View("stopped", ""), stop, look)
        self._before_step = self._seen
        if self._before_step and not is_out:
            self._before_step.look_inside(look)

    def describe(self, view: View, stop: Stop, look: Inspector) -> None:
        frames = look.frames(stop.frames)
        if stop.reason not in ("breakpoint", "step") and not any(frame.in_project for frame in frames):
            with contextlib.suppress(NoReply, Refused):
                frames = self._turn_to_users_thread(stop, look.within(2)) or frames
        chosen = focus(frames, stop.reason)
        if chosen is None:
            return
        view.thread = stop.thread
        view.frame = chosen.id
        view.source = look.source(chosen)
        callers = [frame for frame in frames[chosen.id :] if frame.in_project or not chosen.in_project]
        view.frames = list(dict.fromkeys([frames[0], chosen, *callers]))[:TOP_FRAMES]
        view.are_frames_chosen = len(view.frames) != stop.total_frames
        view.frames_page = Page(0, stop.total_frames, "stack" if view.are_frames_chosen else None)
        frame = stop.frames[chosen.id - 1]
        try:
            reference, children = self._locals(stop, frame, look)
        except (NoReply, Refused) as error:
            view.locals_problem = str(error) if isinstance(error, Refused) else f"{WEDGED}, or --wait ran out"
            return
        view.locals, view.locals_page = look.page(children, reference, frame["id"], 0)
        depth = None if stop.total_frames is None else stop.total_frames - chosen.id
        place = stop.thread, chosen.name, depth
        self._seen = seen = Seen(place, frame["id"], {item["name"]: item for item in children.items})
        if (before := self._before_step) and before.place == place:
            seen.look_inside(look)
            view.changed = list(changes(before, seen, look))
            if large := sorted((before.not_compared | seen.not_compared) & before.variables.keys()):
                view.notes.append(f"too large or deep to compare whole: {listed(large, 200)}")
        if note := look.adapter.note_on(children.items):
            view.notes.append(note)
        with contextlib.suppress(NoReply, Refused):
            self._explain(view, stop, look.within(2))

    def _explain(self, view: View, stop: Stop, look: Inspector) -> None:
        if stop.reason == "exception" and look.adapter.can_be_probed and "sub-exception" in (stop.detail or ""):
            Waiting(look).add_members(view, stop.frames[0]["id"])
        elif stop.reason == "step" and self._left:
            if item := look.adapter.returned(stop.frames[0], look.ask, self._left):
                view.returned = look.variable({**item, "name": self._left}, stop.frames[0]["id"])
            else:
                view.notes.append(f"{look.adapter.tool} gave no return value; step_over shows where it is stored")

    def _locals(self, stop: Stop, frame: Message, look: Inspector) -> tuple[int | None, Children]:
        if stop.locals:
            return stop.locals
        patient = look.within(1 if stop.is_wedged else _LOCALS_PATIENCE)
        stop.is_wedged = True
        try:
            scopes = patient.scopes(frame)
            reference = patient.scope(scopes[0], frame).reference if scopes else None
            found = (reference, patient.children(scopes[0], frame["id"], 0) if reference else Children([], 0))
        except Refused:
            stop.is_wedged = False
            raise
        stop.locals = found
        stop.is_wedged = False
        return found

    def _turn_to_users_thread(self, stop: Stop, look: Inspector) -> list[Frame]:
        """A pause or a deadlock is often reported on a thread of the runtime's."""
        for thread in look.ask("threads", {})["threads"][:THREADS_PAGE]:
            stack, total = look.stack(thread["id"], 0, FIRST_FRAMES)
            if any(frame.in_project for frame in look.frames(stack)):
                stop.thread = thread["id"]
                stop.frames = stack
                stop.total_frames = total
                return look.frames(stack)
        return []
