#!/usr/bin/env python3
"""Record and show which rows of a Postgres table changed, and who changed them."""

import argparse
import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.display import output
from _shared.settings import Backend

if TYPE_CHECKING:
    from write_audit.installing import Plan

EXAMPLES = """examples:
  %(prog)s install --table orders --exclude card_number --reader debugger
  %(prog)s show --since 2h --min-rows 50
  %(prog)s show --table orders --row id=42
  %(prog)s undo-sql --write 1207 > undo.sql
  %(prog)s grants --role agent
  %(prog)s stage --sql "DELETE FROM orders WHERE status = 'test'"
  %(prog)s approve --id 3 --db "$APPROVER_URL"

show, undo-sql, grants and staged only read."""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    show = parser.add_command("show", "writes by transaction and statement, newest first (the default)")
    show.add_argument("--table", dest="tables", nargs="+", action="extend", metavar="NAME")
    show.add_argument("--operation", type=str.upper, choices=("INSERT", "UPDATE", "DELETE", "TRUNCATE"))
    show.add_argument("--role", help="the database role that wrote")
    show.add_argument("--transaction", type=int, metavar="ID")
    for bound in ("--since", "--until"):
        show.add_argument(bound, type=cli.checked(times.instant), metavar="AGE|TIME")
    show.add_argument("--min-rows", type=cli.positive, default=1, metavar="N", help="in a transaction")
    show.add_argument("--row", nargs="+", metavar="COLUMN=VALUE", help="one row's history; needs --table")
    show.add_argument("--wide", type=cli.positive, metavar="N", help="rows that make a write wide (default 100)")
    show.add_argument("--log", metavar="TABLE", help="which audit log, if there are several")
    show.add_argument("--scan", action="store_true", help="read all of a large audit table of your own")
    cli.add_output_flags(show, check="there is a wide write, or a trigger is not recording")

    install = parser.add_command("install", "add the audit triggers to tables; harmless to repeat")
    install.add_argument("--exclude", nargs="+", metavar="COLUMN", help="keep its values out of the log")
    install.add_argument("--include", nargs="+", metavar="COLUMN", help="log it although it looks secret")
    for role, may in (("reader", "read the log"), ("stager", "stage statements"), ("approver", "approve them")):
        install.add_argument(f"--{role}", nargs="+", metavar="ROLE", help=f"who may {may}")
    uninstall = parser.add_command("uninstall", "remove the triggers from tables; the log stays")
    for command in (install, uninstall):
        command.add_argument("--table", dest="tables", nargs="+", action="extend", required=True, metavar="NAME")
        command.add_argument("--print-sql", action="store_true", help="print it, and run nothing")

    undo = parser.add_command("undo-sql", "print SQL that reverses a write; it is never run")
    which = undo.add_mutually_exclusive_group(required=True)
    which.add_argument("--write", type=int, metavar="ID", help="its statement, with what that cascaded to")
    which.add_argument("--transaction", type=int, metavar="ID", help="all its statements, last first")
    undo.add_argument("--fire-triggers", action="store_true", help="leave the tables' own triggers on while it runs")

    grants = parser.add_command("grants", "the tables that a role can write, and which are not audited")
    grants.add_argument("--role", required=True)
    cli.add_output_flags(grants, check="it can write a table that is not audited, or alter the log")

    stage = parser.add_command("stage", "try a statement, roll it back, and store it with its effect")
    stage.add_argument("--sql", required=True, help="one statement, or @file")
    staged = parser.add_command("staged", "list the staged statements")
    approve = parser.add_command("approve", "as another role: apply one, if its effect is still the same")
    reject = parser.add_command("reject", "drop one")
    for command in (approve, reject):
        command.add_argument("--id", type=cli.positive, required=True)
    for command in (stage, staged, approve, reject):
        cli.add_output_flags(command, check=None)
    for command, default in ((show, 10), (grants, 60), (staged, 10)):
        command.add_argument("--limit", type=cli.positive, metavar="N", help=f"default {default}")
    for command in parser.commands.values():
        cli.add_backend_flags(command, graph=False)
    return parser


def perform(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.checks.audit.log import Filter
    from write_audit import grants, installing, showing, staging, undoing

    form = cli.form_of(args)
    match args.command:
        case "undo-sql":
            output.print_whole(undoing.undo_sql(backend, args.write, args.transaction, args.fire_triggers))
            return 0
        case "install":
            columns = installing.ColumnChoice(args.exclude or (), args.include or ())
            roles = installing.Roles(args.reader, args.stager, args.approver)
            return carry_out(args, backend, installing.plan_install(backend, args.tables, columns, roles))
        case "uninstall":
            return carry_out(args, backend, installing.plan_uninstall(backend, args.tables))
        case "grants":
            report = grants.report_grants(backend, args.role, form)
        case "stage":
            report = staging.stage(backend, args.sql)
        case "staged":
            report = staging.list_staged(backend, form.limit or 10)
        case "approve" | "reject":
            report = staging.decide(backend, args.id, is_approved=args.command == "approve")
        case _:
            question = showing.Question(
                Filter(args.since, args.until, args.tables or (), args.operation, args.role, args.transaction),
                row=cli.pairs(args.row, "--row"),
                min_rows=args.min_rows,
                wide_rows=args.wide,
                command=functools.partial(cli.command_line, __file__, args, cli.BACKEND_FLAGS),
                log=args.log,
                may_scan=args.scan,
            )
            report = showing.report_writes(backend, question, form)
    return cli.show(args, report)


def carry_out(args: argparse.Namespace, backend: Backend, plan: "Plan") -> int:
    if args.print_sql:
        output.print_whole(plan.as_sql())
        return 0
    report, failure = plan.run(backend)
    cli.show(args, report)
    if failure:
        raise failure
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), perform, argv, default_command="show")


if __name__ == "__main__":
    cli.leave(main())
