"""A project's own files."""

import os
from collections.abc import Iterator
from pathlib import Path

_NOT_OWN = {"site-packages", "node_modules", "vendor", "target", "build", "dist", "__pycache__"}


def source_files(project: Path) -> Iterator[str]:
    """Without hidden folders, environments, dependencies and build products."""
    for folder, folders, names in os.walk(project):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        own = sorted(name for name in folders if name[0] != "." and name not in _NOT_OWN)
        folders[:] = [] if is_environment else own
        yield from (os.path.join(folder, name) for name in sorted(names))
