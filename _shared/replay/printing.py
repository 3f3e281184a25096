"""What the replaying skills' reports share: a thread that is not there, and lists of what was mocked."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..display import Display, output
from ..display.old_report import Report
from ..display.text import listed
from .subject import NoSuchThread


def replayed(collect: Callable[[], Report], empty: Mapping[str, Any]) -> Report:
    """`empty` is the JSON of a report about an unknown thread."""
    try:
        with output.progress("running the backend's code"):
            return collect()
    except NoSuchThread as absent:
        if not absent.lines:  # from a child, which was to write a file
            raise
        return Report({**absent.data, **empty}, absent.lines, check_code=3, has_head=False)


def report_of(origin: Mapping[str, Any], data: Mapping[str, Any], lines: Iterable[str], check_code: int) -> Report:
    """The text leaves out the reader and the decoder."""
    head = {key: value for key, value in origin.items() if key in ("source", "graph", "warnings")}
    return Report({**origin, **data}, lines, head, check_code=check_code)


def tally(items: Iterable[str], display: Display) -> str:
    counts = Counter(display.text(item, 150) for item in items)
    return listed([f"{item} x{count}" if count > 1 else item for item, count in counts.items()], 600, "; ")
