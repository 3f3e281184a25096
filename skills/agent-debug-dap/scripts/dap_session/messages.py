"""What a command, the session's processes and its files tell one another. All of it is JSON."""

from typing import Any, TypedDict

Reply = dict[str, Any]  # `lines` or `data`, or `error` and `code`
# The operations that open a session, each with what it asks of the adapter.
OPENS = {"launch": "launch", "watch": "launch", "attach": "attach", "dump": "attach"}
ONE_SHOT = ("watch", "dump")  # they also close it
STOP_ON = ("crash", "raised", "none")  # or else an exception's name


class Request(TypedDict, total=False):
    """A command's flags, by their names. An operation has only its own."""

    operation: str
    here: str  # the command's working directory
    conversation: str | None
    backend: str | None
    json: bool
    show_secrets: bool
    wait: float
    waits: bool  # --wait was given
    deadline: float

    program: str | None
    module: str | None
    pytest: str | None
    go_test: str | None
    cargo_test: str | None
    args: str
    arguments: list[str]  # those after --
    env: list[str]
    cwd: str | None
    stdin: str | None
    has_piped_input: bool
    port: int | None
    pid: int | None
    vm_service: str | None
    stop_on: str
    libraries: bool
    adapter: str | None
    python: str | None
    ttl: float

    breaks: list[str]
    file: str | None
    function: str | None
    lines: list[int] | None
    add: bool
    clear: bool
    condition: str | None
    hit_count: int | None
    log_message: str | None
    to: str | None
    at: list[str]
    expressions: list[str]

    start: int | None
    thread: int | None
    task: str | None
    frame_id: int | None
    reference: int
    depth: int
    expression: str


class SessionRecord(TypedDict, total=False):
    """On disk for as long as a session lives."""

    what: str
    token: str  # marks its processes
    expires: float
    warden: int


class Recipe(TypedDict):
    """What `restart` needs."""

    request: Request
    breakpoints: list[dict[str, Any]]
    expires: float


def launches(operation: str) -> bool:
    return OPENS.get(operation) == "launch"
