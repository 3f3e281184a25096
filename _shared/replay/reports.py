"""What the replaying skills' reports share: a thread that is not there, and lists of what was mocked."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..display import output
from ..display.report import Field, Part, Report
from ..display.wording import Id, Listed, Text, Verbatim
from .subject import Absence, NoSuchThread

_IN_THE_TEXT = ("source", "graph", "warnings")  # only the JSON names the reader and the decoder


def replayed(collect: Callable[[], Report], empty: Mapping[str, Any]) -> Report:
    """`empty` is the JSON of a report about an unknown thread."""
    try:
        with output.progress("running the backend's code"):
            return collect()
    except NoSuchThread as error:
        if error.absence is None:  # from a child, which was to write a file
            raise
        return _report_of_absence(error.absence, empty)


def report_of(origin: Mapping[str, Any], result: Any, parts: Iterable[Part], check_code: int) -> Report:
    head = {label: value for label, value in origin.items() if label in _IN_THE_TEXT}
    return Report({**origin, **vars(result)}, parts, head, check_code=check_code)


def tally(items: Iterable[str]) -> Listed:
    counts = Counter(items).items()
    shown = [Text("{:.150} x{}", item, count) if count > 1 else Text("{:.150}", item) for item, count in counts]
    return Listed(shown, 600, "; ")


def _report_of_absence(absence: Absence, empty: Mapping[str, Any]) -> Report:
    newest = "unknown" if absence.newest is None else Listed(map(Id, absence.newest))
    return Report(
        {**absence.origin, "found": False, **empty},
        [*map(Verbatim, absence.ambiguity), Field("newest threads", newest)],
        {"source": absence.origin["source"]},
        headline=Text("No checkpoint rows for thread_id={}", Id(absence.thread_id)),
        check_code=3,
    )
