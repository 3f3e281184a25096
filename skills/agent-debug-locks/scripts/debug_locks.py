#!/usr/bin/env python3
"""Show who holds an agent's locks, and run ticks one at a time. `show` and `history` only read."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s show                                    rows, advisory locks and blocking sessions
  %(prog)s show --file /tmp/agent.lock 'run/*.pid' --max-age 1h
  %(prog)s setup --grant agent
  %(prog)s run --name nightly --max-age 15m -- python -m app.tick
  %(prog)s history --name nightly
  %(prog)s release --name nightly --owner 3f9c2a1b7d4e8f60"""


def seconds(text: str) -> float:
    return times.duration(text).total_seconds()


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    show = parser.add_command("show", "each lock's holder, age and state, and gaps in the ticks (the default)")
    show.add_argument("--name", help="only this lock")
    show.add_argument("--file", nargs="+", action="extend", metavar="PATH", help="lock files, pid files or patterns")
    show.add_argument("--table", dest="lock_table", metavar="NAME", help="your own table of lock rows")
    cli.add_output_flags(
        show, check="a lock is stuck (overdue, future-dated, its holder gone), or regular ticks have stopped"
    )

    run = parser.add_command("run", "run a command unless another tick holds the lock")
    run.add_argument("--name", required=True, help="of the lock")
    run.add_argument("--skip-exit-code", type=int, default=0, metavar="N", help="for a skipped tick (default 0)")
    run.add_argument("program", nargs="+", help="after --")
    for command, meaning in ((show, "is overdue"), (run, "is taken over")):
        command.add_argument("--max-age", type=cli.checked(seconds), help=f"an older lock {meaning} (default 15m)")

    history = parser.add_command("history", "acquires, releases, skips and takeovers")
    history.add_argument("--name", help="only this lock")
    history.add_argument("--since", type=cli.checked(times.instant), metavar="AGE|TIME")
    cli.add_output_flags(history, check=None)
    for command in (show, history):
        command.add_argument("--limit", type=cli.positive, metavar="N", help="rows (default 20)")

    release = parser.add_command("release", "remove a lock of ours; its holder is not stopped")
    release.add_argument("--name", required=True)
    release.add_argument("--owner", required=True, metavar="TOKEN", help="as `show` prints it")

    setup = parser.add_command("setup", "make the lock tables in the schema agent_debug; harmless to repeat")
    setup.add_argument("--grant", nargs="+", metavar="ROLE", help="who may take locks")
    setup.add_argument("--reader", nargs="+", metavar="ROLE", help="who may look")
    setup.add_argument("--print-sql", action="store_true", help="print it, and run nothing")
    for command in parser.commands.values():
        cli.add_backend_flags(command, graph=False)
    return parser


def perform(args: argparse.Namespace, backend: Backend) -> int:
    from lock_keeping import history, rows, showing, ticks

    form = cli.form_of(args)
    match args.command:
        case "setup":
            return rows.set_up(backend, args.grant, args.reader, only_print=args.print_sql)
        case "run":
            tick = ticks.Tick(args.name, args.program, args.max_age, args.skip_exit_code)
            return ticks.run_tick(backend, tick)
        case "release":
            report = rows.release_by_hand(backend, args.name, args.owner)
        case "history":
            report = history.report_history(backend, args.name, args.since, form)
        case _:
            question = showing.Question(args.name, args.file or (), args.lock_table, args.max_age)
            release_command = cli.command_line(__file__, args, cli.BACKEND_FLAGS, "release")
            report = showing.report_locks(backend, question, form, release_command)
    return cli.show(args, report)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), perform, argv, default_command="show")


if __name__ == "__main__":
    cli.leave(main())
