"""What the reports of the replaying skills share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..display import output
from ..display.report import Report
from ..display.wording import Listed, Text
from ..settings import Backend
from .subject import NoSuchThread


def replayed(collect: Callable[[], Report], empty: Mapping[str, Any]) -> Report:
    """`empty` is the JSON of a report about an unknown thread."""
    try:
        with output.progress("running the backend's code"):
            return collect()
    except NoSuchThread as error:
        return replace(error.report, data={**error.report.data, **empty})


def at_version(backend: Backend, ref: str | None, collect: Callable[[Backend], Report]) -> Report:
    """With the code of --at, if that is given."""
    if ref is None:
        return collect(backend)
    from ..backend.versions import enter_version, unpacked

    with unpacked(backend, ref, "--at", may_be_release=True) as version:
        report = collect(enter_version(backend, version))
    origin = {**report.origin, "code": f"that of {version.label}"}
    return replace(report, data={**report.data, "commit": version.commit}, origin=origin)


def with_origin(report: Report, origin: Mapping[str, Any]) -> Report:
    """Only the JSON names the reader and the decoder. The report's own warnings come first."""
    origin = {**origin, "warnings": [*report.origin.get("warnings", ()), *origin.get("warnings", ())]}
    head = {label: value for label, value in origin.items() if label in ("source", "graph", "warnings")}
    return replace(report, data={**origin, **report.data}, origin=head)


def tally(items: Iterable[str]) -> Listed:
    counts = Counter(items).items()
    shown = [Text("{:.150} x{}", item, count) if count > 1 else Text("{:.150}", item) for item, count in counts]
    return Listed(shown, 600, "; ")
