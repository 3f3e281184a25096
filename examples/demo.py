"""Run the sample agents on a private Postgres, then look at what went wrong with the real skills."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import argparse
import contextlib
import importlib.util
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from _shared import cli
from _shared.errors import Unreadable
from _shared.pack.installer import install
from _shared.pack.launcher import PACK, skill_folders
from private_postgres import private_postgres

TOUR = (
    ("What went wrong lately?", "monitor --review --limit 3"),
    ("A customer writes that they never got their money. Which thread is that?", "search --find 'never got my money'"),
    ("What happened in it?", "transcript --thread-id fd430b56"),
    ("How often does that happen, and since when?", "failures --by release --limit 2"),
    ("Did the refunds that succeeded reach the books?", "claims --meta release=2.3.1"),
    ("Another thread failed. How far did it get?", "checkpoint --thread-id 1711900000.000100 --limit 1"),
    ("Is anything wrong right now?", "monitor"),
)
# The demo must never reach the user's own database or tracing service.
_INHERITED = ("HOME", "USER", "LOGNAME", "TERM", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Demo:
    project: Path
    environment: dict[str, str]
    conversation: str


@contextlib.contextmanager
def live_demo() -> Iterator[Demo]:
    """A copy of the sample backend with the skills installed, after its agent has run."""
    for module in ("langgraph", "langgraph.checkpoint.postgres", "openinference"):
        if importlib.util.find_spec(module) is None:
            raise Unreadable(f"the demo needs {module}", 'in a clone of the project: pip install ".[demo]"')
    with private_postgres() as server, tempfile.TemporaryDirectory(prefix="agent-debug-demo-") as folder:
        project = Path(folder, "support-agent")
        shutil.copytree(PACK / "examples/backend", project, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        (project / ".env").write_text(f"DATABASE_URL={server.url()}\n")
        install(list(skill_folders().values()), PACK / "_shared", project)
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)))
        _commit(project, environment)
        yield Demo(project, environment, _run_agents(project, environment, server.url()))


def _commit(project: Path, environment: dict[str, str]) -> None:
    """So that a change can be compared with HEAD. Without git, only regressions cannot be tried."""
    (project / ".gitignore").write_text(".*\n!.gitignore\n__pycache__\nvar\n*.old\n")
    if shutil.which("git"):
        git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@example.com"]
        without_settings = {**environment, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        commands = [["init"], ["add", "."]]
        for release in ("2.3.1", "2.4.0"):  # which its threads name
            commands += [["commit", "--allow-empty", "-m", f"Release {release}"], ["tag", f"v{release}"]]
        for words in commands:
            subprocess.run([*git, *words], cwd=project, env=without_settings, capture_output=True, check=True)


def _run_agents(project: Path, environment: dict[str, str], url: str) -> str:
    """Sets the shop up as its owner would have, and lets its two agents work. Returns what they said."""
    import psycopg

    def skill(topic: str, *arguments: str) -> list[str]:
        script = project / f".agents/skills/agent-debug-{topic}/scripts/debug_{topic.replace('-', '_')}.py"
        return [sys.executable, str(script), *arguments]

    def run(command: list[str], expected: int = 0) -> str:
        variables = {**environment, "DATABASE_URL": url, "PYTHONPATH": str(project / "src")}
        done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
        if done.returncode != expected:
            raise Unreadable(f"the sample failed: {done.stderr[-400:]}", "reinstall the `demo` extra")
        return done.stdout

    # The agents' user can enter the project, but someone has made the folder for reports as another user.
    (project / "var/reports").mkdir(parents=True)
    (project / ".env").chmod(0o600)
    for path, mode in (
        (project.parent, 0o755),
        (project, 0o755),
        (project / "var", 0o755),
        (project / "var/reports", 0o700),
    ):
        path.chmod(mode)
    with psycopg.connect(url, autocommit=True) as connection, ThreadPoolExecutor() as pool:
        busy_day = pool.submit(run, [sys.executable, "-m", "support_agent.busy_day"])
        connection.execute((project / "schema.sql").read_bytes())
        run(skill("locks", "setup"))
        run(skill("monitor", "setup"))
        run(skill("db-writes", "install", "--table", "tickets", "accounts"))
        last_useful_tick = "VALUES ('night', 'exported 40 orders', now() - interval '3 hours')"
        connection.execute(f"INSERT INTO agent_debug.progress_log (agent, step, at) {last_useful_tick}")
        busy_day.result()
    agents = skill("trace", "receive", "--", sys.executable, "-m", "support_agent.incidents")
    said = run(skill("locks", "run", "--name", "support", "--", *agents))
    # A tick that is killed as by the kernel, when memory runs out: its lock stays behind.
    run(skill("locks", "run", "--name", "night", "--", "sh", "-c", "kill -KILL $PPID"), -signal.SIGKILL)
    return said


def _command(call: str) -> str:
    topic, _, flags = call.partition(" ")
    return f"python3 .agents/skills/agent-debug-{topic}/scripts/debug_{topic}.py {flags}".strip()


def show(args: argparse.Namespace) -> int:
    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that the server is stopped on the way out
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with live_demo() as demo:
        print(
            f"Sample agents ran on a private Postgres: 200 web chats, and then these.\n\n{demo.conversation}",
            flush=True,
        )
        if args.shell:
            print(
                f"This is its folder, with the skills. `exit` stops the server. Try:\n  {_command(TOUR[0][1])}",
                flush=True,
            )
            shell = ["bash", "--norc"] if shutil.which("bash") else ["sh"]
            subprocess.call(shell, cwd=demo.project, env={**demo.environment, "PS1": "(demo) $ "})
            return 0
        for question, call in TOUR:
            command = _command(call)
            print(f"# {question}\n$ {command}", flush=True)
            if code := subprocess.call(shlex.split(command), cwd=demo.project, env=demo.environment):
                return code
            print(flush=True)
    print("The server is stopped. `make demo-shell` or `agent-debug-skills demo --shell` keeps it up for you.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="agent-debug-skills demo", description=__doc__)
    parser.add_argument("--shell", action="store_true", help="open a shell in the sample project, with its data live")
    return cli.run(parser, show, argv)


if __name__ == "__main__":
    sys.exit(main())
