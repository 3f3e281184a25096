"""Runs as `python -m unittest`, and stops where a test really fails."""

from __future__ import annotations

import functools
import os
import sys
import unittest
from typing import Any

from .objects import stop_on


def _stopping(report: Any) -> Any:
    @functools.wraps(report)
    def stop_and_report(result: Any, *arguments: Any) -> Any:
        if arguments[-1]:  # a subtest that passed has no error
            stop_on(arguments[-1][1])
        return report(result, *arguments)

    return stop_and_report


if __name__ == "__main__":
    for name in ("addError", "addFailure", "addSubTest"):
        setattr(unittest.TestResult, name, _stopping(getattr(unittest.TestResult, name)))
    sys.argv[0] = f"{os.path.basename(sys.executable)} -m unittest"
    unittest.main(module=None)
