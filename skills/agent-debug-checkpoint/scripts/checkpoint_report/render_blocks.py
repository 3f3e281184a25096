"""One checkpoint's section of a summary. Where that is full, the keys of older checkpoints give way first."""

from collections.abc import Iterable, Iterator, Sequence

from _shared.app_log.raised_at import origin_lines
from _shared.checkpoints.records import Checkpoint, NodeError, Storage
from _shared.display.report import Field, Part, Rows, Section
from _shared.display.showing import Display, Wording
from _shared.display.text import byte_size
from _shared.display.values import same
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.events.previews import Brief

from .blocks import PREVIEW_WIDTH, Block, ExpectedKey, NodeInterrupt
from .phrases import nodes, title

_NOT_RECORDED = "unknown (not recorded)"
_KEYS_ALWAYS_SHOWN = 4
_KEYS_IN_THEIR_ORDER = 30  # of more than these, the telling ones come first
_RANK_OF_OLDER_KEYS = 1000  # after every block, and after the keys of the newest


class _Several(Wording):
    """A list with the room of three values, so that it shrinks with them."""

    def __init__(self, items: Iterable[Line], separator: str = "; ") -> None:
        self.items = list(items)
        self.separator = separator

    def worded(self, display: Display) -> str:
        return Listed(self.items, 3 * display.width, self.separator).worded(display)


def section(block: Block, above: Checkpoint | None) -> Section:
    return Section(title(block.checkpoint), list(_parts(block, above)))


def _parts(block: Block, above: Checkpoint | None) -> Iterator[Part]:
    checkpoint = block.checkpoint
    has_outcomes = checkpoint.tasks is not None
    keys = _Several((Text("{!r:.100}", key) for key in block.keys), ", ") if block.keys else ""
    yield Field("keys present", "unknown" if checkpoint.problem else Text("[{}]", keys))
    yield Field("current step", _current_step(block))
    yield _marks(block.expected, is_newest=above is None)
    if checkpoint.problem:
        yield Field("undecodable", checkpoint.problem)
    yield Field("next", _NOT_RECORDED if checkpoint.next is None else nodes(checkpoint.next))
    if checkpoint.waiting_joins:
        yield Field("joins", _Several(map(str, checkpoint.waiting_joins)))
    yield Field("errors", _Several(map(error_line, block.errors)) if has_outcomes else _NOT_RECORDED)
    for node, found in block.raised_at.items():
        yield from (Text("  {:.80}: {}", node, line) for line in origin_lines(found))
    yield Field("interrupts", _interrupts(block) if has_outcomes else _NOT_RECORDED)
    yield Field("messages", _messages(block))
    if block.misplaced:
        yield Field("providers refuse this history", _Several(block.misplaced))
    if block.bad_stops:
        yield Field("replies cut off, filtered, malformed or empty", _bad_stops(block))
    yield Field("pending writes", _pending(block) if has_outcomes else _NOT_RECORDED)
    if checkpoint.input is not None:
        yield Text("input: {!r}", checkpoint.input)
    yield Field("id", _identity(checkpoint, above))
    if checkpoint.fields:
        yield "values:"
        yield _values(block, above)
    else:
        yield Field("values", "unknown" if checkpoint.problem else None)


def _ranks(count: int, *, is_newest: bool) -> list[int]:
    first = 0 if is_newest else _RANK_OF_OLDER_KEYS
    return [0 if place < _KEYS_ALWAYS_SHOWN else first + place for place in range(count)]


def _current_step(block: Block) -> Line:
    checkpoint = block.checkpoint
    if block.current_step is not None:
        return Text("{!r}", block.current_step)
    unset = f"{block.step_key} is not set" if block.step_key else None
    if checkpoint.step is None:
        return Text("unknown ({})", unset or "--step-key names the key that holds it")
    source = "node unknown" if checkpoint.source in (None, "", "loop") else checkpoint.source
    ran = nodes(checkpoint.nodes) if checkpoint.nodes else source
    return Text("{} ({})", checkpoint.step, Joined(ran, unset, separator="; "))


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


def error_line(error: NodeError) -> Line:
    return Joined(
        Text("{}: {:.400}", error.node, error.error),
        None if error.sent is None else Text(" (on the Send of {!r:.160})", error.sent),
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
    if block.messages is None:
        return "unknown (unanswered tool calls: unknown)"
    key = block.messages_key or "messages"
    calls = [
        Text("{:.80} [{:.200}] in {:.100}[{}]", call.name, call.id, key, call.position) for call in block.unanswered
    ]
    where = "" if key == "messages" else Text(" in {:.100}", key)
    return Text("{}{} (unanswered tool calls: {})", len(block.messages), where, Listed(calls))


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
    finished = []
    for task in block.pending:
        writes = [Text("{:.100} = {}", key, Brief(value, PREVIEW_WIDTH, key)) for key, value in task.writes]
        finished.append(Text("{} finished and wrote {}", task.node, _Several(writes, ", ") if writes else "no key"))
    return Text("not applied to the values here: {}", _Several(finished)) if finished else None


def _identity(checkpoint: Checkpoint, above: Checkpoint | None) -> Line:
    step = None if checkpoint.step is None else f"step {checkpoint.step}"
    branch = "on another branch" if above and above.parent_id != checkpoint.id else None
    about = Joined(step, checkpoint.source, branch, separator=", ")
    return Joined(Verbatim(checkpoint.id), Text(" ({})", about) if about.pieces else None)


def _values(block: Block, above: Checkpoint | None) -> Rows:
    def gap(places: range, _: str) -> Line:
        return Text("  … {:,} more keys; use --limit 1, --key or --json", len(places))

    fields = block.checkpoint.fields
    keys = sorted(fields)
    ranks = _ranks(len(keys), is_newest=above is None)
    if len(keys) > _KEYS_IN_THEIR_ORDER:  # damage first, then what was written last
        keys.sort(key=lambda key: (fields[key].known, -(fields[key].written_at or 0)))
    elif above is None:
        ranks = [rank if fields[key].known else 0 for rank, key in zip(ranks, keys, strict=True)]
    return Rows([_value(block, key, above) for key in keys], ranks=ranks, gap=gap)


def _value(block: Block, key: str, above: Checkpoint | None) -> Line:
    field = block.checkpoint.fields[key]
    newer = above.fields.get(key) if above else None
    if newer and field.written_at is not None and same(vars(field), vars(newer)):
        return Text("  {:.100}: as above", key)
    about = "~" if field.size is None else ""
    size = None if block.sizes[key] is None else about + byte_size(block.sizes[key])
    writer = Text("by {}", nodes(field.written_by)) if field.written_by else "writer unknown"
    step = None if field.written_at is None else f" at step {field.written_at}"
    label = Text("  {:.100} ({})", key, Joined(size, Joined(writer, step), separator=", "))
    state = Joined(None if field.storage is Storage.VALUE else field.storage, field.note, separator=": ")
    if not field.known or field.storage is Storage.NULL:
        return Text("{}: {}", label, state)
    return Joined(label, ": ", Brief(field.value, PREVIEW_WIDTH, key), Text(" [{}]", state) if state.pieces else None)
