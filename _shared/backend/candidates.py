"""What may be a graph, by the backend's source, which is not run."""

import contextlib
import itertools
import os
import re

from ..display.text import listed
from ..files.project import source_files
from ..settings import Backend

_GRAPH = re.compile(r"^(\w+)\s*(?::[^=\n]+)?= *(?:\w[\w.]*\.compile|create_(?:react_|deep_)?agent)\(", re.MULTILINE)
_FACTORY = re.compile(
    r"^(?:async )?def (\w+)\((?:(?!^[^\s)]).*\n)*?.*(?:return|=) .*(?:\.compile|create_\w*agent)\(", re.MULTILINE
)
_TESTS = re.compile(r"(^|/)tests?/")
_MOST_FILES = 20_000


def graph_candidates(backend: Backend) -> list[str]:
    found: list[str] = []
    for path in itertools.islice(source_files(backend.root), _MOST_FILES):
        name = os.path.relpath(path, backend.root)
        if not path.endswith(".py") or _TESTS.search(name) or not os.path.isfile(path):
            continue
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            if re.search("langgraph|langchain|deepagents", text := file.read(200_000)):
                matches = [match for pattern in (_GRAPH, _FACTORY) for match in pattern.finditer(text)]
                found += [f"{name}:{match[1]}" for match in matches if "re.compile" not in match[0]]
    return found


def how_to_name_a_graph(backend: Backend) -> str:
    candidates = [] if backend.langgraph_json else graph_candidates(backend)
    return f"name it with --graph{f'; the source has {listed(candidates, 400)}' if candidates else ''}"
