"""Where each debug adapter is, and what installs it."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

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
    """A program, or for debugpy its folder. That may be any interpreter's, and `python` is one more to ask."""
    if tool == "debugpy":
        return _debugpy(python)
    if found := shutil.which(tool):
        return found
    if tool == "dlv":
        home = os.environ.get("GOPATH") or os.path.expanduser("~/go")
        return shutil.which(tool, path=os.environ.get("GOBIN") or os.path.join(home, "bin"))
    return _newest_lldb() if tool == "lldb-dap" else None


def _debugpy(python: str | None) -> str | None:
    if (spec := importlib.util.find_spec("debugpy")) and spec.origin:
        return os.path.dirname(spec.origin)
    launcher = shutil.which("agent-debug-skills")
    pythons = [python, shutil.which("python3")]
    pythons += [os.path.join(os.path.dirname(os.path.realpath(launcher)), "python")] if launcher else []
    probe = "import importlib.util as u; print(u.find_spec('debugpy').submodule_search_locations[0])"
    for other in dict.fromkeys(pythons):
        if other and os.access(other, os.X_OK):
            found = subprocess.run([other, "-c", probe], capture_output=True, text=True, cwd="/", timeout=10)
            if found.returncode == 0:
                return found.stdout.strip()
    return None


def _newest_lldb() -> str | None:
    folders = [*os.get_exec_path(), "/Library/Developer/CommandLineTools/usr/bin", "/opt/homebrew/opt/llvm/bin"]
    names = [(_VERSIONED_LLDB.fullmatch(path.name), path) for folder in folders for path in Path(folder).glob("lldb-*")]
    versions = [(int(name[1] or 0), str(path)) for name, path in names if name and os.access(path, os.X_OK)]
    return max(versions)[1] if versions else None
