"""What an input does to each key of a state."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from _shared.backend_imports import enter_replay, load, running, wait_for
from _shared.checkpoints.custom.runtime import OwnThread
from _shared.checkpoints.langgraph.entries import START
from _shared.checkpoints.records import Checkpoint, Task
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.text import listed
from _shared.display.values import fields_of, inert, same
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.errors import Unreadable, WrongCall, describe, did_you_mean
from _shared.events.previews import Brief
from _shared.replay import channels
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .key_writes import step_and_turn, turn_of

_ORDER = ("error", "ignored", "cleared", "replaced", "merged", "new", "kept")
_GIVEN_INPUT = "the given input, not applied"

State = Mapping[str, Any]


@dataclass(frozen=True)
class KeyMerge:
    before: Any
    incoming: Any
    after: Any
    has_before: bool  # these three tell a null from no value
    has_incoming: bool
    has_after: bool
    effect: str = "ignored"
    reducer: str | None = None
    note: str | None = None
    written_by: str | None = None  # these three are of the persisted value
    written_at_step: int | None = None
    written_in_turn: int | None = None


@dataclass(frozen=True)
class Merge:
    input: str  # which one
    turn: int | None
    checkpoint_id: str
    step: int | None
    discarded: Sequence[str] | None  # None: not recorded
    keys: Mapping[str, KeyMerge]


def report(subject: Subject, incoming: State | None) -> Report:
    """With no `incoming`, the thread's last real input."""
    enter_replay(subject.backend)
    thread = subject.thread
    merge = _by_graph(subject, incoming) if thread.has_graph else _by_own_function(subject, thread, incoming)
    in_order = sorted(merge.keys, key=lambda key: (_ORDER.index(merge.keys[key].effect), key))
    merge = replace(merge, keys={key: merge.keys[key] for key in in_order})
    is_bad = merge.discarded or any(key.effect in ("error", "ignored") for key in merge.keys.values())
    return Report(vars(merge), _parts(merge), check_code=1 if is_bad else 0)


def _by_graph(subject: Subject, given: State | None) -> Merge:
    thread = subject.graph_thread
    graph = subject.graph()
    turns = thread.turns(subject.start_id)
    is_real = given is None
    if not all(hasattr(channel, "is_available") for channel in channels.builder_of(graph).channels.values()):
        raise Unreadable("this LangGraph is too old to predict a merge", "upgrade it; --key works as it is")
    if is_real and not turns:
        raise WrongCall('this thread has no recorded input (durability="exit" stores none)', "give --input")
    checkpoint = thread.checkpoint(turns[-1].key.id if is_real else subject.start_id)
    values = subject.live_values(checkpoint)
    incoming = _as_mapping(values.get(START)) if given is None else given
    persisted = {key: values[key] for key in checkpoint.fields if key in values}
    with running(subject.backend, "the graph's reducers"):
        keys = predict(subject.backend, graph, persisted, incoming)
    input_steps = [turn.step for turn in turns]
    for key in persisted:
        field = checkpoint.fields[key]
        keys[key] = replace(
            keys[key],
            written_by=", ".join(field.written_by) or None,
            written_at_step=field.written_at,
            written_in_turn=turn_of(field.written_at, input_steps),
        )
    if not is_real:
        return Merge(_GIVEN_INPUT, len(turns) + 1, checkpoint.id, checkpoint.step, _unfinished(checkpoint), keys)
    parent_id = checkpoint.parent_id
    discarded = _unfinished(thread.checkpoint(parent_id)) if parent_id and parent_id in thread.ids else []
    return Merge("the thread's last real input", len(turns), checkpoint.id, checkpoint.step, discarded, keys)


def predict(backend: Backend, graph: Any, values: State, incoming: State) -> dict[str, KeyMerge]:
    """As the graph's start does it: keys of the input schema go to their channels, and every channel takes a step."""
    return {key: _predicted(backend, graph, key, values, incoming) for key in {**values, **incoming}}


def _predicted(backend: Backend, graph: Any, key: str, values: State, incoming: State) -> KeyMerge:
    accepted = channels.input_keys(graph)
    is_ignored = key in incoming and key not in accepted
    note = f"not in the input schema{did_you_mean(key, accepted)}" if is_ignored else None
    if key not in channels.builder_of(graph).channels:
        return replace(_sides(key, values, incoming, {}), note=note)
    reducer = channels.reducer_of(graph, key)
    name = reducer or "none (the last write wins)"
    try:
        after = channels.updated(graph, values, key, [incoming[key]] if key in incoming and not is_ignored else [])
    except Exception as error:
        note = f"the reducer raised {describe(error, backend.root)}"
        return replace(_sides(key, values, incoming, {}), effect="error", reducer=name, note=note)
    merge = replace(_sides(key, values, incoming, after), reducer=name, note=note)
    return merge if is_ignored else _with_effect(merge, reduces=reducer is not None)


def _sides(key: str, before: State, incoming: State, after: State) -> KeyMerge:
    return KeyMerge(
        before=inert(before.get(key)),
        incoming=inert(incoming.get(key)),
        after=inert(after.get(key)),
        has_before=key in before,
        has_incoming=key in incoming,
        has_after=key in after,
    )


def _with_effect(merge: KeyMerge, *, reduces: bool) -> KeyMerge:
    effect = _effect(merge, reduces=reduces)
    note = "the write changes nothing" if effect == "kept" and merge.has_incoming else None
    return replace(merge, effect=effect, note=note)


def _effect(merge: KeyMerge, *, reduces: bool) -> str:
    if not merge.has_before:
        return "new"
    if merge.has_after and same(merge.before, merge.after) and (reduces or not merge.has_incoming):
        return "kept"
    if _is_empty(merge.after) and not _is_empty(merge.before):
        return "cleared"
    began_empty = merge.before is not None and _is_empty(merge.before)
    return "merged" if reduces and (began_empty or not _is_overwrite(merge)) else "replaced"


def _is_overwrite(merge: KeyMerge) -> bool:
    if not (merge.has_incoming and merge.has_after):
        return not merge.has_after
    written = (fields_of(merge.incoming) or {}).get("__overwrite__", merge.incoming)
    return same(merge.after, merge.incoming) or same(merge.after, written)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict | str) and not value)


def _as_mapping(recorded: Any) -> State:
    if isinstance(recorded, Mapping):
        return recorded
    if not hasattr(recorded, "__dict__"):
        raise Unreadable(f"the recorded input is a {type(recorded).__name__}, which has no keys", "give --input")
    # Of a pydantic input the runtime writes no field that was left at a default of None.
    given = getattr(recorded, "model_fields_set", vars(recorded))
    return {key: value for key, value in vars(recorded).items() if key in given or value is not None}


def _unfinished(checkpoint: Checkpoint) -> list[str]:
    """The work of the step from here, which an input cuts short."""
    found = []
    waiting = list(checkpoint.next or ())
    for task in checkpoint.tasks or ():
        if task.node in waiting:
            waiting.remove(task.node)
            found.append(f"{task.node} ({_what_is_lost(task)})")
    return found + [f"{node} (due, with no recorded outcome)" for node in waiting]


def _what_is_lost(task: Task) -> str:
    if task.finished:
        return f"finished; its writes to {listed([key for key, _ in task.writes])} are lost"
    return "failed" if task.error else "its interrupt is never answered"


def _by_own_function(subject: Subject, thread: OwnThread, incoming: State | None) -> Merge:
    setting = subject.backend.settings.get("merge")
    if setting is None or incoming is None:
        raise WrongCall(
            "your own runtime's rows record neither its merge function nor its inputs",
            'set merge = "module:function", taking (persisted, incoming), and give --input; --key needs neither',
        )
    persisted = thread.live(subject.start_id)
    before = dict(fields_of(inert(persisted)) or {})
    function = load(subject.backend, setting)
    with running(subject.backend, setting.value):
        result = wait_for(function(persisted, copy.deepcopy(incoming)))
    after = fields_of(inert(persisted if result is None else result))
    if after is None:
        raise Unreadable(f"{setting.value} gave a {type(result).__name__}", "return the merged state")
    keys = {}
    for key in {**before, **incoming, **after}:
        merge = replace(_sides(key, before, incoming, after), reducer=setting.value)
        if key in before or key in after:
            keys[key] = _with_effect(merge, reduces=True)
        else:
            keys[key] = replace(merge, note=f"the merge drops it{did_you_mean(key, after)}")
    unattributed = set(before)
    for line in subject.history():
        for key in unattributed & set(line.changed or ()):
            keys[key] = replace(keys[key], written_by=", ".join(line.nodes) or None, written_at_step=line.step)
        unattributed -= set(line.changed or ())
        if not unattributed or line.changed is None:
            break
    checkpoint = thread.checkpoint(subject.start_id)
    return Merge(_GIVEN_INPUT, None, checkpoint.id, checkpoint.step, None, keys)


def _parts(merge: Merge) -> Iterator[Part]:
    yield Field("input", merge.input if merge.turn is None else f"{merge.input} (turn {merge.turn})")
    step = "" if merge.step is None else f" (step {merge.step})"
    yield Text("merged with: checkpoint {}{}", Verbatim(merge.checkpoint_id), step)
    discarded = "unknown" if merge.discarded is None else Listed(merge.discarded, 800, "; ")
    yield Field("unfinished work discarded", discarded)
    yield Rows([Section(None, list(_key_parts(key, merge.keys[key]))) for key in merge.keys], noun="more keys")


def _key_parts(key: str, merge: KeyMerge) -> Iterator[Part]:
    def shown(value: Any) -> Line:
        is_long_list = isinstance(value, list) and len(value) > 3 and not fields_of(value[0])
        return Joined(f"({len(value):,} items) " if is_long_list else None, Brief(value, key=key))

    yield Joined(Text("{:.100}", key), merge.effect, merge.note, separator=": ")
    author = f"written by {merge.written_by or 'an unknown node'}"
    origin = Listed([author, *step_and_turn(merge.written_at_step, merge.written_in_turn)])
    yield Field("  persisted", Text("{} ({})", shown(merge.before), origin) if merge.has_before else None)
    if merge.effect == "kept" and not merge.has_incoming:
        return
    yield Field("  incoming", shown(merge.incoming) if merge.has_incoming else None)
    if merge.effect == "ignored":
        return
    yield Field("  reducer", merge.reducer)
    if merge.effect == "error":
        yield Field("  result", "unknown")
    else:
        yield Field("  result", shown(merge.after) if merge.has_after else None)
