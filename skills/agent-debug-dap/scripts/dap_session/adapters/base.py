"""What a session needs to know of an adapter. The defaults are the protocol's; each subclass holds one's quirks."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from _shared.errors import WrongCall
from _shared.files.project import source_files
from _shared.host.debuggers import locate

from ..messages import Request
from ..protocol import Message

Ask = Callable[[str, Message], Message]

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "vendor", ".pub-cache", ".cargo", ".rustup", "node_modules"}


@dataclass(frozen=True)
class Job:
    request: Request
    project: Path
    home: Path  # the folder of the program's own marker: the project, or a part of it
    scratch: Path
    cwd: Path
    program: Path | None = None
    stdin: Path | None = None
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)  # on top of our own


@dataclass(frozen=True)
class Plan:
    """How to reach the adapter, and what to ask of it."""

    arguments: Message
    command: list[str] | None = None  # None: it is already listening on `port`
    port: int | None = None
    announces_port: bool = False  # it prints the port that it listens on, instead of using stdio
    holds_back_sigterm: bool = False  # it would die without detaching; the server sees the signal and detaches
    environment: dict[str, str] = field(default_factory=dict)
    exception_filters: list[str] = field(default_factory=list)
    crash_functions: list[str] = field(default_factory=list)
    setup: list[tuple[str, Message]] = field(default_factory=list)
    runs_with: str = ""
    pipe: Path | None = None  # through which the program itself sends what is watched
    build: Callable[[dict[str, str]], Message] | None = None  # given the environment, makes the rest of `arguments`


@dataclass(frozen=True)
class Children:
    items: list[Message]
    total: int | None  # None: there are more, and the adapter does not say how many
    note: str | None = None


class Adapter:
    name: ClassVar[str]
    languages: ClassVar[str]
    tool: ClassVar[str]
    install: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    can_be_probed: ClassVar[bool] = False  # it runs `in_debuggee`, even while the program is blocked
    steps_within_lines: ClassVar[bool] = False
    logs_unconditionally: ClassVar[bool] = False
    drops_steps: ClassVar[bool] = False  # when a breakpoint is hit on the way
    empty_value: ClassVar[str] = r"^(\[\]|\{\})$"
    cut_value: ClassVar[str | None] = None  # how a value ends that the adapter itself has cut short
    own_traceback_line: ClassVar[str | None] = None
    warning: ClassVar[str | None] = None  # how a message of its own begins that is for the user
    log_failure: ClassVar[str | None] = None  # what it logs for a field that fails, with the reason as a group
    ignored_scopes: ClassVar[tuple[str, ...]] = ("Registers",)

    def locate(self, project: Path, request: Request) -> str | None:
        return locate(self.tool)

    def launch(self, binary: str, job: Job) -> Plan:
        raise NotImplementedError

    def attach(self, binary: str | None, job: Job) -> Plan:
        raise NotImplementedError

    def needs_binary_to_attach(self, request: Request) -> bool:
        return True

    def is_users_file(self, path: str, project: Path) -> bool:
        return (
            os.path.isfile(path) and Path(path).is_relative_to(project) and not _LIBRARY_FOLDERS & set(Path(path).parts)
        )

    def find_function(self, name: str, project: Path) -> list[tuple[str, int]] | None:
        """The files and lines at which functions of that name begin. None leaves it to the adapter."""
        return None

    def similar_functions(self, name: str, project: Path) -> list[str]:
        """For a name that was not found."""
        return []

    def take_breakpoints(self, file: str, wanted: list[Message], ask: Ask) -> list[Message] | None:
        """For a probe that carries them out: what to ask the adapter for each, or else a `message`."""
        return None

    def column_after_prologue(self, answer: Message, ask: Ask) -> int | None:
        """For a breakpoint that was placed where the function's arguments are not stored yet."""
        return None

    def failed_log(self, text: str) -> str | None:
        """The reason, if this output says that a whole log message failed."""
        return None

    def returned(self, frame: Message, ask: Ask, function: str) -> Message | None:
        """What the function that was just stepped out of gave."""
        return None

    def resumes_itself(self, stopped: Message) -> bool:
        return False

    def is_not_worth_a_stop(self, stopped: Message, frames: list[Message]) -> bool:
        return False

    def explain(self, stopped: Message, frames: list[Message], ask: Ask) -> tuple[str, str | None]:
        """The reason for a stop, and its detail."""
        detail = stopped.get("text") or stopped.get("description")
        return stopped["reason"], detail if stopped["reason"] in ("exception", "signal") else None

    def frames(self, frames: list[Message]) -> list[Message]:
        return frames

    def total_frames(self, stack: Message) -> int | None:
        """Of a stack that was not sent whole. Most adapters give only a guess that there are more."""
        return None

    def note_on(self, variables: list[Message]) -> str | None:
        """What a reader must know so as not to misread them."""
        return None

    def note_on_exit(self, code: int) -> str | None:
        return None

    def evaluation_error(self, message: str) -> str:
        return message

    def before_detaching(self, files: set[str]) -> list[tuple[str, Message]]:
        """Requests that leave an attached program running. `files` have breakpoints."""
        return []

    def exit_code_in(self, console_text: str) -> int | None:
        return None

    def evaluation_context(self, expression: str, *, in_full: bool) -> str:
        return "clipboard" if in_full else "watch"

    def children(self, parent: Message, start: int, count: int, ask: Ask, frame_id: int | None) -> Children:
        reference = {"variablesReference": parent["variablesReference"]}
        indexed = parent.get("indexedVariables")
        if not indexed:
            items = self.tidy(ask("variables", reference)["variables"], parent)
            return Children(items[start : start + count], len(items))
        page = {"filter": "indexed", "start": start, "count": min(count, indexed - start)}
        items = ask("variables", reference | page)["variables"][:count] if start < indexed else []
        return Children(self.tidy(items, parent), indexed)

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        """Without the adapter's noise."""
        return variables

    def refine(self, variables: list[Message], ask: Ask, frame_id: int | None) -> None:
        """For those about to be shown: drop references that lead nowhere."""
        for variable in variables:
            if re.search(self.empty_value, variable.get("value", "")[:200]):
                variable["variablesReference"] = 0


def lines_matching(pattern: str, project: Path, suffix: str) -> list[tuple[str, int]]:
    files = [file for file in source_files(project) if file.endswith(suffix)]
    texts = ((file, Path(file).read_text(errors="replace").splitlines()) for file in files)
    return [(file, number) for file, lines in texts for number, line in enumerate(lines, 1) if re.match(pattern, line)]


def program_of(job: Job) -> Path:
    if job.program is None:
        raise WrongCall("launch has nothing to run", "give --program, --module, --pytest, --go-test or --cargo-test")
    return job.program
