"""The messages in a thread's values, each taken once however often it was written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..display.values import Undecodable, fields_of
from ..events.ledger import Conversation, Ledger, Said, Spot, read_message
from ..events.records import UNANSWERED, Notes, ToolCall


class ThreadMessages:
    def __init__(self, thread_id: str, notes: Notes) -> None:
        self.conversation = Conversation(thread_id)
        self.ledger = Ledger(notes)
        self.node: str | None = None  # that wrote the value in hand
        self.is_input = False
        self.ids: set[str] = set()
        self.counts: Counter[int] = Counter()  # by fingerprint
        self.nameless: Counter[int] = Counter()  # those of them that were written before they had an id
        self.asked: dict[str | None, tuple[ToolCall, str, Any]] = {}  # by id; the tool and arguments as last edited
        self.answered_by: dict[str | None, str | None] = {}  # the node

    def take(
        self, value: Any, spot: Spot, *, starts_turns: bool, is_state: bool = False, is_aside: bool = False
    ) -> None:
        """Beside the messages' own key, only a model's real replies count, and the results that they wait for."""
        fields = fields_of(value)
        if fields and len(fields) <= 2 and isinstance(held := fields.get("value", fields.get("__overwrite__")), list):
            value, is_state = held, True  # an Overwrite, or a delta channel's snapshot
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, Undecodable) and not is_aside:
                self.ledger.notes.skipped.add(
                    "values that cannot be decoded", f"{spot.place}{spot.position}: {item.reason}"
                )
        messages = [said for said in map(read_message, items) if said and said.role != "remove"]
        if is_aside:
            waiting = {*self.conversation.open, *(call[0] for it in messages if it.id for call in it.calls)}
            messages = [
                it
                for it in messages
                if (it.role == "assistant" and it.id) or any(result[0] in waiting for result in it.results)
            ]
        for said in messages[-1:]:
            for call_id, tool, arguments in said.calls if said.id in self.ids else ():
                self._edit(call_id, tool, arguments)
        for said in self._new(messages, is_state):
            if said.role == "assistant" and self.is_input and not (said.usage or said.calls):
                continue  # history that the run was given, and no model call
            if said.role != "user" or said.results or starts_turns:
                self._add(said, spot)

    def _edit(self, call_id: str | None, tool: str, arguments: Any) -> None:
        """A person or a fork has written a reply again, perhaps with other arguments."""
        if call_id in self.asked:
            call = self.asked[call_id][0]
            self.asked[call_id] = call, tool, arguments
            if call.outcome == UNANSWERED:
                call.tool, call.arguments = tool, arguments

    def _add(self, said: Said, spot: Spot) -> None:
        conversation = self.conversation
        conversation.agent = (said.author if said.role == "assistant" else None) or self.node
        for call_id, _, _ in said.results:
            is_replayed = call_id not in conversation.open and self.node and self.answered_by.get(call_id) == self.node
            if is_replayed and call_id in self.asked:
                call, tool, arguments = self.asked[call_id]
                conversation.open[call_id] = [self.ledger.again(call, spot, tool, arguments)]
            self.answered_by[call_id] = self.node
        self.ledger.add(conversation, said, spot)
        for call_id, tool, arguments in said.calls:
            if calls := conversation.open.get(call_id):
                self.asked[call_id] = calls[-1], tool, arguments

    def _new(self, messages: Sequence[Said], is_state: bool) -> Iterator[Said]:
        """A subgraph, or a node without a reducer, writes the history again, and a reducer gives ids only later."""
        if not messages:
            return
        first, here = messages[0], Counter[int]()
        is_known = first.id in self.ids or first.fingerprint in self.counts
        has_history = any(it.role in ("user", "system") for it in messages[:-1])
        is_history = (
            is_state or has_history or (is_known and len(messages) > 2 and any(it.role != "tool" for it in messages))
        )
        for said in messages:
            mark = said.fingerprint
            here[mark] += 1
            if said.id in self.ids:
                continue
            if said.id:
                self.ids.add(said.id)
                if is_history and self.nameless[mark]:
                    self.nameless[mark] -= 1
                    continue
            elif is_history and here[mark] <= self.counts[mark]:
                continue
            self.counts[mark] += 1
            self.nameless[mark] += not said.id
            yield said
