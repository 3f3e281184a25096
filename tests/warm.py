"""Starts scripts by forking a process that has imported LangGraph, which is most of the time that one takes.

A test of the start itself, or of what is imported, is marked `cold` and gets fresh interpreters.
"""

import atexit
import functools
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

is_allowed = False


def can_start(command, env):
    """Python reads its own variables as it starts, which a fork is too late for."""
    python, first = (str(word) for word in [*command, ""][:2])
    is_script = python == sys.executable and (first == "-c" or first.endswith(".py"))
    return is_allowed and is_script and not any(name.startswith(("PYTHON", "LC_", "TZ")) for name in env)


@functools.cache
def _parent():
    process = subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
    )
    atexit.register(process.communicate)
    return process


def run_warm(arguments, cwd, env, stdin, timeout):
    """The exit code, stdout and stderr of a script."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for stream, text in zip(streams, (stdin, "", ""), strict=True):
            stream.write_text(text)
        job = [arguments, str(Path(cwd or ".").absolute()), env, [*map(str, streams)], timeout]
        print(json.dumps(job), file=_parent().stdin, flush=True)
        return int(_parent().stdout.readline()), *(stream.read_text() for stream in streams[1:])


def _become(arguments, cwd, env, streams):
    for descriptor, path in enumerate(streams):
        os.dup2(opened := os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY), descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.update(env)
    if arguments[0] == "-c":
        sys.argv, sys.path[0] = ["-c", *arguments[2:]], ""
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")
    sys.exit()


def _serve():
    import gc

    import langgraph.checkpoint.postgres
    import langgraph.checkpoint.sqlite
    import langgraph.graph
    import langgraph.prebuilt  # noqa: F401

    gc.freeze()
    for line in sys.stdin:
        *job, timeout = json.loads(line)
        if (child := os.fork()) == 0:
            _become(*job)
        signal.signal(signal.SIGALRM, lambda *_, child=child: os.kill(child, signal.SIGKILL))
        signal.alarm(timeout)
        status = os.waitpid(child, 0)[1]
        signal.alarm(0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    _serve()
