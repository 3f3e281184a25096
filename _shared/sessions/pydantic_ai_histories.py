"""The forms in which an application saves Pydantic AI's messages: lists, a `Conversation`, and a store's entries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..events.messages import Fields
from ..events.usage import Usage, rest_of, total
from .pydantic_ai_messages import Reader, usage_in, usages_in
from .session import Decoder, Session, add_unstored_calls

Parents = Mapping[str, str | None]  # of entries, by their ids


class Stored(NamedTuple):
    message: Fields
    branch: str | None = None


class History(NamedTuple):
    messages: Sequence[Stored]
    record: Fields  # what a conversation has beside its messages
    is_fork: bool = False  # without the messages that it shares with another conversation


def is_message(item: Any) -> bool:
    if not isinstance(item, dict) or item.get("kind") not in ("request", "response"):
        return False
    parts = item.get("parts")
    return isinstance(parts, list) and all(isinstance(part, dict) and "part_kind" in part for part in parts)


def is_record(item: Any) -> bool:
    """A `ConversationRecord`, which points at the newest of a chain of entries."""
    return isinstance(item, dict) and "head_id" in item and "conversation_id" in item


def message_in(entry: Any) -> Any:
    return entry.get("message", entry) if isinstance(entry, dict) else entry


def history_in(value: Any) -> History | None:
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        record, listed = value, value["messages"]
    else:
        record, listed = {}, [*map(message_in, value if isinstance(value, list) else [value])]
    return History([*map(Stored, listed)], record) if all(map(is_message, listed)) else None


def entries_of(record: Fields, parents: Parents, *, is_fork: bool) -> dict[str, str | None]:
    """Their ids, each with its branch. A branch that was left stands where it began, before what took its place."""
    seen = set(_chain(record.get("forked_at"), parents, set())) if is_fork else set()
    main = _chain(record["head_id"], parents, seen)
    seen.update(main)
    began_at: dict[str, str | None] = {}
    left: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for tip in record.get("branches") or ():
        if own := _chain(tip, parents, seen):
            seen.update(own)
            parent = parents.get(own[0])
            start = began_at.get(parent or "", parent)
            began_at |= dict.fromkeys(own, start)
            left[start if start in main else None] += [(entry, tip) for entry in own]
    ordered: dict[str, str | None] = dict(left[None])
    for entry in main:
        ordered[entry] = None
        ordered.update(left[entry])
    return ordered


def history_of(
    record: Fields, branches: Mapping[str, str | None], entries: Mapping[str, Any], *, is_fork: bool
) -> list[History | None]:
    """With None first, if an entry is missing or damaged."""
    stored = [Stored(message_in(entries.get(entry)), branch) for entry, branch in branches.items()]
    history = History([one for one in stored if is_message(one.message)], record, is_fork)
    return [history] if len(history.messages) == len(stored) else [None, history]


def add_histories(session: Session, histories: Iterable[History | None], decoder: Decoder) -> None:
    """An application may save the whole history after each run, so a message that was in an earlier one is passed."""
    reader = Reader(session)
    seen: set[tuple[Any, ...]] = set()
    spent: Usage | None = None
    may_wait = True
    for history in histories:
        if history is None:
            session.skip("values that are no list of messages")
            continue
        new = [stored for stored in history.messages if _mark(stored.message) not in seen]
        seen.update(_mark(stored.message) for stored in new)
        messages: list[Fields] = decoder([stored.message for stored in new])
        spent = total([spent, *usages_in(messages)])
        if history.is_fork:
            session.coverage.remark("what a fork shares with its conversation is read only there")
        # A conversation's usage has that of the agents that its tools ran, whose messages are not stored.
        rest = None if history.is_fork else rest_of(usage_in(history.record), [spent])
        last_reply = next((message for message in reversed(messages) if message["kind"] == "response"), None)
        for message, stored in zip(messages, new, strict=True):
            reader.enter_branch(stored.branch)
            if message is last_reply and rest and any(rest):
                add_unstored_calls(session, None, rest, session.at(stored.message.get("timestamp")))
                spent = total([spent, rest])
            reader.add(message)
        may_wait = bool(history.record.get("deferred_tool_requests", True))
    reader.enter_branch(None)
    reader.end_run()
    if session.ending is None and may_wait:
        session.ask_for_open_calls()


def _chain(tip: str | None, parents: Parents, known: set[str]) -> list[str]:
    """The entries up to this one, oldest first, back to one that is known."""
    chain: dict[str, None] = {}
    while tip is not None and tip not in known and tip not in chain:
        chain[tip] = None
        tip = parents.get(tip)
    return [*reversed(chain)]


def _mark(message: Fields) -> tuple[Any, ...]:
    parts = [(part.get("timestamp"), part.get("tool_call_id"), part["part_kind"]) for part in message["parts"]]
    return message["kind"], message.get("run_id"), message.get("timestamp"), *parts
