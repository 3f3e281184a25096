"""A real Dask scheduler and its workers, each a process on loopback."""

import contextlib
import json
import subprocess
import sys

from support import ENVIRONMENT, until

_ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    """`folder` holds its logs, and in `temporary` the workers' temporary files."""

    def __init__(self, folder):
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self.workers = []
        self._processes = []
        self._file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", cwd=folder)

    @property
    def address(self):
        def written():
            with contextlib.suppress(OSError, ValueError):
                return json.loads(self._file.read_text())["address"]

        return until(written, 60)

    def add_workers(self, count, cwd=None, **variables):
        """Each does one slice at a time. No nanny restarts one that is killed."""
        flags = ("--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--local-directory", self.folder)
        added = [self._start("worker", *flags, cwd=cwd or self.folder, **variables) for _ in range(count)]
        for worker in added:
            until(lambda worker=worker: "Registered to" in worker.log.read_text(), 60)
        self.workers += added
        return added

    def _start(self, role, *flags, cwd, **variables):
        log = self.folder / f"{role}-{len(self._processes)}.log"
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--scheduler-file", self._file]
        variables = {name: str(value) for name, value in {"TMPDIR": self.temporary, **variables}.items()}
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, *_ON_LOOPBACK, *flags], cwd=cwd, env=ENVIRONMENT | variables, stdout=output, stderr=output
            )
        process.log = log
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def dask_cluster(folder, workers=2, **variables):
    """Without AGENT_DEBUG_BACKEND among the workers' `variables`, they find the backend at the client's path."""
    with contextlib.closing(Cluster(folder)) as cluster:
        cluster.add_workers(workers, **variables)
        yield cluster
