"""A run, or a graph's shape, as the parts of a report."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from _shared.checkpoints.records import WaitingJoin
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.events.previews import Brief
from _shared.replay.reports import tally
from _shared.replay.runs import Replay

from .comparing import ComparedStep, Outcome
from .plan import Plan


def report(outcome: Outcome, replay: Replay, plan: Plan) -> Report:
    """The guard's account, if it is on, replaces `stopped`."""
    data = {**vars(outcome), "live": plan.options.live, "mocked": replay.calls.mocked, "stopped": []}
    warnings = [misfit.warning(replay.backend) for misfit in outcome.request_misfits]
    codes = {_error_code(outcome) if plan.checks_errors else 0, _record_code(outcome) if plan.checks_record else 0}
    parts = list(_parts(outcome, replay.calls.mocked, plan))
    return Report(data, parts, {"warnings": warnings}, check_code=1 if 1 in codes else max(codes))


def written(test: Path, fixture: Path, checks: str) -> Iterator[Part]:
    caution = "read that before you commit it, as only secrets are masked"
    yield Text("written: {:.4000}, and its fixture {}; {}", str(test), fixture.name, caution)
    yield "it needs: pytest and the backend's own packages; no database, no network and nothing of this pack"
    yield "it loads no .env: export the variables that the node reads, such as a model's name"
    yield checks


def shape(nodes: Sequence[str], edges: Sequence[Any]) -> Report:
    """`edges` are LangGraph's."""
    ends = [{"source": edge.source, "target": edge.target, "conditional": edge.conditional} for edge in edges]
    rows = [
        Text("  {} -> {}{}", edge.source, edge.target, " (conditional)" if edge.conditional else "") for edge in edges
    ]
    parts: list[Part] = [Field("nodes", Listed(nodes, 3000)), "edges:" if edges else "edges: in that order"]
    return Report({"nodes": nodes, "edges": ends}, [*parts, Rows(rows, noun="more edges")])


def _record_code(outcome: Outcome) -> int:
    if outcome.request_misfits:
        return 1
    if outcome.lacks_reply:
        return 3
    compared = [step.recorded.differs for step in outcome.steps if step.recorded]
    if any(compared):
        return 1
    return 3 if outcome.ended or None in compared or not compared else 0


def _error_code(outcome: Outcome) -> int:
    if outcome.lacks_reply:
        return 3
    if outcome.ended or any(step.error for step in outcome.steps):
        return 1
    return 0 if outcome.steps else 3


def _parts(outcome: Outcome, mocked: Sequence[str], plan: Plan) -> Iterator[Part]:
    if plan.options.live:
        yield Field("guard", "off (--live)")
        yield Field("stopped", None)
    yield Field("mocked", tally(mocked))
    yield Field(
        "started from", Joined(outcome.started_from, Text("; set: {}", Listed(plan.sets)) if plan.sets else None)
    )
    if outcome.ended:
        yield Field("ended", outcome.ended)
    if outcome.waiting_joins:
        yield Field("ended, but", Listed(map(str, outcome.waiting_joins), 800, "; "))
    yield from (Text("note: {:.600}", note) for note in outcome.notes)
    yield Field("steps", len(outcome.steps))
    rows = [Section(_title(step), list(_step_parts(step, outcome.waiting_joins))) for step in outcome.steps]
    ranks = [min(place, 1) if step.error else 2 * place for place, step in enumerate(outcome.steps)]  # failed ones stay
    yield Rows(rows, noun="more steps", ranks=ranks)


def _title(step: ComparedStep) -> Line:
    return step.node if step.seconds is None else Text("{} ({:.0f} ms)", step.node, step.seconds * 1000)


def _route(step: ComparedStep, joins: Sequence[WaitingJoin]) -> Iterator[Line]:
    graph, _, node = step.node.rpartition("/")
    for target in step.route or ():
        path = f"{graph}/{target}" if graph else target
        lacking = [source for join in joins if join.node == path and node in join.has for source in join.lacks]
        yield Text("{} (a join, which ended waiting for {})", target, Listed(lacking)) if lacking else target


def _step_parts(step: ComparedStep, joins: Sequence[WaitingJoin]) -> Iterator[Part]:
    if step.output:
        yield "update:"
        keys = [Text("  {:.100}: {}", str(key), Brief(value, key=key)) for key, value in step.output.items()]
        yield Rows(keys, noun="more keys")
    else:
        yield Field("update", "unfinished" if step.output is None else None)
    has_ended = step.output is not None and not (step.route or step.error)
    yield Field("route", "end" if has_ended else Listed(_route(step, joins)))
    yield Field("error", step.error)
    if step.interrupt is not None:
        yield Text("interrupt: {!r}", step.interrupt)
    if step.recorded:
        yield Text("recorded: {:.500}", step.recorded.verdict)
        differences = step.recorded.differences.items()
        earlier = [Text("  {:.100} was: {}", str(key), Brief(value, key=key)) for key, value in differences]
        yield Rows(earlier, noun="more keys")
