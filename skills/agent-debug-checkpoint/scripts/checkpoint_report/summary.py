"""The default view: a thread's newest checkpoints, its earlier failures and its subgraph calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint, HistoryLine, Source, Storage, StoredThread, Subgraph, WaitingJoin
from _shared.display.report import Field, Form, Part, Report, Rows
from _shared.display.text import counted, shell_word
from _shared.display.wording import Line, Listed, Text, Verbatim
from _shared.events.records import Status
from _shared.settings import Backend
from _shared.times import age

from .blocks import Block, add_frames
from .phrases import outcome
from .render_blocks import error_line, section

_SUBGRAPHS_LISTED = 10
_DEEPEST_SUBGRAPH = 20


@dataclass(frozen=True)
class Selected:
    """Field names are JSON names, in every view of a thread."""

    thread_id: str
    namespace: str
    total: int
    total_is_exact: bool
    command: str  # selects this thread and subgraph again
    thread_command: str  # the thread alone


def report(
    source: Source,
    thread: StoredThread,
    ids: Sequence[str],
    selected: Selected,
    backend: Backend,
    expect: Sequence[str],
    form: Form,
) -> Report:
    read = [thread.checkpoint(id_) for id_ in ids]
    expected, expected_from = _asked_for(expect, backend, selected.namespace)
    declared = None if expected_from else thread.declared_keys()
    if declared is not None:
        expected_from = "the graph"
    blocks = [Block(checkpoint, backend, declared or expected, show_secrets=form.show_secrets) for checkpoint in read]
    log = add_frames(blocks, selected.thread_id, backend)
    missing_nodes = thread.missing_nodes() if declared is not None or form.check else []
    failed = thread.failed_ids()
    earlier = [id_ for id_ in failed or () if id_ < ids[-1]]
    latest_failure = next(thread.history(earlier[:1]), None)
    inside = f"{selected.namespace}|" if selected.namespace else ""
    names = [name for name in source.namespaces(selected.thread_id) if name.startswith(inside)]
    calls = source.subgraphs(selected.thread_id, names)
    joins = _joins_left_waiting(read[0], calls)
    data = {
        "step_key": backend.get("step_key"),
        "expected_from": expected_from,
        "checkpoints": [block.data(raw=form.raw_json) for block in blocks],
        "subgraphs": calls,
        "subgraph_count": len(names),
        "waiting_joins": joins,
        "missing_nodes": missing_nodes,  # that are due, and that today's graph lacks
        "earlier_failures": None if failed is None else len(earlier),
        "latest_earlier_failure": latest_failure,
    }
    sections = [section(block, above) for above, block in zip([None, *read], blocks, strict=False)]
    parts: list[Part] = [
        *([Field("status", f"{read[0].status} (last checkpoint {age(read[0].time)})")] if read[0].status else []),
        *([Field("ended, but", Listed(map(str, joins), 800, "; "))] if joins else []),
        Field("expected fields", f"from {expected_from}" if expected_from else "none (see --expect)"),
        Rows(sections, noun="more checkpoints do not fit"),
        "---",
        Field("failed steps before these", "unknown" if failed is None else _failures(len(earlier), latest_failure)),
        *_subgraphs(calls[:_SUBGRAPHS_LISTED], len(names), selected.thread_command),
        Field("every step", Verbatim(f"{selected.command} --history")),
        "one value in full: add --key NAME; everything: add --raw-json",
    ]
    # A graph may declare keys that only some runs write.
    lacks_keys = declared is None and not all(key.present for key in blocks[0].expected)
    origin = log.added_to(origin_of(source, thread, backend))
    return Report(data, parts, origin, check_code=1 if _is_broken(blocks[0]) or lacks_keys or missing_nodes else 0)


def origin_of(source: Source, thread: StoredThread, backend: Backend) -> dict[str, Any]:
    return {**source.origin(), "warnings": [*backend.warnings, *thread.warnings()]}


def _asked_for(expect: Sequence[str], backend: Backend, namespace: str) -> tuple[list[str], str | None]:
    """The keys that the user expects, and where that is said."""
    if expect:
        return [key.strip() for given in expect for key in given.split(",") if key.strip()], "--expect"
    setting = backend.settings.get("expected_fields")
    if setting and not namespace:  # it describes the main graph's state; a subgraph has its own
        return [str(key) for key in setting.value], setting.origin
    return [], None


def _joins_left_waiting(checkpoint: Checkpoint, calls: Sequence[Subgraph]) -> list[WaitingJoin] | None:
    """By a run that ended here, or by a subgraph's that ended. None if the store does not tell."""
    if checkpoint.waiting_joins is None:
        return None
    own = checkpoint.waiting_joins if checkpoint.next == () else ()
    return list(dict.fromkeys([*own, *(join for call in calls for join in call.summary.waiting_joins)]))


def _is_broken(block: Block) -> bool:
    checkpoint = block.checkpoint
    is_damaged = any(field.storage in (Storage.MISSING, Storage.UNDECODABLE) for field in checkpoint.fields.values())
    return bool(checkpoint.status is Status.FAILED or checkpoint.problem or is_damaged or block.misplaced)


def _failures(count: int, latest: HistoryLine | None) -> Line | None:
    if latest is None:
        return None
    errors = Listed(map(error_line, latest.errors), separator="; ")
    return Text("{}, the latest at --checkpoint-id {}: {}", count, Verbatim(latest.id), errors)


def _subgraphs(calls: Sequence[Subgraph], count: int, thread_command: str) -> Iterator[Part]:
    yield Field("subgraphs", counted(count, "call") if count else None)
    known = {call.namespace for call in calls}
    for call in calls:
        if call.parent_namespace not in known:
            yield from _subgraph_tree(call, calls, 1)
    if count > len(calls):
        yield f"  … {count - len(calls):,} older calls; --json has them"
    if calls:
        yield Field("open a subgraph", Verbatim(f"{thread_command} --subgraph {shell_word(calls[0].namespace)}"))


def _subgraph_tree(call: Subgraph, calls: Sequence[Subgraph], depth: int) -> Iterator[Line]:
    caller = "" if call.parent_step is None else f"called after step {call.parent_step}, "
    name = Verbatim("  " * depth + call.namespace)
    yield Text("{} ({}{}): {}", name, caller, counted(call.checkpoints, "checkpoint"), outcome(call.summary))
    for inner in calls:
        if inner.parent_namespace == call.namespace and depth < _DEEPEST_SUBGRAPH:
            yield from _subgraph_tree(inner, calls, depth + 1)
