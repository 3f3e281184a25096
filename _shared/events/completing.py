"""What an event takes from another record of it, and where the two disagree."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..display.values import as_text
from .drafts import Draft
from .outcomes import name_and_text
from .records import ASSISTANT, BAD_STOPS, ERROR, OK, TOOL, UNANSWERED, UNKNOWN, Note
from .usage import Usage, of_counts, total

_ROUGH_TIMES = (Note.STEP_TIME, Note.SHARED_STEP, Note.END_TIME)
_SUMS = (Note.TURN_TOKENS, Note.MORE_TOKENS)


@dataclass(frozen=True)
class RecordKind:
    """One record, as a join sees it."""

    name: str  # in a sentence: "the traces"
    is_exact: bool = False  # it measured each call as it ran, so its times and tokens go before another's
    has_steps: bool = False


def complete(ours: Draft, theirs: Draft, we: RecordKind, they: RecordKind) -> None:
    if Note.MAY_HAVE_RUN_AGAIN in ours.notes and theirs.outcome == ERROR and ours.outcome == OK:
        return  # an attempt before the one that is stored
    ours.name = ours.name or theirs.name
    ours.path = ours.path or theirs.path
    ours.agent = ours.agent or theirs.agent
    ours.parent = ours.parent or theirs.parent
    ours.call_id = ours.call_id or theirs.call_id
    if ours.text is None:
        ours.text = theirs.text
    _complete_time(ours, theirs, they)
    if ours.kind == ASSISTANT:
        _complete_reply(ours, theirs, we, they)
    elif ours.kind == TOOL:
        _complete_call(ours, theirs, we, they)


def disagree(event: Draft, text: str) -> None:
    event.disagreement = f"{event.disagreement}; {text}" if event.disagreement else text


def raised_behind(ours: Draft, theirs: Draft) -> Draft | None:
    """The exception of a tool whose runtime caught it, and told the model something else."""
    is_caught = ours.kind == TOOL and theirs.outcome == ERROR and Note.RAISED not in (*ours.notes, *theirs.notes)
    if not (is_caught and ours.call_id and ours.outcome == ERROR and isinstance(theirs.result, str)):
        return None
    name, text = name_and_text(theirs.result)
    if not name or not name.endswith(("Error", "Exception")) or name == "Error":
        return None
    if text.removeprefix(name).removeprefix(": ").strip("'") in as_text(ours.result):
        return None
    ours.notes += (Note.RAISED, Note.CAUGHT)
    return dataclasses.replace(
        _bare(theirs, ERROR), turn=ours.turn, name=name, text=text, call_id=ours.call_id, notes=(Note.CAUGHT,)
    )


def is_sum(event: Draft) -> bool:
    """Tokens that are not those of one call."""
    return event.usage is not None and event.kind == ASSISTANT and any(note in _SUMS for note in event.notes)


def less_what_is_counted(ours: Sequence[Draft], theirs: Sequence[Draft]) -> Iterator[tuple[Draft, Draft | None]]:
    """Takes the sums out of one turn's two records. With the last comes what they have beyond the calls' own tokens."""
    if _differ(_tokens(ours), _tokens(theirs)):
        ours = [event for event in ours if not _is_spent_apart(event, theirs)]
    sums = [event for event in (*ours, *theirs) if is_sum(event)]
    if not sums or not any(event.usage for event in ours) or not any(event.usage for event in theirs):
        return
    whole = max((_tokens(ours), _tokens(theirs)), key=_size)
    parts = max((_tokens([event for event in side if event not in sums]) for side in (ours, theirs)), key=_size)
    rest = dataclasses.replace(_bare(sums[-1], ASSISTANT), name=sums[-1].name, usage=whole.less(parts), notes=_SUMS)
    for event in sums:
        event.usage = None
        event.notes = tuple(note for note in event.notes if note is not Note.TURN_TOKENS)
        yield event, rest if event is sums[-1] and _size(whole.less(parts)) else None


def _is_spent_apart(event: Draft, theirs: Sequence[Draft]) -> bool:
    """As on a summary, of which the other record has no call."""
    if not is_sum(event) or Note.TURN_TOKENS in event.notes:
        return False
    return _size(event.usage) not in {_size(other.usage) for other in theirs}


def _tokens(events: Sequence[Draft]) -> Usage:
    return total(event.usage for event in events if event.kind == ASSISTANT)


def _size(usage: Usage | None) -> int:
    return (usage.input or 0) + (usage.output or 0) if usage else 0


def _bare(event: Draft, kind: str) -> Draft:
    """Another event at the same place."""
    return Draft(
        *(kind, event.thread_id, event.turn, event.seq, event.time, event.place, event.position),
        run_id=event.run_id,
        parent=event.parent,
        agent=event.agent,
        path=event.path,
        lane=event.lane,
        branch=event.branch,
        metadata=event.metadata,
    )


def _complete_time(ours: Draft, theirs: Draft, they: RecordKind) -> None:
    """A call that never ran in the second record has only the time at which it was asked for."""
    is_rough = ours.seconds is None or any(note in _ROUGH_TIMES for note in ours.notes)
    if theirs.seconds is not None and (they.is_exact or is_rough):
        ours.seconds = theirs.seconds
        ours.time = theirs.time or ours.time
        ours.notes = tuple(note for note in ours.notes if note not in _ROUGH_TIMES)
    elif ours.time is None or (they.is_exact and ours.seconds is None):
        ours.time = theirs.time or ours.time


def _complete_reply(ours: Draft, theirs: Draft, we: RecordKind, they: RecordKind) -> None:
    if Note.NOT_A_MODEL_CALL not in theirs.notes:
        ours.notes = tuple(note for note in ours.notes if note is not Note.NOT_A_MODEL_CALL)
    ours.tools = ours.tools or theirs.tools
    if ours.stop_reason is None:
        ours.stop_reason = theirs.stop_reason
        for note in (Note.CUT, Note.FILTERED):
            if note in theirs.notes and not any(our_note in BAD_STOPS for our_note in ours.notes):
                ours.note(note)
    if not _size(ours.usage):
        ours.usage = theirs.usage or ours.usage
        ours.notes += (Note.TURN_TOKENS,) if is_sum(theirs) else ()
    elif ours.usage and theirs.usage and _size(theirs.usage):
        if _differ(ours.usage, theirs.usage) and _differ(ours.usage.own, theirs.usage):
            disagree(
                ours, f"tokens are {_spelled(ours.usage)} in {we.name}, and {_spelled(theirs.usage)} in {they.name}"
            )
        is_theirs_better = they.is_exact and not ours.usage.inner
        ours.usage = _filled(theirs.usage, ours.usage) if is_theirs_better else _filled(ours.usage, theirs.usage)


def _differ(one: Usage, other: Usage) -> bool:
    pairs = ((one.input, other.input), (one.output, other.output))
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _spelled(usage: Usage) -> str:
    given, made = ("?" if count is None else f"{count:,}" for count in (usage.input, usage.output))
    return f"{given} in, {made} out"


def _filled(usage: Usage, other: Usage) -> Usage:
    """An instrumentation may lose the cached share, or write 0 for it."""
    if _differ(usage, other):
        return usage
    pairs = zip(usage.counts, other.counts, strict=True)
    return of_counts(mine if theirs is None else mine or theirs for mine, theirs in pairs)._replace(inner=usage.inner)


def _complete_call(ours: Draft, theirs: Draft, we: RecordKind, they: RecordKind) -> None:
    """The result stays what the model was told. A failure that either record knows is one."""
    if ours.arguments is None:
        ours.arguments = theirs.arguments
    if ours.exit_code is None:
        ours.exit_code = theirs.exit_code
    if theirs.outcome not in (OK, ERROR) or Note.NEVER_RAN in ours.notes:
        return
    is_unproven = they.is_exact and theirs.outcome == OK and theirs.result is None  # so ends a paused or cancelled call
    if is_unproven and ours.outcome != OK:
        return
    if ours.outcome == theirs.outcome == OK and Note.RAISED in theirs.notes:  # in an attempt that a store never saw
        ours.note(Note.RAISED)
    said = f"the outcome is {ours.outcome} in {we.name}, and {theirs.outcome} in {they.name}"
    if ours.outcome in (UNANSWERED, UNKNOWN) or Note.STEP_RAISED in ours.notes:
        if ours.outcome == UNANSWERED and theirs.outcome == OK and Note.STEP_RAISED not in ours.notes:
            disagree(ours, f"this call has a result in {they.name}, and none in {we.name}")
        ours.outcome = theirs.outcome
        ours.result = theirs.result
        ours.notes = (*(note for note in ours.notes if note not in (Note.STEP_RAISED, *theirs.notes)), *theirs.notes)
    elif ours.outcome == OK and theirs.outcome == ERROR:
        disagree(ours, said)
        ours.outcome = ERROR
    elif ours.outcome == ERROR and theirs.outcome == OK and theirs.result not in (None, ours.result):
        disagree(ours, said)
    if ours.result is None and ours.outcome == theirs.outcome and Note.RAISED not in ours.notes:
        ours.result = theirs.result
