"""A pytest plugin that stops at a failure, and keeps other plugins out of the debugger's way."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from .objects import stop_on


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Iterator[None]:
    """Coverage would take the trace function that breakpoints need."""
    options = early_config.known_args_namespace
    options.no_cov = True
    options.cov_source = []
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    """xdist would run the tests in other processes, and a timeout would end one while it is being looked at."""
    for name, value in (("numprocesses", 0), ("dist", "no"), ("timeout", 0)):
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol() -> Iterator[None]:
    """pytest keeps log records for its last report, which comes after the stop."""
    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    logging.root.addHandler(handler)
    yield
    logging.root.removeHandler(handler)


def pytest_exception_interact(call: Any) -> None:
    """pytest calls this for real failures only, with the frames and fixtures still alive."""
    error = call.excinfo.value
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error.__context__ or error
    stop_on(error)
