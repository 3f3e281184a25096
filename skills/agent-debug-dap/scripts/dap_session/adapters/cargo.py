"""Building a Rust project's tests, and finding the one with a name."""

import json
import subprocess
from pathlib import Path

from _shared.display.text import listed
from _shared.errors import Unreadable, WrongCall, did_you_mean

from ..protocol import Message
from .base import Job


def build_test(job: Job, environment: dict[str, str]) -> Message:
    """The launch's program, arguments and folder. A project that has never been built gets no `target` from us."""
    name = str(job.request["cargo_test"])
    crates = (folder for folder in (job.home, *job.home.parents) if (folder / "Cargo.toml").is_file())
    if not any((folder / "target").is_dir() for folder in crates):
        environment = {"CARGO_TARGET_DIR": str(job.scratch / "target"), **environment}
    built = _run(["cargo", "test", "--no-run", "--message-format=json-render-diagnostics"], job.home, environment)
    artifacts = [json.loads(line) for line in built.splitlines() if line.startswith("{")]
    tests = [
        (line.removesuffix(": test"), artifact)
        for artifact in artifacts
        if artifact.get("executable") and artifact["profile"]["test"]
        for line in _run([artifact["executable"], "--list"], job.home, environment).splitlines()
        if line.endswith(": test")
    ]
    matches = [test for test in tests if test[0] == name] or [test for test in tests if test[0].endswith(f"::{name}")]
    if len(matches) != 1:
        names = [test for test, _ in matches or tests]
        cause = f"{len(matches)} tests are called {name!r}{'' if matches else did_you_mean(name, names)}"
        raise WrongCall(cause, f"give one of: {listed(names, 300)}")
    test, artifact = matches[0]
    return {
        "program": artifact["executable"],
        "args": [test, "--exact", "--nocapture", "--include-ignored", *job.arguments],
        "cwd": str(job.cwd if job.request["cwd"] else Path(artifact["manifest_path"]).parent),
    }


def _run(command: list[str], folder: Path, environment: dict[str, str]) -> str:
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr[max(0, done.stderr.find("error")) :]
        raise Unreadable(f"{command[0]} failed: {' '.join(said.split())[:600]}", "fix that, and launch again")
    return done.stdout
