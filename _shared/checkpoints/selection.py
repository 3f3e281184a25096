"""Which thread, subgraph call and checkpoint the user means. Several matches are listed, never guessed between."""

from ..backend.graphs import node_path
from ..display.text import counted, listed
from ..errors import WrongCall
from .records import Source, StoredThread

_SHORTEST_PART = 6


def select_thread(source: Source, wanted: str) -> str:
    """The start of an id will do, if only one thread has it."""
    if not wanted or source.thread(wanted, depth=1).ids or source.namespaces(wanted):
        return wanted
    found = source.threads_starting(wanted)
    return found[0] if len(found) == 1 else wanted


def ambiguity(source: Source, wanted: str) -> list[str]:
    """For an id that no thread has: a warning, if it is the start of several."""
    found = source.threads_starting(wanted) if wanted else []
    return [f"several ids start with that: {listed([*map(repr, found)])}; give more of it"] if len(found) > 1 else []


def select_namespace(source: Source, thread_id: str, wanted: str | None) -> str:
    if not wanted:
        return ""
    known = source.namespaces(thread_id)
    path = wanted.replace("/", "|").split("|")
    found = [ns for ns in known if ns == wanted] or [ns for ns in known if node_path(ns) == path]
    found = found or [ns for ns in known if ":" in wanted and ns.startswith(wanted) and "|" not in ns[len(wanted) :]]
    if len(found) == 1:
        return found[0]
    raise WrongCall(
        f"--subgraph {wanted!r} matches {counted(len(found), 'call')} in thread {thread_id!r}",
        f"give one of these, newest first: {listed(found or known, 800)}",
    )


def select_checkpoint(thread: StoredThread, wanted: str) -> str:
    if wanted in thread.ids:
        return wanted
    if wanted == "latest":
        return thread.ids[0]
    found = []
    if wanted.removeprefix("-").isdecimal():
        found = [line.id for line in thread.history(thread.ids) if line.step == int(wanted)]
    if not found and len(wanted) >= _SHORTEST_PART:
        found = [id_ for id_ in thread.ids if id_.startswith(wanted) or id_.endswith(wanted)]
    if len(found) == 1:
        return found[0]
    if found:
        raise WrongCall(f"{wanted!r} matches {len(found)} checkpoints", f"give one of: {listed(found)}")
    raise WrongCall(
        f"none of the {counted(len(thread.ids), 'checkpoint')} read has the id or step {wanted!r}",
        "--history lists them; for one inside a subgraph, add --subgraph",
    )
