"""Sample programs in each language, and the debugger skill run on them."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT, absent, run, run_cold, script_of, until

TOOLS = ROOT / ".tools/bin"
PATH = os.pathsep.join((str(ROOT / ".tools/rust/bin"), os.environ["PATH"], str(TOOLS)))
# Each language's source, program, build command and tools.
LANGUAGES = {
    "python": ("main.py", "main.py", None, ()),
    "go": ("main.go", "main.go", None, ("dlv", "go")),
    "c": ("main.c", "main", "cc -g -O0 main.c -o main", ("lldb-dap*", "cc")),
    "rust": ("main.rs", "main", "rustc -g main.rs", ("lldb-dap*", "rustc")),
    "dart": ("bin/main.dart", "bin/main.dart", None, ("dart",)),
}
_KEPT = ("RUSTUP_HOME", "CARGO_HOME", "GOCACHE", "GOROOT")


class Project:
    def __init__(self, language, folder, home):
        self.source, self.program, _, tools = LANGUAGES[language]
        for tool in tools:
            if not any(found for entry in PATH.split(os.pathsep) for found in Path(entry).glob(tool)):
                absent(tool.rstrip("*"))
        self.language, self.home = language, home
        self.folder = folder / language
        self.env = {name: os.environ[name] for name in _KEPT if name in os.environ}
        self.env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{PATH}", "AGENT_DEBUG_DAP_HOME": str(home)}
        # Debug information holds the path, so each test gets its fresh copy where the program was built.
        built = folder / f"{language}-as-built"
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(built if built.exists() else ROOT / "tests/programs" / language, self.folder)
        if not built.exists():
            self.build()
            shutil.copytree(self.folder, built)

    def build(self):
        if command := LANGUAGES[self.language][2]:
            assert run(command.split(), cwd=self.folder, env=self.env).code == 0

    def require_gdb(self):
        """One that can enter a process here. Its folder has a Python too, so it comes after ours."""
        self.env["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), str(ROOT / ".tools/gdb/bin"), PATH))
        if not can_call_functions(shutil.which("gdb", path=self.env["PATH"])):
            absent("a gdb that can call a function in another process")

    def __call__(self, *words, wait="120s", python=sys.executable, **options):
        waits = ["--wait", wait] if wait and words[0] != "status" else []
        return run_cold(
            [python, script_of("dap"), *waits, *words],
            **{"cwd": self.folder, "env": self.env, "timeout": 150, **options},
        )

    def line(self, mark, file=None):
        lines = (self.folder / (file or self.source)).read_text().splitlines()
        return next(number for number, text in enumerate(lines, 1) if text.endswith((f"# {mark}", f"// {mark}")))

    def at(self, mark):
        return f"{self.source}:{self.line(mark)}"

    def launch(self, mode, *flags, **options):
        return self("launch", "--program", self.program, *flags, "--", mode, **options)

    def launch_spinning(self, *flags, mode="spin"):
        self.launch(mode, *flags, wait="0.5s")
        until(lambda: "| spinning" in self("output").out, 120)

    def processes(self):
        """By the kernel's account: whatever inherited this project's environment, and is not a zombie."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"AGENT_DEBUG_DAP_HOME={self.home}\0".encode() in (entry / "environ").read_bytes():
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode()
        return found

    def leftovers(self):
        return [path for path in self.home.glob("*/*") if path.name not in ("lock", "log", "ended.json")]

    @contextlib.contextmanager
    def running(self, *command):
        """A program that we start, and the debugger does not."""
        env = {name: value for name, value in {**os.environ, **self.env}.items() if name != "AGENT_DEBUG_DAP_HOME"}
        with (self.folder / "target.log").open("w") as log:
            process = subprocess.Popen([*map(str, command)], cwd=self.folder, env=env, stdout=log, stderr=log)
        try:
            until(lambda: "spinning" in (self.folder / "target.log").read_text(), 60)
            yield process
        finally:
            process.kill()
            process.wait(30)


@contextlib.contextmanager
def project_in(language, folder):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        project = Project(language, folder, Path(home))
        try:
            yield project
        finally:
            project("terminate")
            until(lambda: not project.processes())
            assert [path.read_text() for path in project.home.glob("*/log") if path.read_text()] == []


def may_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return shutil.which("gdb") and (os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0")


def can_call_functions(gdb):
    if gdb is None:
        return False
    with subprocess.Popen(["sleep", "600"]) as sleeper:
        said = run([gdb, "-nx", "-batch", "-p", sleeper.pid, "-ex", "call (int)getpid()"])
        sleeper.kill()
    return f"= {sleeper.pid}" in said.out


def named(variables):
    return {variable["name"]: variable for variable in variables}
