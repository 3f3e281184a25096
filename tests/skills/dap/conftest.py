import sys

import pytest

from debugging import LANGUAGES, project_in
from support import script_of

sys.path.append(str(script_of("dap").parent))


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(params=LANGUAGES)
def dap(request, programs):
    """A sample project; calling it runs the skill there. Its session must leave nothing behind."""
    with project_in(request.param, programs) as project:
        yield project


@pytest.fixture
def python(programs):
    with project_in("python", programs) as project:
        yield project
