"""Files opened as an index opens them, and real files to open."""

import contextlib
import gzip
import json
import pickle
from dataclasses import dataclass
from pathlib import Path

from _shared.activity.choosing import Choice, Reading
from _shared.activity.from_logs import open_files
from _shared.activity.from_traces import open_traces, traces_beside
from _shared.errors import SkillError
from _shared.events.coverage import Coverage
from _shared.events.dates import Dates
from _shared.events.selection import Selection
from _shared.logs.log import Log
from _shared.settings import find_backend
from support import ROOT

FOLDER = "logs"
IMPORTS = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}  # for another process that uses this module


class KeptInPickles(dict):
    """A `Memory`."""

    def recall(self, name):
        return pickle.loads(self[name]) if name in self else None

    def remember(self, name, value):
        self[name] = pickle.dumps(value)


@dataclass
class Found:
    tokens: list
    threads: list
    coverage: Coverage
    in_order: list  # what a comparison of dicts would pass over
    origins: dict


@contextlib.contextmanager
def opened(way, memory=None, stored=()):
    """The files in FOLDER as `files`, as `traces`, or as traces `beside` a store that has the threads `stored`."""
    coverage = Coverage()
    choice = Choice({"beside": "checkpoints"}.get(way, way), [FOLDER], Path.cwd())
    backend = find_backend({})
    reading = Reading(backend, Selection(file=[FOLDER]), choice, Log(coverage, Dates(coverage), {}), memory=memory)
    with contextlib.ExitStack() as exits:
        if way == "beside":
            second = traces_beside(reading, stored.__contains__, exits)
            yield second.source, second.coverage, second.origins
        else:
            yield {"files": open_files, "traces": open_traces}[way](reading, exits), coverage, {}


def read(way, memory=None, *, only=None, stored=()):
    with opened(way, memory, stored) as (source, coverage, origins):
        tokens = dict(source.versions())
        threads = [thread for name in (tokens if only is None else only) for thread in source.read([name])]
    return Found(list(tokens.items()), threads, coverage, [*coverage.skipped.found, *coverage.remarks], origins)


def read_or_refusal(*arguments, **options):
    try:
        return read(*arguments, **options)
    except SkillError as error:
        return error.cause


def write(name, data):
    Path(FOLDER).mkdir(exist_ok=True)
    Path(FOLDER, name).write_bytes(data)


def as_lines(documents):
    return "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents).encode()


def coding_agent(name):
    return [gzip.decompress(path.read_bytes()) for path in sorted((ROOT / "tests/data/coding_agents" / name).iterdir())]
