"""What the replaying skills' reports share: the head, the guard's lines, and a thread that is not there."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend.guard.account import guard_data, guard_lines
from ..display import Display, output
from ..display.text import listed
from .subject import NoSuchThread


@dataclass(frozen=True)
class Printable:
    origin: Mapping[str, Any]
    data: Mapping[str, Any]  # already through `Display.data`
    lines: Sequence[str]
    check_code: int


def print_report(args: argparse.Namespace, collect: Callable[[Display], Printable], empty: Mapping[str, Any]) -> int:
    """`empty` is the JSON of a report about an unknown thread."""
    display = Display(args.show_secrets)
    try:
        with output.progress("running the backend's code"):
            report = collect(display)
    except NoSuchThread as absent:
        report = Printable({}, {**display.data(absent.data), **empty}, absent.lines, 3)
    if args.json or args.raw_json:
        output.print_json({**display.data(report.origin), **report.data, **guard_data(display)})
    else:
        head = [
            f"{label}: {display.text(text)}" for label, text in report.origin.items() if label in ("source", "graph")
        ]
        head += [f"warning: {display.text(warning)}" for warning in report.origin.get("warnings", ())]
        output.print_text([*head, *guard_lines(display), *report.lines])
    return report.check_code if args.check else 0


def tally(items: Iterable[str], display: Display) -> str:
    return listed(
        [display.text(item, 150) + f" x{count}" * (count > 1) for item, count in Counter(items).items()], 600, "; "
    )
