#!/usr/bin/env python3
"""Tell whether anything is wrong with each agent right now, and which skill digs in."""

import argparse
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import FLAGS, add_activity_flags, selection_of
from _shared.display import output
from _shared.errors import SkillError, Unreadable, WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s --review                            what went wrong lately, as one ranked list
  %(prog)s --review --on-alert ./page.sh       from cron: each new finding once
  %(prog)s                                     every agent in the settings
  %(prog)s --agent night --window 6h
  %(prog)s setup --grant agent
  %(prog)s progress --agent night --step "exported 120 orders"
  %(prog)s --check --prometheus /var/lib/node_exporter/agents.prom --on-alert ./page.sh --stop-run"""
WINDOW = timedelta(hours=1)
FLAGS_OF: dict[str, Sequence[str]] = {  # the skills that read no activity
    "permissions": (),
    "locks": cli.BACKEND_FLAGS,
    "db-writes": cli.BACKEND_FLAGS,
    "monitor": cli.BACKEND_FLAGS,
    "resume": cli.BACKEND_FLAGS,
}


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    show = parser.add_command("show", "every check, for each agent (the default)")
    show.add_argument("--review", action="store_true", help="read all threads, and list what went wrong in them")
    show.add_argument(
        "--agent", metavar="NAME", help="one agent; if it is not in the settings, its lock and progress name"
    )
    show.add_argument("--window", type=cli.checked(times.duration), help="how recent a finding is (1h; --review: any)")
    show.add_argument("--limit", type=cli.positive, metavar="N", help="with --review: findings to show in full")
    show.add_argument("--max-silence", type=cli.checked(times.duration), help="between progress steps (default 15m)")
    acting = show.add_argument_group("for cron; these write or act")
    acting.add_argument("--html", metavar="FILE", help="write one page: the checks or the findings, with charts")
    acting.add_argument("--prometheus", metavar="FILE", help="replace this textfile with the results")
    acting.add_argument(
        "--on-alert", metavar="CMD", help="a shell command, given the JSON on stdin once for an incident"
    )
    acting.add_argument("--alert-unknown", action="store_true", help="an unknown is an incident too")
    acting.add_argument(
        "--state", metavar="FILE", help="where incidents are remembered (default: under ~/.local/state)"
    )
    acting.add_argument("--stop-run", action="store_true", help="end the tick that is in a loop or over its budget")
    add_activity_flags(show)
    cli.add_output_flags(show, check="there is an alert; 3 if there is none, but something is unknown")

    progress = parser.add_command("progress", "record a meaningful step")
    progress.add_argument("--agent", required=True, metavar="NAME")
    progress.add_argument("--step", required=True, metavar="TEXT")
    setup = parser.add_command("setup", "make agent_debug.progress_log; harmless to repeat")
    setup.add_argument("--grant", nargs="+", metavar="ROLE", help="who may record steps")
    setup.add_argument("--reader", nargs="+", metavar="ROLE", help="who may look")
    setup.add_argument("--print-sql", action="store_true", help="print it, and run nothing")
    for command in (progress, setup):
        cli.add_backend_flags(command, graph=False)
    return parser


def perform(args: argparse.Namespace, backend: Backend) -> int:
    from agent_health import progress

    if args.command == "setup":
        return progress.setup(backend, args.grant, args.reader, only_print=args.print_sql)
    if args.command == "progress":
        return progress.record(backend, args.agent, args.step)
    return review(args, backend) if args.review else show(args, backend)


def review(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display.pages import MARK
    from _shared.files.new import write_page
    from agent_health.acting import take
    from agent_health.agents import Question
    from agent_health.alerts import Alerter
    from agent_review import alerts, page, reviewing
    from agent_review.report import listed_incidents, report_of

    for flag in ("prometheus", "stop_run", "alert_unknown", "max_silence"):
        if getattr(args, flag):
            raise WrongCall(f"--{flag.replace('_', '-')} does not go with --review", "leave one of them out")
    question = Question(args.agent, args.window or WINDOW, None, selection_of(args, must_be_current=True))
    began = time.time()
    reviewed = reviewing.review(backend, question, args.show_secrets and not args.on_alert)
    incidents = listed_incidents(reviewed, began - args.window.total_seconds() if args.window else None)
    report = partial(report_of, reviewed, incidents, form=cli.form_of(args), command_of=partial(command_of, args))
    done: list[str] = []
    actions = []
    if args.html:
        html = page.render(cli.page_data(args, report(done)))
        actions.append(lambda: f"written: {write_page(args.html, html, MARK)}")
    if args.on_alert:
        outcome = alerts.Outcome(began, incidents, cli.alert_data(report(done)), bool(report(done).unknown))
        actions.append(partial(alerts.notify, Alerter(backend, args.on_alert, args.state), outcome))
    failures = take(actions, done)
    return after_actions(cli.show(args, report(done)), failures)


def show(args: argparse.Namespace, backend: Backend) -> int:
    from agent_health.acting import Actions, act
    from agent_health.agents import Question
    from agent_health.examining import examine
    from agent_health.report import report_of

    healths = examine(
        backend, Question(args.agent, args.window or WINDOW, args.max_silence, selection_of(args, must_be_current=True))
    )
    report = partial(report_of, backend, healths, command_of=partial(command_of, args))
    actions = Actions(
        stop_run=args.stop_run,
        names_activity=any((args.file, args.url, args.log_table, args.thread_id)),
        prometheus=args.prometheus,
        html=args.html,
        on_alert=args.on_alert,
        alert_unknown=args.alert_unknown,
        state=args.state,
    )
    done, failures = act(backend, actions, healths, lambda done: cli.page_data(args, report(done)))
    return after_actions(cli.show(args, report(done)), failures)


def after_actions(code: int, failures: Sequence[SkillError]) -> int:
    """Prints those that failed, and gives the exit code."""
    for failure in failures:
        output.print_error(failure)
    return code or (Unreadable.exit_code if failures else 0)


def command_of(args: argparse.Namespace, skill: Sequence[str]) -> str:
    """With those of our flags that the other skill takes."""
    topic, *words = skill
    subcommand = words.pop(0) if words and not words[0].startswith("-") else ""
    flags = FLAGS if "--review" in words else FLAGS_OF.get(topic, FLAGS)
    return cli.command_line(__file__, args, flags, subcommand, topic=topic, more=words)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), perform, argv, default_command="show")


if __name__ == "__main__":
    cli.leave(main())
