"""The checkpoint blocks of a summary, at the greatest detail that fits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from _shared.checkpoints.records import NodeError, Storage, Subgraph, ThreadSummary
from _shared.display import Display, output
from _shared.display.text import byte_size, counted, cut, listed, shell_word
from _shared.events.records import Status
from _shared.times import age, timestamp

from .reports import Block, Checkpoints, KeySummary, NodeInterrupt


@dataclass(frozen=True)
class Detail:
    keys: int
    preview: int
    width: int


_DETAILS = (Detail(200, 400, 1200), Detail(60, 100, 600), Detail(30, 60, 400), Detail(12, 40, 400), Detail(4, 30, 150))


def fitted(head: list[str], body: Checkpoints, display: Display) -> list[str]:
    """The newest checkpoint keeps its detail longest; then older ones are left out whole."""
    newest = body.checkpoints[0]
    if newest.status is not None:
        head = [*head, f"status: {newest.status} (last checkpoint {age(newest.created_at)})"]
    head = [*head, f"expected fields: {f'from {body.expected_from}' if body.expected_from else 'none (see --expect)'}"]
    count, last = min(len(body.checkpoints), 30), len(_DETAILS) - 1
    attempts = [(0, older, count) for older in range(last + 1)]
    attempts += [(first, last, min(count, 3)) for first in range(1, last)] if count <= 3 else []
    attempts += [(first, last, shown) for first in range(last + 1) for shown in range(count, 0, -1) if shown >= 3]
    attempts += [(first, last, shown) for shown in (2, 1) for first in range(last + 1) if shown <= count]
    for first, older, shown in attempts:
        lines = list(head)
        for index, block in enumerate(body.checkpoints[:shown]):
            above = body.checkpoints[index - 1] if index else None
            lines += _block(block, above, body, display, _DETAILS[older if index else first])
        lines += _tail(body, shown, display)
        if output.fits(lines):
            break
    return lines


def nodes(names: Sequence[str]) -> str:
    return listed([name if count == 1 else f"{name} x{count}" for name, count in Counter(names).items()])


def outcome(thread: ThreadSummary, display: Display) -> str:
    step = "" if thread.step is None else f" after step {thread.step}"
    if thread.detail:
        return f"{thread.status}{step}: {display.text(thread.detail, 200)}"
    waiting = f", next: {nodes(thread.next)}" if thread.status is Status.NO_OUTCOME and thread.next else ""
    return f"{thread.status}{step}{waiting}"


def _block(block: Block, above: Block | None, body: Checkpoints, display: Display, detail: Detail) -> Iterator[str]:
    yield f"--- checkpoint @ {timestamp(block.created_at)} ---"
    keys = listed([repr(key) for key in block.keys], detail.width) if block.keys else ""
    yield f"keys present: {'unknown' if block.problem else f'[{keys}]'}"
    yield f"current step: {_current_step(block, body.step_key, display)}"
    yield from _marks(block, detail)
    if block.problem:
        yield f"undecodable: {display.text(block.problem)}"
    yield f"next: {nodes(block.next) if block.next_is_recorded else 'unknown (not recorded)'}"
    errors = [_error(error, display) for error in block.errors]
    interrupts = [_interrupt(interrupt, display) for interrupt in block.interrupts]
    answered = listed([_interrupt(interrupt, display) for interrupt in block.answered_interrupts], detail.width, "; ")
    unknown = None if block.records_outcomes else "unknown (not recorded)"
    yield f"errors: {unknown or _several(errors, detail)}"
    earlier = f" (answered: {answered})" if block.answered_interrupts else ""
    yield f"interrupts: {unknown or _several(interrupts, detail)}{earlier}"
    yield f"messages: {_messages(block, display, detail)}"
    if block.misplaced_results:
        yield f"providers refuse this history: {_several([*map(display.text, block.misplaced_results)], detail)}"
    if block.bad_stops:
        yield f"replies cut off, filtered, malformed or empty: {_bad_stops(block, display, detail)}"
    yield f"pending writes: {unknown or _pending(block, detail)}"
    if block.input is not None:
        yield f"input: {cut(block.input, detail.width + 50)}"
    about = [f"step {block.step}"] * (block.step is not None) + [cut(block.source or "")] * bool(block.source)
    about += ["on another branch"] * bool(above and above.parent_id != block.id)
    yield f"id: {cut(block.id)}{f' ({listed(about)})' if about else ''}"
    yield f"values:{'' if block.fields else ' unknown' if block.problem else ' none'}"
    fields = list(block.fields)
    if len(fields) > detail.keys:  # damage first, then what was written last
        fields.sort(key=lambda field: (field.preview is not None, -(field.written_at_step or 0)))
    for field in sorted(fields[: detail.keys], key=lambda field: field.key):
        is_repeated = above is not None and field in above.fields and field.written_at_step is not None
        yield f"  {cut(field.key, 100)}{_value(field, display, detail, is_repeated)}"
    if len(fields) > detail.keys:
        yield f"  … {len(fields) - detail.keys:,} more keys; use --limit 1, --key or --json"


def _several(items: Sequence[str], detail: Detail) -> str:
    return listed(items, max(detail.width, 600), "; ")


def _current_step(block: Block, step_key: str | None, display: Display) -> str:
    if block.current_step is not None:
        return display.preview(block.current_step)
    ran = nodes(block.nodes) if block.nodes else block.source if block.source not in (None, "loop") else "node unknown"
    unset = f"; {step_key} is not set" if step_key else ""
    if block.step is None:
        return f"unknown ({unset.removeprefix('; ') or '--step-key names the key that holds it'})"
    return f"{block.step} ({ran}{unset})"


def _marks(block: Block, detail: Detail) -> Iterator[str]:
    room = max(detail.keys, 8)
    shown = {it.key for it in sorted(block.expected, key=lambda it: it.present)[:room]}
    for it in block.expected:
        if it.key in shown:
            why = "" if it.storage in (Storage.VALUE, Storage.NEVER_WRITTEN) else f" ({it.storage})"
            yield f"  {'✓' if it.present else '✗'} {cut(it.key, 100)}{why}"
    if rest := [it for it in block.expected if it.key not in shown]:
        yield f"  … {len(rest):,} more, {sum(not it.present for it in rest):,} of them absent; --json has all"


def _interrupt(interrupt: NodeInterrupt, display: Display) -> str:
    answers = f" (answers given: {display.preview(interrupt.answers, 120)})" if interrupt.answers else ""
    return f"{cut(interrupt.node)}: {display.preview(interrupt.value)}{answers}"


def _messages(block: Block, display: Display, detail: Detail) -> str:
    if block.message_count is None or block.unanswered_tool_calls is None:
        return "unknown (unanswered tool calls: unknown)"
    key = block.messages_key or "messages"
    calls = [
        f"{display.text(call.name, 80)} [{call.id}] in {key}[{call.position}]" for call in block.unanswered_tool_calls
    ]
    where = "" if key == "messages" else f" in {cut(key, 100)}"
    return f"{block.message_count}{where} (unanswered tool calls: {listed(calls, min(detail.width, 400))})"


def _bad_stops(block: Block, display: Display, detail: Detail) -> str:
    places: dict[str, list[str]] = {}
    for stop in reversed(block.bad_stops):
        reason = f" (stop_reason {display.text(stop.stop_reason, 40)})" if stop.stop_reason else ""
        places.setdefault(f"{stop.kind}{reason}", []).append(str(stop.position))
    return listed([f"{len(at)} {kind} at {listed(at, 40)}" for kind, at in places.items()], detail.width, "; ")


def _pending(block: Block, detail: Detail) -> str:
    if not block.pending_writes:
        return "none"
    by_task: dict[tuple[str, str], list[str]] = {}
    for write in block.pending_writes:
        shown = "no key" if write.key is None else f"{write.key} = {cut(write.preview or '', detail.preview)}"
        by_task.setdefault((write.node, write.task_id), []).append(shown)
    finished = [f"{node} finished and wrote {listed(keys, detail.width)}" for (node, _), keys in by_task.items()]
    return f"not applied to the values here: {listed(finished, detail.width, '; ')}"


def _error(error: NodeError, display: Display) -> str:
    sent = "" if error.sent is None else f" (on the Send of {error.sent})"
    return f"{cut(error.node)}: {display.text(error.error)}{sent}{' (its output is recorded too)' * error.has_output}"


def _earlier_failures(body: Checkpoints, display: Display) -> str:
    line = body.latest_earlier_failure
    if line is None:
        return "unknown" if body.earlier_failures is None else "none"
    errors = listed([_error(error, display) for error in line.errors], separator="; ")
    return f"{body.earlier_failures}, the latest at --checkpoint-id {cut(line.id)}: {errors}"


def _value(field: KeySummary, display: Display, detail: Detail, is_repeated: bool) -> str:
    if is_repeated:
        return ": as above"
    about = [] if field.size is None else [f"{'' if field.size_is_stored else '~'}{byte_size(field.size)}"]
    step = "" if field.written_at_step is None else f" at step {field.written_at_step}"
    about.append(f"by {nodes(field.written_by)}{step}" if field.written_by else f"writer unknown{step}")
    state = [] if field.storage is Storage.VALUE else [str(field.storage)]
    note = [display.text(field.note)] if field.note else []
    if field.preview is None or field.storage is Storage.NULL:
        return f" ({', '.join(about)}): {': '.join(state + note)}"
    noted = f" [{': '.join(state + note)}]" if state or note else ""
    return f" ({', '.join(about)}): {cut(field.preview, detail.preview)}{noted}"


def _tail(body: Checkpoints, shown: int, display: Display) -> Iterator[str]:
    yield "---"
    if shown < len(body.checkpoints):
        yield f"left out: {len(body.checkpoints) - shown:,} of the checkpoints asked for do not fit; --json has them"
    yield f"failed steps before these: {_earlier_failures(body, display)}"
    yield f"subgraphs: {counted(body.subgraph_count, 'call') if body.subgraph_count else 'none'}"
    known = {call.namespace for call in body.subgraphs}
    for call in body.subgraphs:
        if call.parent_namespace not in known:
            yield from _subgraph_tree(call, body.subgraphs, display, 1)
    if body.subgraph_count > len(body.subgraphs):
        yield f"  … {body.subgraph_count - len(body.subgraphs):,} older calls; --json has them"
    if body.subgraphs:
        root = body.command.rpartition(" --subgraph ")[0] if body.namespace else body.command
        yield f"open a subgraph: {root} --subgraph {shell_word(body.subgraphs[0].namespace)}"
    yield f"every step: {body.command} --history"
    yield "one value in full: add --key NAME; everything: add --raw-json"


def _subgraph_tree(call: Subgraph, calls: Sequence[Subgraph], display: Display, depth: int) -> Iterator[str]:
    caller = "" if call.parent_step is None else f"called after step {call.parent_step}, "
    facts = f"{caller}{counted(call.checkpoints, 'checkpoint')}"
    yield f"{'  ' * depth}{cut(call.namespace)} ({facts}): {outcome(call.summary, display)}"
    for inner in calls:
        if inner.parent_namespace == call.namespace and depth < 20:
            yield from _subgraph_tree(inner, calls, display, depth + 1)
