import shutil

import pytest


@pytest.fixture
def store(recorded_stores, tmp_path):
    """Copies one into the folder in which the test runs."""
    return lambda name: shutil.copytree(recorded_stores / name, tmp_path, dirs_exist_ok=True)
