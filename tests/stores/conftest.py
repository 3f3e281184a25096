import shutil
import subprocess

import pytest

from support import ROOT


@pytest.fixture(scope="session")
def recorded_stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    subprocess.run(["tar", "xf", ROOT / "tests/data/runtimes/stores.tar.xz"], cwd=folder, check=True)
    return folder


@pytest.fixture
def store(recorded_stores, tmp_path):
    """Copies one into the folder in which the test runs."""
    return lambda name: shutil.copytree(recorded_stores / name, tmp_path, dirs_exist_ok=True)
