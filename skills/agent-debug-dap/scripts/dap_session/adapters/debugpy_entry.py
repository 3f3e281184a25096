"""Runs debugpy's adapter so that entering a process by its pid leaves that process's globals as they were.

debugpy injects code that assigns `setup`, `script_dir`, `json` and more in the target's `__main__`. Its adapter starts
an injector for that, which this program stands in front of too: `debugpy_entry.py FOLDER adapter|inject ARGUMENTS`.
"""

import importlib
import os
import runpy
import subprocess
import sys
from typing import Any


def run_adapter(folder: str) -> None:
    class Popen(subprocess.Popen[Any]):
        def __init__(self, command: Any, *args: Any, **options: Any) -> None:
            if "--pid" in command:
                command = [sys.executable, "-P", __file__, folder, "inject", *command[2:]]
            super().__init__(command, *args, **options)

    vars(subprocess)["Popen"] = Popen
    runpy.run_module("debugpy.adapter", run_name="__main__")


def run_injector(folder: str) -> None:
    command_line = importlib.import_module("debugpy.server.cli")
    sys.path.append(os.path.join(folder, "_vendored/pydevd/pydevd_attach_to_process"))
    injecting = importlib.import_module("add_code_to_python_process")
    inject = injecting.run_python_code

    def inject_apart(pid: int, code: str, **options: Any) -> Any:
        # No quotes get through to the target, and it may have a global called `bytes`.
        return inject(pid, f"exec(__name__.encode().__class__({list(code.encode())}), {{}})", **options)

    vars(injecting)["run_python_code"] = inject_apart
    command_line.main()


if __name__ == "__main__":
    debugpy_folder = sys.argv.pop(1)
    role = sys.argv.pop(1)
    sys.path.insert(0, os.path.dirname(debugpy_folder))
    importlib.import_module("debugpy")
    del sys.path[0]
    (run_adapter if role == "adapter" else run_injector)(debugpy_folder)
