"""The checkpoint blocks of a summary. Where it is full, the keys of older ones give way first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from _shared.checkpoints.records import NodeError, Storage, Subgraph, ThreadSummary
from _shared.display.report import Field, Part, Rows, Section
from _shared.display.showing import Display, Wording
from _shared.display.text import byte_size, counted, shell_word
from _shared.display.values import same
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.events.records import Status
from _shared.times import age, timestamp

from .results import Block, Checkpoints, ExpectedKey, KeySummary, NodeInterrupt

_NOT_RECORDED = "unknown (not recorded)"
_KEYS_ALWAYS_SHOWN = 4
_KEYS_IN_THEIR_ORDER = 30  # of more than these, the telling ones come first
_RANK_OF_OLDER_KEYS = 1000  # after every block, and after the keys of the newest
_DEEPEST_SUBGRAPH = 20


class _Several(Wording):
    """A list with the room of three values, so that it shrinks with them."""

    def __init__(self, items: Iterable[Line], separator: str = "; ") -> None:
        self.items = list(items)
        self.separator = separator

    def worded(self, display: Display) -> str:
        return Listed(self.items, 3 * display.width, self.separator).worded(display)


def parts(result: Checkpoints) -> Iterator[Part]:
    newest = result.checkpoints[0]
    if newest.status is not None:
        yield Field("status", f"{newest.status} (last checkpoint {age(newest.created_at)})")
    yield Field("expected fields", f"from {result.expected_from}" if result.expected_from else "none (see --expect)")
    blocks = [
        Section(title(block.created_at), list(_block(block, above, result.step_key)))
        for above, block in zip([None, *result.checkpoints], result.checkpoints, strict=False)
    ]
    yield Rows(blocks, gap=_left_out)
    yield from _tail(result)


def title(time: datetime | None) -> Line:
    return Text("checkpoint @ {}", timestamp(time))


def nodes(names: Sequence[str]) -> Line:
    return Listed(name if count == 1 else Text("{} x{}", name, count) for name, count in Counter(names).items())


def outcome(thread: ThreadSummary) -> Line:
    status = thread.status if thread.step is None else f"{thread.status} after step {thread.step}"
    if thread.detail:
        return Text("{}: {:.200}", status, thread.detail)
    if thread.status is Status.NO_OUTCOME and thread.next:
        return Text("{}, next: {}", status, nodes(thread.next))
    return status


def _left_out(places: range, way: str) -> Line:
    return Text("left out: {:,} of the checkpoints asked for do not fit; {}", len(places), way)


def _block(block: Block, above: Block | None, step_key: str | None) -> Iterator[Part]:
    keys = _Several((Text("{!r:.100}", key) for key in block.keys), ", ") if block.keys else ""
    yield Field("keys present", "unknown" if block.problem else Text("[{}]", keys))
    yield Field("current step", _current_step(block, step_key))
    yield _marks(block.expected, is_newest=above is None)
    if block.problem:
        yield Field("undecodable", block.problem)
    yield Field("next", nodes(block.next) if block.next_is_recorded else _NOT_RECORDED)
    yield Field("errors", _Several(map(_error, block.errors)) if block.records_outcomes else _NOT_RECORDED)
    yield Field("interrupts", _interrupts(block) if block.records_outcomes else _NOT_RECORDED)
    yield Field("messages", _messages(block))
    if block.misplaced_results:
        yield Field("providers refuse this history", _Several(block.misplaced_results))
    if block.bad_stops:
        yield Field("replies cut off, filtered, malformed or empty", _bad_stops(block))
    yield Field("pending writes", _pending(block) if block.records_outcomes else _NOT_RECORDED)
    if block.input is not None:
        yield Field("input", block.input)
    yield Field("id", _identity(block, above))
    if block.fields:
        yield "values:"
        yield _values(block, above)
    else:
        yield Field("values", "unknown" if block.problem else None)


def _ranks(count: int, *, is_newest: bool) -> list[int]:
    first = 0 if is_newest else _RANK_OF_OLDER_KEYS
    return [0 if place < _KEYS_ALWAYS_SHOWN else first + place for place in range(count)]


def _current_step(block: Block, step_key: str | None) -> Line:
    if block.current_step is not None:
        return Text("{!r}", block.current_step)
    unset = f"{step_key} is not set" if step_key else None
    if block.step is None:
        return Text("unknown ({})", unset or "--step-key names the key that holds it")
    ran: Line = "node unknown"
    if block.nodes:
        ran = nodes(block.nodes)
    elif block.source and block.source != "loop":
        ran = block.source
    return Text("{} ({})", block.step, Joined(ran, unset, separator="; "))


def _marks(expected: Sequence[ExpectedKey], *, is_newest: bool) -> Rows:
    def gap(places: range, way: str) -> Line:
        absent = sum(not expected[place].present for place in places)
        return Text("  … {:,} more, {:,} of them absent; {}", len(places), absent, way)

    if len(expected) > _KEYS_IN_THEIR_ORDER:
        expected = sorted(expected, key=lambda key: key.present)
    rows = []
    for key in expected:
        why = "" if key.storage in (Storage.VALUE, Storage.NEVER_WRITTEN) else f" ({key.storage})"
        rows.append(Text("  {} {:.100}{}", "✓" if key.present else "✗", key.key, why))
    return Rows(rows, ranks=_ranks(len(rows), is_newest=is_newest), gap=gap)


def _error(error: NodeError) -> Line:
    return Joined(
        Text("{}: {:.400}", error.node, error.error),
        None if error.sent is None else Text(" (on the Send of {:.160})", error.sent),
        " (its output is recorded too)" if error.has_output else None,
    )


def _interrupts(block: Block) -> Line:
    waiting = _Several(map(_interrupt, block.interrupts))
    if not block.answered_interrupts:
        return waiting
    return Text("{} (answered: {})", waiting, _Several(map(_interrupt, block.answered_interrupts)))


def _interrupt(interrupt: NodeInterrupt) -> Line:
    answers = Text(" (answers given: {!r:.120})", interrupt.answers) if interrupt.answers else None
    return Joined(Text("{}: {!r:.400}", interrupt.node, interrupt.value), answers)


def _messages(block: Block) -> Line:
    if block.message_count is None or block.unanswered_tool_calls is None:
        return "unknown (unanswered tool calls: unknown)"
    key = block.messages_key or "messages"
    calls = [
        Text("{:.80} [{:.200}] in {:.100}[{}]", call.name, call.id, key, call.position)
        for call in block.unanswered_tool_calls
    ]
    where = "" if key == "messages" else Text(" in {:.100}", key)
    return Text("{}{} (unanswered tool calls: {})", block.message_count, where, Listed(calls))


def _bad_stops(block: Block) -> Line:
    places: dict[tuple[str, str | None], list[str]] = {}
    for stop in reversed(block.bad_stops):
        places.setdefault((stop.kind, stop.stop_reason), []).append(str(stop.position))
    lines = []
    for (kind, reason), positions in places.items():
        why = Text(" (stop_reason {:.40})", reason) if reason else ""
        lines.append(Text("{} {}{} at {}", len(positions), kind, why, Listed(positions, 40)))
    return _Several(lines)


def _pending(block: Block) -> Line | None:
    by_task: dict[tuple[str, str], list[Line]] = {}
    for write in block.pending_writes:
        shown = "no key" if write.key is None else Text("{:.100} = {}", write.key, write.preview)
        by_task.setdefault((write.node, write.task_id), []).append(shown)
    finished = [Text("{} finished and wrote {}", node, _Several(keys, ", ")) for (node, _), keys in by_task.items()]
    return Text("not applied to the values here: {}", _Several(finished)) if finished else None


def _identity(block: Block, above: Block | None) -> Line:
    about = []
    if block.step is not None:
        about.append(f"step {block.step}")
    if block.source:
        about.append(block.source)
    if above and above.parent_id != block.id:
        about.append("on another branch")
    return Joined(Verbatim(block.id), Text(" ({})", Listed(about)) if about else None)


def _values(block: Block, above: Block | None) -> Rows:
    def gap(places: range, _: str) -> Line:
        return Text("  … {:,} more keys; use --limit 1, --key or --json", len(places))

    fields = sorted(block.fields, key=lambda field: field.key)
    if len(fields) > _KEYS_IN_THEIR_ORDER:  # damage first, then what was written last
        fields.sort(key=lambda field: (field.preview is not None, -(field.written_at_step or 0)))
    shown_above = {field.key: field for field in above.fields} if above else {}
    rows = [_value(field, shown_above.get(field.key)) for field in fields]
    ranks = _ranks(len(rows), is_newest=above is None)
    if above is None and len(fields) <= _KEYS_IN_THEIR_ORDER:
        ranks = [rank if field.preview else 0 for rank, field in zip(ranks, fields, strict=True)]
    return Rows(rows, ranks=ranks, gap=gap)


def _value(field: KeySummary, above: KeySummary | None) -> Line:
    if above and _is_repeated(field, above):
        return Text("  {:.100}: as above", field.key)
    size = None
    if field.size is not None:
        size = byte_size(field.size) if field.size_is_stored else f"~{byte_size(field.size)}"
    writer = Text("by {}", nodes(field.written_by)) if field.written_by else "writer unknown"
    step = None if field.written_at_step is None else f" at step {field.written_at_step}"
    label = Text("  {:.100} ({})", field.key, Joined(size, Joined(writer, step), separator=", "))
    state = Joined(None if field.storage is Storage.VALUE else field.storage, field.note, separator=": ")
    if field.preview is None or field.storage is Storage.NULL:
        return Text("{}: {}", label, state)
    if state.pieces:
        return Text("{}: {} [{}]", label, field.preview, state)
    return Text("{}: {}", label, field.preview)


def _is_repeated(field: KeySummary, above: KeySummary) -> bool:
    """Two branches may have written a key at the same step."""
    if field.written_at_step is None or field != above:
        return False
    return same(field.preview and field.preview.value, above.preview and above.preview.value)


def _tail(result: Checkpoints) -> Iterator[Part]:
    yield "---"
    yield Field("failed steps before these", _earlier_failures(result))
    yield Field("subgraphs", counted(result.subgraph_count, "call") if result.subgraph_count else None)
    known = {call.namespace for call in result.subgraphs}
    for call in result.subgraphs:
        if call.parent_namespace not in known:
            yield from _subgraph_tree(call, result.subgraphs, 1)
    if result.subgraph_count > len(result.subgraphs):
        yield f"  … {result.subgraph_count - len(result.subgraphs):,} older calls; --json has them"
    if result.subgraphs:
        newest = shell_word(result.subgraphs[0].namespace)
        yield Field("open a subgraph", Verbatim(f"{result.thread_command} --subgraph {newest}"))
    yield Field("every step", Verbatim(f"{result.command} --history"))
    yield Text("one value in full: add --key NAME; everything: add --raw-json")


def _earlier_failures(result: Checkpoints) -> Line | None:
    line = result.latest_earlier_failure
    if line is None:
        return "unknown" if result.earlier_failures is None else None
    errors = Listed(map(_error, line.errors), separator="; ")
    return Text("{}, the latest at --checkpoint-id {}: {}", result.earlier_failures, Verbatim(line.id), errors)


def _subgraph_tree(call: Subgraph, calls: Sequence[Subgraph], depth: int) -> Iterator[Line]:
    caller = "" if call.parent_step is None else f"called after step {call.parent_step}, "
    name = Verbatim("  " * depth + call.namespace)
    yield Text("{} ({}{}): {}", name, caller, counted(call.checkpoints, "checkpoint"), outcome(call.summary))
    for inner in calls:
        if inner.parent_namespace == call.namespace and depth < _DEEPEST_SUBGRAPH:
            yield from _subgraph_tree(inner, calls, depth + 1)
