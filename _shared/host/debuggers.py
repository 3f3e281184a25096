"""Where each debug adapter is, and what installs it."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from .installation import packs_python

_ASK_FOR_DEBUGPY = """import sys, importlib.util
found = importlib.util.find_spec("debugpy")
print(*sys.version_info[:2], *(found.submodule_search_locations if found else ()))"""
_VERSIONED_LLDB = re.compile(r"lldb-(?:dap|vscode)-?(\d*)")


class Debugger(NamedTuple):
    languages: str
    tool: str
    install: str


DEBUGGERS = {
    "python": Debugger("Python", "debugpy", f"{sys.executable} -m pip install debugpy"),
    "go": Debugger("Go", "dlv", "go install github.com/go-delve/delve/cmd/dlv@latest"),
    "lldb": Debugger("Rust, C, C++", "lldb-dap", "apt-get install lldb-19, or brew install llvm"),
    "dart": Debugger("Dart", "dart", "install the Dart SDK (https://dart.dev/get-dart), or conda-forge's dart-sdk"),
    "flutter": Debugger("Flutter", "flutter", "install the Flutter SDK (https://docs.flutter.dev/install)"),
}


def locate(tool: str, python: str | None = None) -> str | None:
    """A program, or for debugpy its folder. That is `python`'s own if it has one, or else any interpreter's."""
    if tool == "debugpy":
        return _debugpy(python)
    if found := shutil.which(tool):
        return found
    if tool == "dlv":
        home = os.environ.get("GOPATH") or os.path.expanduser("~/go")
        return shutil.which(tool, path=os.environ.get("GOBIN") or os.path.join(home, "bin"))
    return _newest_lldb() if tool == "lldb-dap" else None


@functools.cache
def debugpy_of(python: str) -> tuple[tuple[int, int] | None, str | None]:
    """An interpreter's version, and the folder of its own debugpy."""
    try:
        said = subprocess.run([python, "-c", _ASK_FOR_DEBUGPY], capture_output=True, text=True, cwd="/", timeout=10)
        major, minor, *folder = said.stdout.strip().split(maxsplit=2)
        return (int(major), int(minor)), folder[0] if folder else None
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None, None


def _debugpy(python: str | None) -> str | None:
    if python and (own := debugpy_of(python)[1]):
        return own
    if (spec := importlib.util.find_spec("debugpy")) and spec.origin:
        return os.path.dirname(spec.origin)
    others = filter(None, (shutil.which("python3"), packs_python()))
    return next(filter(None, (debugpy_of(str(other))[1] for other in others)), None)


def _newest_lldb() -> str | None:
    folders = [*os.get_exec_path(), "/Library/Developer/CommandLineTools/usr/bin", "/opt/homebrew/opt/llvm/bin"]
    names = [(_VERSIONED_LLDB.fullmatch(path.name), path) for folder in folders for path in Path(folder).glob("lldb-*")]
    versions = [(int(name[1] or 0), str(path)) for name, path in names if name and os.access(path, os.X_OK)]
    return max(versions)[1] if versions else None
