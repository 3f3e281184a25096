#!/usr/bin/env python3
"""Drive a real debugger with one-shot commands. The session lives in the background until it ends or its TTL."""

import argparse
import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

STARTED = time.time()  # --wait counts from here
SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.display import output
from _shared.errors import SkillError
from dap_session import client, options
from dap_session.messages import OPENS


def main(argv: Sequence[str] | None = None) -> int:
    words, program_arguments = options.split(sys.argv[1:] if argv is None else argv)

    def ask_and_print(args: argparse.Namespace) -> int:
        if args.operation in (*OPENS, "adapters"):  # the others must be quick, and read no setting
            from _shared.settings import find_backend

            with contextlib.suppress(SkillError):
                output.print_warnings(find_backend({"backend": args.backend}).warnings)
        reply = client.perform(options.as_request(args, program_arguments, STARTED if argv is None else time.time()))
        if args.json:
            output.print_json(reply["data"])
        else:
            output.print_lines(reply["lines"])
        return 0

    return cli.run(options.make_parser(__doc__, words), ask_and_print, words)


if __name__ == "__main__":
    cli.leave(main())
