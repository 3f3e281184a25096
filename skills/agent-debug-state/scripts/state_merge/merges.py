"""What an input does to each key of a state."""

import argparse
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from _shared.backend_imports import enter_replay, load, running, wait_for
from _shared.checkpoints.custom.runtime import OwnThread
from _shared.checkpoints.langgraph.entries import START
from _shared.checkpoints.langgraph.thread import LangGraphThread
from _shared.checkpoints.records import Checkpoint
from _shared.display import Display
from _shared.display.old_report import Report
from _shared.display.text import cut, listed
from _shared.display.values import fields_of, inert, same
from _shared.errors import Unreadable, WrongCall, describe, did_you_mean
from _shared.events.previews import brief
from _shared.files.small import read_json_object
from _shared.replay import channels
from _shared.replay.channels import ABSENT
from _shared.replay.printing import report_of
from _shared.replay.subject import Subject, open_subject
from _shared.settings import Backend

_ORDER = ("error", "ignored", "cleared", "replaced", "merged", "new", "kept")
_VALUES = ("before", "incoming", "after")


@dataclass(frozen=True)
class KeyMerge:
    effect: str
    before: Any = ABSENT
    incoming: Any = ABSENT
    after: Any = ABSENT
    reducer: str | None = None
    note: str | None = None
    written_by: str | None = None  # these three are of the persisted value
    written_at_step: int | None = None
    written_in_turn: int | None = None


def collect(backend: Backend, args: argparse.Namespace, display: Display) -> Report:
    incoming: Any = read_json_object(args.input, "--input")
    with open_subject(backend, args) as subject:
        thread, is_real = subject.thread, incoming is None
        enter_replay(backend)
        if thread.runtime_name == "own":
            keys, checkpoint = _own_merge(subject, thread, incoming), thread.checkpoint(subject.start_id)
            turn, discarded = None, None
        else:
            graph, turns = subject.graph(), thread.turns(subject.start_id)
            if not all(hasattr(channel, "is_available") for channel in channels.builder_of(graph).channels.values()):
                raise Unreadable("this LangGraph is too old to predict a merge", "upgrade it; --key works as it is")
            if is_real and not turns:
                raise WrongCall('this thread has no recorded input (durability="exit" stores none)', "give --input")
            checkpoint = thread.checkpoint(turns[-1].key.id if is_real else subject.start_id)
            values = subject.live_values(checkpoint)
            incoming = _as_mapping(values.get(START)) if is_real else incoming
            with running(backend, "the graph's reducers"):
                keys = predict(
                    backend, graph, {key: values[key] for key in checkpoint.fields if key in values}, incoming
                )
            steps = [it.step for it in turns if it.step is not None]
            keys = {key: _with_author(it, checkpoint, key, steps) for key, it in keys.items()}
            turn = len(turns) + (not is_real)
            discarded = _discarded(thread, checkpoint, is_real=is_real)
        keys = dict(sorted(keys.items(), key=lambda item: (_ORDER.index(item[1].effect), item[0])))
        which = "the thread's last real input" if is_real else "the given input, not applied"
        facts = {
            "input": which,
            "turn": turn,
            "checkpoint_id": checkpoint.id,
            "step": checkpoint.step,
            "discarded": discarded,
        }
        data = {**display.data(facts), "keys": {key: _data(key, it, display) for key, it in keys.items()}}
        is_bad = discarded or any(it.effect in ("error", "ignored") for it in keys.values())
        return report_of(subject.origin(), data, list(_lines(facts, keys, display)), int(bool(is_bad)))


def predict(
    backend: Backend, graph: Any, values: Mapping[str, Any], incoming: Mapping[str, Any]
) -> dict[str, KeyMerge]:
    """As the graph's start does it: keys of the input schema go to their channels, and every channel takes a step."""
    accepted, keys = channels.input_keys(graph), {}
    for key in {**values, **incoming}:
        before, given = (
            inert(values[key]) if key in values else ABSENT,
            inert(incoming[key]) if key in incoming else ABSENT,
        )
        is_ignored = key in incoming and key not in accepted
        note = f"not in the input schema{did_you_mean(key, accepted)}" if is_ignored else None
        if key not in channels.builder_of(graph).channels:
            keys[key] = KeyMerge("ignored", before, given, note=note)
            continue
        reducer = channels.reducer_name(graph, key)
        try:
            after = channels.updated(graph, values, key, [incoming[key]] if key in incoming and not is_ignored else [])
        except Exception as error:
            keys[key] = KeyMerge(
                "error", before, given, reducer=reducer, note=f"the reducer raised {describe(error, backend.root)}"
            )
            continue
        after = after if after is ABSENT else inert(after)
        effect = "ignored" if is_ignored else _effect(before, given, after, reduces=not reducer.startswith("none"))
        keys[key] = KeyMerge(effect, before, given, after, reducer, note or _no_change(effect, given))
    return keys


def _effect(before: Any, given: Any, after: Any, *, reduces: bool) -> str:
    if before is ABSENT:
        return "new"
    if same(before, after) and (reduces or given is ABSENT):
        return "kept"
    if _is_empty(after) and not _is_empty(before):
        return "cleared"
    is_overwrite = same(after, given) or same(after, (fields_of(given) or {}).get("__overwrite__", ABSENT))
    return "merged" if reduces and (not is_overwrite or (_is_empty(before) and before is not None)) else "replaced"


def _is_empty(value: Any) -> bool:
    return value is ABSENT or value is None or (isinstance(value, list | dict | str) and not value)


def _no_change(effect: str, given: Any) -> str | None:
    return "the write changes nothing" if effect == "kept" and given is not ABSENT else None


def _as_mapping(recorded: Any) -> Mapping[str, Any]:
    if isinstance(recorded, Mapping):
        return recorded
    if not hasattr(recorded, "__dict__"):
        raise Unreadable(f"the recorded input is a {type(recorded).__name__}, which has no keys", "give --input")
    # Of a pydantic input the runtime writes no field that was left at a default of None.
    given = getattr(recorded, "model_fields_set", vars(recorded))
    return {key: value for key, value in vars(recorded).items() if key in given or value is not None}


def _with_author(merge: KeyMerge, checkpoint: Checkpoint, key: str, turn_steps: Sequence[int]) -> KeyMerge:
    field = checkpoint.fields.get(key)
    if field is None or merge.before is ABSENT:
        return merge
    step = field.written_at
    turn = None if step is None else sum(start < step for start in turn_steps) or None
    return replace(merge, written_by=", ".join(field.written_by) or None, written_at_step=step, written_in_turn=turn)


def _discarded(thread: LangGraphThread, checkpoint: Checkpoint, *, is_real: bool) -> list[str]:
    """The work of the step that the input cuts short."""
    if is_real:
        if checkpoint.parent_id not in thread.parents:
            return []
        checkpoint = thread.checkpoint(checkpoint.parent_id or "")
    found, waiting = [], list(checkpoint.next or ())
    for task in checkpoint.tasks or ():
        if task.node in waiting:
            waiting.remove(task.node)
            state = (
                f"finished; its writes to {listed([key for key, _ in task.writes])} are lost" if task.finished else None
            )
            found.append(f"{task.node} ({state or ('failed' if task.error else 'its interrupt is never answered')})")
    return found + [f"{node} (due, with no recorded outcome)" for node in waiting]


def _own_merge(subject: Subject, thread: OwnThread, incoming: Mapping[str, Any] | None) -> dict[str, KeyMerge]:
    setting = subject.backend.settings.get("merge")
    if setting is None or incoming is None:
        raise WrongCall(
            "your own runtime's rows record neither its merge function nor its inputs",
            'set merge = "module:function", taking (persisted, incoming), and give --input; --key needs neither',
        )
    persisted = thread.live(subject.start_id)
    before = dict(fields_of(inert(persisted)) or {})
    merge = load(subject.backend, setting)
    with running(subject.backend, setting.value):
        result = wait_for(merge(persisted, copy.deepcopy(incoming)))
    after = fields_of(inert(persisted if result is None else result))
    if after is None:
        raise Unreadable(f"{setting.value} gave a {type(result).__name__}", "return the merged state")
    keys = {}
    for key in {**before, **incoming, **after}:
        old, given, new = (side.get(key, ABSENT) for side in (before, incoming, after))
        effect = "ignored" if old is ABSENT and new is ABSENT else _effect(old, given, new, reduces=True)
        note = f"the merge drops it{did_you_mean(key, after)}" if effect == "ignored" else _no_change(effect, given)
        keys[key] = KeyMerge(effect, old, given, new, setting.value, note)
    unattributed = set(before)
    for line in thread.history(subject.line(subject.start_id)):
        for key in unattributed & set(line.changed or ()):
            keys[key] = replace(keys[key], written_by=", ".join(line.nodes) or None, written_at_step=line.step)
        unattributed -= set(line.changed or ())
        if not unattributed or line.changed is None:
            break
    return keys


def _data(key: str, merge: KeyMerge, display: Display) -> dict[str, Any]:
    values = {name: getattr(merge, name) for name in _VALUES}
    shown = {name: None if value is ABSENT else display.data(value, key) for name, value in values.items()}
    return {**display.data(replace(merge, before=None, incoming=None, after=None)), **shown}


def _lines(facts: Mapping[str, Any], keys: Mapping[str, KeyMerge], display: Display) -> Iterator[str]:
    yield f"input: {facts['input']}{'' if facts['turn'] is None else ' (turn {turn})'.format(**facts)}"
    step, discarded = facts["step"], facts["discarded"]
    yield f"merged with: checkpoint {facts['checkpoint_id']}{'' if step is None else f' (step {step})'}"
    yield f"unfinished work discarded: {'unknown' if discarded is None else listed(discarded, 800, '; ')}"
    width = 200 if len(keys) < 12 else 60
    for key, merge in keys.items():
        yield f"{cut(key, 100)}: {merge.effect}{f': {display.text(merge.note)}' if merge.note else ''}"
        before, incoming, after = (
            "none" if value is ABSENT else f"{_length(value)}{brief(value, display, width, key)}"
            for value in (merge.before, merge.incoming, merge.after)
        )
        where = [f"written by {merge.written_by or 'an unknown node'}"]
        where += [
            f"{label} {it}"
            for label, it in (("step", merge.written_at_step), ("turn", merge.written_in_turn))
            if it is not None
        ]
        yield f"  persisted: {before}{'' if merge.before is ABSENT else f' ({listed(where)})'}"
        if merge.incoming is not ABSENT or merge.effect != "kept":
            yield f"  incoming: {incoming}"
            if merge.effect != "ignored":
                yield f"  reducer: {merge.reducer}"
                yield f"  result: {'unknown' if merge.effect == 'error' else after}"


def _length(value: Any) -> str:
    return f"({len(value):,} items) " if isinstance(value, list) and len(value) > 3 and not fields_of(value[0]) else ""
