"""A run, or a graph's shape, as the parts of a report."""

from collections.abc import Iterator
from pathlib import Path

from _shared.display.report import Field, Part, Rows, Section
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.events.previews import Brief
from _shared.replay.reports import tally

from .comparing import ComparedStep, Result
from .outcome import Shape

_FEW_STEPS = 3  # whose values are shown at full width


def parts(result: Result) -> Iterator[Part]:
    if result.written:
        test, fixture = result.written
        caution = "read that before you commit it, as only secrets are masked"
        yield Text("written: {:.4000}, and its fixture {}; {}", test, Path(fixture).name, caution)
        yield Text("it needs: pytest and the backend's own packages; no database, no network and nothing of this pack")
        yield Text("it loads no .env: export the variables that the node reads, such as a model's name")
        yield Text("{}", result.test_checks)
    if result.live:
        yield Field("guard", "off (--live)")
        yield Field("stopped", None)
    yield Field("mocked", tally(result.mocked))
    replaced = Text("set: {}", Listed(result.set_keys)) if result.set_keys else None
    yield Field("started from", Joined(result.started_from, replaced, separator="; "))
    if result.ended:
        yield Field("ended", result.ended)
    yield from (Text("note: {:.600}", note) for note in result.notes)
    yield Field("steps", len(result.steps))
    width = None if len(result.steps) <= _FEW_STEPS else 100
    rows = [Section(_title(step), list(_step_parts(step, width))) for step in result.steps]
    ranks = [1 if step.error else place + 2 for place, step in enumerate(result.steps)]
    yield Rows(rows, noun="more steps", ranks=[0, *ranks[1:]] if ranks else None)


def _title(step: ComparedStep) -> Line:
    return step.node if step.seconds is None else Text("{} ({:.0f} ms)", step.node, step.seconds * 1000)


def _step_parts(step: ComparedStep, width: int | None) -> Iterator[Part]:
    if step.output:
        yield "update:"
        keys = [Text("  {:.100}: {}", str(key), Brief(value, width, key)) for key, value in step.output.items()]
        yield Rows(keys, noun="more keys")
    else:
        yield Field("update", "unfinished" if step.output is None else None)
    has_ended = step.output is not None and not (step.route or step.error)
    yield Field("route", "end" if has_ended else Listed(step.route))
    yield Field("error", step.error)
    if step.interrupt is not None:
        yield Text("interrupt: {!r}", step.interrupt)
    if step.recorded:
        yield Text("recorded: {:.500}", step.recorded.verdict)
        differences = step.recorded.differences.items()
        earlier = [Text("  {:.100} was: {}", str(key), Brief(value, width, key)) for key, value in differences]
        yield Rows(earlier, noun="more keys")


def shape_parts(shape: Shape) -> Iterator[Part]:
    yield Field("nodes", Listed(shape.nodes, 3000))
    yield "edges:" if shape.edges else "edges: in that order"
    edges = [
        Text("  {} -> {}{}", edge.source, edge.target, " (conditional)" if edge.conditional else "")
        for edge in shape.edges
    ]
    yield Rows(edges, noun="more edges")
