"""OpenAI and Anthropic messages: bare lists, wrapped ones, one to a line, or a request and response to a line."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..usage import usage_of
from .conversations import Conversation, Ledger, Said, Spot, read_message
from .dates import Dates

_RUN_KEYS = ("thread_id", "session_id", "sessionId", "conversation_id", "run_id")
_TIME_KEYS = ("timestamp", "created_at", "created", "time", "ts")
_REQUEST_KEYS = ("request", "body", "kwargs")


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
    return next(filter(None, map(messages_in, (it for it in lists if it and isinstance(it[0], dict)))), None)


class MessageLogs:
    def __init__(self, ledger: Ledger, dates: Dates) -> None:
        self.ledger = ledger
        self.dates = dates
        self.named: dict[str, Conversation] = {}
        self.ends: dict[int, Conversation] = {}  # by a fingerprint of all that was read of it, or of its last reply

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
        conversation, known = self._continued([said for _, _, said in read], run, has_response=response is not None)
        conversation = conversation or Conversation(run or label, _first(wrapper, ("agent", "agent_name")))
        if run:
            self.named[run] = conversation
        time = self._time(wrapper, label) or (self._time(response, label) if response else None)
        last, is_open = None, False
        for number, message, said in read[known:]:
            spot = Spot(self._time(message, label) or (time if known else None), f"{label}, message ", number)
            if last and is_open and said.role == "assistant" and "role" not in message:  # items of one response
                self.ledger.extend(conversation, last, said, spot)
            else:
                said = said._replace(model=said.model or _first(wrapper, ("model",)))
                last = self.ledger.add(conversation, said, spot) or last
            is_open = message.get("type") in ("function_call", "message") and said.role == "assistant"
        if response is not None:
            self._add_response(conversation, response, wrapper, messages, Spot(time, f"{label}, response", ""))
            return
        self.ends[_chain([said for _, _, said in read])[-1]] = conversation
        if last and not last.usage and (usage := usage_of(wrapper.get("usage"))):
            last.usage, last.time = usage, last.time or time
            self.ledger.notes.remarks["usage that stands beside a message list is counted at its last reply"] = None

    def _continued(self, history: list[Said], run: str | None, has_response: bool) -> tuple[Conversation | None, int]:
        """The conversation that a list goes on with, and how many of its messages were read before."""
        named = self.named.get(run or "")
        if has_response:  # its history may have been trimmed, but ends with the previous response and what followed
            last = max((at for at, it in enumerate(history) if it.role == "assistant"), default=-1)
            found = self.ends.pop(history[last].fingerprint, None) if last >= 0 else None
            found = named if run else found
            return found, last + 1 if found else 0
        chain = _chain(history)
        for known in range(len(history) - (0 if named else 1), 0, -1):
            if (found := self.ends.get(chain[known])) and (found is named or not run):
                return self.ends.pop(chain[known]), known
        return named, 0

    def _add_response(
        self, conversation: Conversation, response: Mapping[str, Any], wrapper: Any, messages: list[Any], spot: Spot
    ) -> None:
        model = _first(response, ("model",)) or _first(wrapper, ("model",))
        reply = self.ledger.reply(conversation, spot, model, usage_of(response.get("usage") or wrapper.get("usage")))
        for said in _replies(response, messages):
            self.ledger.extend(conversation, reply, said, spot)
            self.ends[said.fingerprint] = conversation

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
