from pathlib import Path

import pytest

from instrumented import traced_into


@pytest.fixture
def traced():
    """What LangChain runs inside it goes to trace.json, through OpenInference and the real SDK."""

    def tracing(limit=None):
        Path("trace.json").unlink(missing_ok=True)
        return traced_into("trace.json", limit=limit)

    return tracing
