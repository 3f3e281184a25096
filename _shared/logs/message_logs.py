"""OpenAI and Anthropic messages: bare lists, wrapped ones, one to a line, or a request and response to a line."""

import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..events.ledger import Conversation, Ledger, Said, Spot, read_message
from ..events.records import UNKNOWN
from ..events.usage import usage_of
from .dates import Dates

_RUN_KEYS = ("thread_id", "session_id", "sessionId", "conversation_id", "run_id")
_TIME_KEYS = ("timestamp", "created_at", "created", "time", "ts")
_REQUEST_KEYS = ("request", "body", "kwargs")
_REPLIES_KEPT, _OPEN_CALLS = 100_000, 100


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value) and read_message(value) is not None


def messages_in(document: Any) -> list[Any] | None:
    """The conversation that a document is, or holds under any key."""
    if isinstance(document, list):
        return document if any(map(is_message, document[:3])) else None
    if not isinstance(document, dict):
        return None
    inner = [value for key in _REQUEST_KEYS if isinstance(document.get(key), dict) for value in document[key].values()]
    lists = (it for it in (document.get("messages"), *document.values(), *inner) if isinstance(it, list))
    answers = [
        it.get("output") for it in (document, document.get("response")) if isinstance(it, dict) and it.get("object")
    ]
    lists = (it for it in lists if it and isinstance(it[0], dict) and not any(it is answer for answer in answers))
    if found := next(filter(None, map(messages_in, lists)), None):
        return found
    if not (_replies(document.get("response"), []) or (document.get("object") and _replies(document, []))):
        return None
    asked = _request_of(document).get("input")  # a response with no history
    return [{"role": "user", "content": asked}] if isinstance(asked, str) else []


def _request_of(document: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((document[key] for key in _REQUEST_KEYS if isinstance(document.get(key), dict)), document)


@dataclass(slots=True)
class _Reply:
    """A point from which later requests go on. A request that failed, or is made again, goes on from the same one."""

    conversation: Conversation
    followed_by: list[int] = field(default_factory=list)  # the fingerprints of the messages read after it


class MessageLogs:
    def __init__(self, ledger: Ledger, dates: Dates) -> None:
        self.ledger = ledger
        self.dates = dates
        self.named: dict[str, Conversation] = {}
        self.ends: dict[int, Conversation] = {}  # by a fingerprint of all that was read of it
        self.replies: dict[object, _Reply] = {}  # by its fingerprint, and by its id

    def add_message(self, document: Mapping[str, Any], name: str, line: int) -> None:
        """A line that is one message, or has one under `message`."""
        message = document["message"] if is_message(document.get("message")) else document
        if said := read_message(message):
            run = _first(document, _RUN_KEYS) or name
            conversation = self.named.get(run) or self.named.setdefault(run, Conversation(run))
            self.ledger.add(conversation, said, Spot(self._time(document, f"{name}:{line}"), f"{name}:", line))

    def add_list(self, document: Any, messages: list[Any], label: str) -> None:
        """A log of requests repeats the whole history each time, so only what is new in it is taken."""
        wrapper = document if isinstance(document, dict) else {}
        read = [(number, it, said) for number, it in enumerate(messages, 1) if (said := read_message(it))]
        if (
            strange := len(messages)
            - len(read)
            - sum(isinstance(it, dict) and it.get("type") == "reasoning" for it in messages)
        ):
            self.ledger.notes.skipped.add("items of a message list that are not messages", label, strange)
        read = [it for it in read if it[2].role not in ("system", "developer")]
        response = next((it for it in (wrapper.get("response"), wrapper) if _replies(it, messages)), None)
        run = _first(wrapper, _RUN_KEYS)
        history = [said for _, _, said in read]
        is_request = response is not None or not wrapper.keys().isdisjoint(("response", "error", *_REQUEST_KEYS))
        if is_bare := not (messages or run):  # responses alone are one run, and say nothing of results
            run = label.rpartition(":")[0] or label
        conversation, known = self._after_reply(history, run, wrapper) if is_request else (None, 0)
        if conversation is None and response is None:
            conversation, known = self._continued(history, run)
        conversation = conversation or self.named.get(run or "")
        conversation = conversation or Conversation(run or label, _first(wrapper, ("agent", "agent_name")))
        if run:
            self.named[run] = conversation
        time = self._time(wrapper, label) or (self._time(response, label) if response else None)
        last, is_open = None, False
        for number, message, said in read[known:]:
            if response is not None and said.role == "assistant" and not (said.calls or said.usage):
                continue  # an example in the prompt, or a reply from before the log
            spot = Spot(self._time(message, label) or (time if known else None), f"{label}, message ", number)
            if last and is_open and said.role == "assistant" and "role" not in message:  # items of one response
                self.ledger.extend(conversation, last, said, spot)
            else:
                said = said._replace(model=said.model or _first(wrapper, ("model",)))
                last = self.ledger.add(conversation, said, spot) or last
            is_open = message.get("type") in ("function_call", "message") and said.role == "assistant"
        if response is not None:
            self._add_response(conversation, response, wrapper, messages, Spot(time, f"{label}, response", ""))
            for calls in conversation.open.values() if not messages else ():
                calls[-1].outcome = UNKNOWN
            if not messages and (is_bare or len(conversation.open) > _OPEN_CALLS):
                conversation.open.clear()
            return
        self.ends[_chain(history)[-1]] = conversation
        if last and not last.usage and (usage := usage_of(wrapper.get("usage"))):
            last.usage, last.time = usage, last.time or time
            self.ledger.notes.remarks["usage that stands beside a message list is counted at its last reply"] = None

    def _after_reply(
        self, history: list[Said], run: str | None, wrapper: Mapping[str, Any]
    ) -> tuple[Conversation | None, int]:
        """A request's history may have been trimmed, but ends with an earlier response and what followed it."""
        last = max((at for at, it in enumerate(history) if it.role == "assistant"), default=-1)
        key = history[last].fingerprint if last >= 0 else _first(_request_of(wrapper), ("previous_response_id",))
        reply, named = self.replies.get(key), self.named.get(run or "")
        if reply is None or (run and reply.conversation is not named):
            is_exchange = named and _replies(wrapper.get("response") or wrapper, [])
            return (named, last + 1) if is_exchange else (None, 0)
        read_before, reply.followed_by = reply.followed_by, [it.fingerprint for it in history[last + 1 :]]
        same = itertools.takewhile(bool, map(operator.eq, read_before, reply.followed_by))
        return reply.conversation, last + 1 + sum(same)

    def _continued(self, history: list[Said], run: str | None) -> tuple[Conversation | None, int]:
        """The conversation that a list goes on with, and how many of its messages were read before."""
        named, chain = self.named.get(run or ""), _chain(history)
        for known in range(len(history) - (0 if named else 1), 0, -1):
            if (found := self.ends.get(chain[known])) and (found is named or not run):
                return self.ends.pop(chain[known]), known
        return named, 0

    def _add_response(
        self, conversation: Conversation, response: Mapping[str, Any], wrapper: Any, messages: list[Any], spot: Spot
    ) -> None:
        model = _first(response, ("model",)) or _first(wrapper, ("model",))
        reply = self.ledger.reply(conversation, spot, model, usage_of(response.get("usage") or wrapper.get("usage")))
        point = _Reply(conversation)
        for said in _replies(response, messages):
            self.ledger.extend(conversation, reply, said, spot)
            self.replies[said.fingerprint] = point
        if reply_id := _first(response, ("id",)):
            self.replies[reply_id] = point
        if len(self.replies) > 2 * _REPLIES_KEPT:
            self.replies = dict(list(self.replies.items())[-_REPLIES_KEPT:])

    def _time(self, holder: Mapping[str, Any], where: str) -> float | None:
        return self.dates.seconds(next(filter(None, map(holder.get, _TIME_KEYS)), None), where)


def _replies(response: Any, request: list[Any]) -> list[Said]:
    if not isinstance(response, dict):
        return []
    choices, output = response.get("choices"), response.get("output")
    items: list[Any] = [response] if response.get("role") == "assistant" else []
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        items = [choices[0].get("message")]
    elif isinstance(output, list) and output is not request:
        items = output
    return [said for said in map(read_message, items) if said and said.role == "assistant"]


def _chain(history: list[Said]) -> list[int]:
    chain = [0]
    for said in history:
        chain.append(hash((chain[-1], said.fingerprint)))
    return chain


def _first(holder: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((str(holder[key]) for key in keys if isinstance(holder.get(key), str | int)), None)


def wrapped(document: Any) -> Iterator[Any]:
    """The items of a list, or of the lists of objects that an object holds: an export's runs or rows."""
    for held in document.values() if isinstance(document, dict) else [document]:
        if isinstance(held, list) and held and isinstance(held[0], dict | list):
            yield from held
