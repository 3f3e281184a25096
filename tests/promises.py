"""What an index relies on in any `ThreadStore`."""

import pickle
import re
import subprocess
import sys
from typing import NamedTuple

from _shared.checkpoints.sources import open_source
from _shared.events.coverage import Coverage
from _shared.settings import find_backend
from support import ENVIRONMENT, ROOT

ABSENT = "no such thread"


class Reading(NamedTuple):
    versions: dict
    threads: dict  # each with the remarks and limits that came with it
    is_encrypted: bool


def _threads(source, ids):
    coverage = Coverage()
    found = []
    for thread in source.read(ids, coverage):
        found.append((thread.id, (thread, list(coverage.remarks), set(coverage.limits))))
        coverage.remarks.clear()
        coverage.limits.clear()
    assert coverage == Coverage()
    return found


def reading(**flags):
    with open_source(find_backend(flags)) as source:
        ids = source.thread_ids(None)
        return Reading(source.versions(ids), dict(_threads(source, ids)), source.has_read_encrypted())


def read_elsewhere(flags):
    """In a process of its own, which has another seed for hashes, and may import the backend."""
    script = "import pickle, promises, sys; out = sys.stdout.buffer; "
    script += f"out.write(pickle.dumps(promises.reading(**{flags!r})))"
    environment = {**ENVIRONMENT, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    return pickle.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))


def changed(before, after):
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def assert_keeps_its_promises(**flags):
    whole = reading(**flags)
    ids = list(whole.threads)
    assert ids
    assert whole.versions.keys() == whole.threads.keys()
    assert all(re.fullmatch("[0-9a-f]{32}", token) for token in whole.versions.values())
    assert pickle.loads(pickle.dumps(whole)) == whole
    shuffled = [*ids[::-2], ABSENT, *ids[-2::-2]]
    with open_source(find_backend(flags)) as source:
        assert source.versions(shuffled) == whole.versions
        assert _threads(source, shuffled) == [(name, whole.threads[name]) for name in shuffled if name != ABSENT]
        for name in ids:
            assert source.versions([name]) == {name: whole.versions[name]}
            assert _threads(source, [name]) == [(name, whole.threads[name])]
    return whole
