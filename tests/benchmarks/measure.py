"""Whole processes, side by side: runs alternate, so that a busy machine slows both alike."""

import statistics
import subprocess
import sys
from dataclasses import dataclass

from support import ENVIRONMENT

# Started from a small process, since a child's peak memory begins at its parent's.
_TIMER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - start, megabytes, usage.ru_utime + usage.ru_stime, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Measured:
    seconds: float
    megabytes: float  # of its largest process
    processor_seconds: float  # with those of its children
    out: str

    def __str__(self):
        return f"{self.seconds:.3f} s, {self.megabytes:.0f} MB ({self.processor_seconds:.1f} s of processor)"


def once(command, cwd=None):
    timed = [sys.executable, "-S", "-c", _TIMER, *map(str, command)]
    done = subprocess.run(timed, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Measured(*map(float, done.stderr.split()[-3:]), done.stdout)


def median(runs):
    seconds = statistics.median(run.seconds for run in runs)
    processor_seconds = statistics.median(run.processor_seconds for run in runs)
    return Measured(seconds, max(run.megabytes for run in runs), processor_seconds, runs[-1].out)


def side_by_side(ours, theirs, runs, cwd=None):
    once(ours, cwd)  # compiles bytecode and warms caches
    pairs = [(once(ours, cwd), once(theirs, cwd)) for _ in range(runs)]
    return [median(side) for side in zip(*pairs, strict=True)]


def report(name, ours, theirs, target=None, is_met=None):
    ratio = ours.seconds / theirs.seconds
    verdict = "" if target is None else f"; target {target}: {'met' if is_met(ratio) else 'MISSED'}"
    shown = f"{ratio:.2f}x the time" if ratio > 0.5 else f"{1 / ratio:.1f}x faster"
    print(f"{name}: {ours} against {theirs}: {shown}{verdict}", flush=True)
