import pytest

from debugging import LANGUAGES, project_in


@pytest.fixture(params=LANGUAGES)
def dap(request, tmp_path):
    """A sample project; calling it runs the skill there. Its session must leave nothing behind."""
    with project_in(request.param, tmp_path) as project:
        yield project


@pytest.fixture
def python(tmp_path):
    with project_in("python", tmp_path) as project:
        yield project
