"""Runtimes at pinned releases, each in an environment of its own. A runtime's tests share a worker, and so that."""

import pytest

from support import ROOT, install_into, run

PACKAGES = {
    "openai_agents": "openai-agents==0.30.0 openinference-instrumentation-openai-agents==2.6.0"
    " opentelemetry-sdk==1.46.1 opentelemetry-instrumentation==0.67b1",
    "adk": "google-adk==2.17.1 sqlalchemy[asyncio] aiosqlite",
    "pydantic_ai": "pydantic-ai-slim==2.82.0",
}
_installed = {}


def uses(runtime):
    return pytest.mark.xdist_group(runtime)


def python_of(runtime, tmp_path_factory):
    if runtime not in _installed:
        _installed[runtime] = install_into(tmp_path_factory.mktemp(runtime), *PACKAGES[runtime].split())
    return _installed[runtime]


def run_program(python, name, *arguments, **options):
    """One of tests/programs/sessions, in the folder in which the test runs."""
    environment = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    done = run([python, ROOT / "tests/programs/sessions" / name, *arguments], env=environment, **options)
    assert done.code == 0, done.err
    return done
