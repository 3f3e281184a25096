#!/usr/bin/env python3
"""Show what happened in one thread, in order, a line an event. Reads only."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import add_activity_flags, selection_of
from _shared.errors import WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s --thread-id 1711900000.000100
  %(prog)s --thread-id T --turn 3
  %(prog)s --thread-id T --find 'refund'
  %(prog)s --thread-id T --event 17
  %(prog)s --file session.jsonl --last 2
  %(prog)s --thread-id T --compare OTHER
  %(prog)s --thread-id T --compare --meta release=1.7.1
  %(prog)s --thread-id T --follow --wait 2m"""
_NOT_TOGETHER = {
    "compare": ("follow", "find", "event", "html"),
    "follow": ("find", "event", "html", "since", "until", "meta"),
}


def numbers(text: str) -> range:
    first, _, last = text.removeprefix("#").partition("-")
    if not first.isdecimal() or not (last or first).isdecimal():
        raise ValueError(f"{text!r} is neither a number such as 17 nor a range such as 5-20")
    return range(int(first), int(last or first) + 1)


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    part = parser.add_argument_group("which part (default: all that fits)")
    part.add_argument("--turn", type=cli.positive, metavar="N", help="one turn")
    part.add_argument("--last", type=cli.positive, metavar="N", help="the last N turns")
    part.add_argument("--find", metavar="TEXT", help="the events that hold this, in any letter case, and those around")
    part.add_argument("--event", type=cli.checked(numbers), metavar="N|A-B", help="one event in full, or a range")
    part.add_argument("--limit", type=cli.positive, metavar="N", help="up to N lines of text, in 30,000 characters")
    parser.add_argument("--html", metavar="FILE", help="write it as one page that needs no network")
    mode = parser.add_argument_group("instead of the transcript")
    mode.add_argument(
        "--compare",
        nargs="?",
        const=True,
        metavar="THREAD",
        help="where it differs from that thread; alone, from one that began alike and went the usual way. "
        "--since, --until and --meta then choose among the other's turns",
    )
    mode.add_argument("--follow", action="store_true", help="print its events as they are stored, until the run ends")
    mode.add_argument(
        "--wait", type=cli.checked(times.duration), metavar="TIME", help="the time limit of --follow (default 10m)"
    )
    mode.add_argument(
        "--settle",
        type=cli.checked(times.duration),
        metavar="TIME",
        help="where a source does not record that a run is over, the quiet after which it counts as over (default 10s)",
    )
    add_activity_flags(parser, check_window=None)
    cli.add_output_flags(
        parser, check="an event has a mark, or the thread failed; with --compare, more than data differs"
    )
    return parser


def check_flags(args: argparse.Namespace) -> None:
    given = {name for name, value in vars(args).items() if value is not None and value is not False}
    for mode, others in _NOT_TOGETHER.items():
        if mode in given and (other := next((name for name in others if name in given), None)):
            raise WrongCall(f"--{mode} cannot go with --{other}", "leave one of them out")
    if not args.follow and given & {"wait", "settle"}:
        raise WrongCall("--wait and --settle are options of --follow", "add --follow, or leave them out")
    if args.compare == "":
        raise WrongCall("--compare has an empty id", "name a thread, or give --compare alone to have one found")


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.activity.sources import Activity
    from _shared.backend.guard.account import in_guarded_child
    from thread_transcript.collect import View, report_on
    from thread_transcript.lines import in_full
    from thread_transcript.reading import read_thread

    check_flags(args)
    activity = Activity(backend, selection_of(args, with_metadata=True, must_be_current=args.follow))
    is_one_event = args.event is not None and len(args.event) == 1
    view = View(
        activity.selection,
        turn=args.turn,
        last=args.last,
        find=args.find,
        events=args.event,
        limit=args.limit,
        as_data=bool(args.json or args.raw_json or args.html or is_one_event),
    )
    if args.compare:
        from thread_transcript.comparing import compare

        return cli.show(args, compare(activity, None if args.compare is True else args.compare, view))
    if args.follow:
        from thread_transcript.following import Follower

        return Follower(activity, view, args.wait, args.settle).run(lambda part: cli.show(args, part, on_one_line=True))
    if args.html:
        from _shared.display import pages
        from _shared.display.wording import Text
        from _shared.files.new import write_page
        from thread_transcript.page import render

        read = in_guarded_child(lambda: read_thread(activity))  # it may run the backend's serializer
        found = report_on(read, view)
        path = write_page(args.html, render(cli.page_data(args, found)), pages.MARK)
        return cli.show(args, dataclasses.replace(found, parts=[*found.parts, Text("written: {}", str(path))]))
    found = report_on(read_thread(activity), view)
    if is_one_event:
        fields = [part for event in cli.page_data(args, found)["events"] for part in in_full(event, args.limit)]
        found = dataclasses.replace(found, parts=[*found.parts, *fields])
    return cli.show(args, found)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
