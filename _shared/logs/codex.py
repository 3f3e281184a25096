"""Codex rollouts. Usage is a running total that events repeat, and a fork replays its parent's history."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..display.values import fields_of
from ..events.ledger import Conversation, Ledger, Spot, read_message
from ..events.records import ModelCall
from ..events.usage import Usage, usage_of
from .dates import Dates

_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record")
_ENVELOPE = {"timestamp", "ordinal", "type", "payload"}  # of kinds that later releases add


def recognises(line: Mapping[str, Any]) -> bool:
    return (line.get("type") in _KINDS or line.keys() == _ENVELOPE) and isinstance(line.get("payload"), dict)


@dataclass
class _Rollout:
    conversation: Conversation
    family: str  # the session that it was forked from, or its own id
    is_fork: bool = False
    has_id: bool = False
    model: str | None = None
    total: Usage | None = None
    reply: ModelCall | None = None  # its usage comes after its items
    is_answered: bool = False
    is_counted: bool = False  # by a record, so the next total says nothing new
    met: Counter[int] = field(default_factory=Counter)


class Codex:
    def __init__(self, ledger: Ledger, dates: Dates) -> None:
        self.ledger = ledger
        self.dates = dates
        self.rollouts: dict[str, _Rollout] = {}
        self.families: dict[str, str] = {}
        self.seen: set[int] = set()

    def add(self, line: Mapping[str, Any], name: str, number: int) -> None:
        if name not in self.rollouts:
            self.rollouts = {name: _Rollout(Conversation(name), name)}
        rollout, payload = self.rollouts[name], line["payload"]
        spot = Spot(self.dates.seconds(line.get("timestamp"), name), f"{name}:", number)
        if line["type"] == "session_meta" and payload.get("id"):
            self._start(name, payload)
        elif line["type"] == "turn_context":
            rollout.model = str(payload["model"]) if payload.get("model") else rollout.model
        elif line["type"] == "response_item" and (said := read_message(payload)):
            if self._is_replay(rollout, said.fingerprint):
                return
            if said.role != "assistant":
                self.ledger.add(rollout.conversation, said, spot)
                rollout.is_answered = True
                return
            if rollout.reply is None or rollout.is_answered:
                rollout.reply = self.ledger.reply(rollout.conversation, spot, rollout.model, None)
            rollout.is_answered = False
            self.ledger.extend(rollout.conversation, rollout.reply, said, spot)
        elif line["type"] == "token_usage_record" and (usage := usage_of(payload.get("usage"))):
            rollout.is_counted = True
            if not self._is_replay(rollout, hash((str(payload.get("response_id")), usage))):
                self._used(rollout, usage, spot)
        elif payload.get("type") == "token_count" and (info := fields_of(payload.get("info"))):
            self._count(rollout, usage_of(info.get("total_token_usage")), usage_of(info.get("last_token_usage")), spot)

    def _start(self, name: str, meta: Mapping[str, Any]) -> None:
        rollout, own, parent = self.rollouts[name], str(meta["id"]), meta.get("forked_from_id")
        if rollout.has_id and not rollout.met:  # a fork replays this line of its parent's too
            own, parent = rollout.conversation.run, parent or own
        family = self.families[own] = self.families.get(str(parent or own), str(parent or own))
        self.rollouts[name] = _Rollout(Conversation(own), family, is_fork=bool(parent), has_id=True)

    def _count(self, rollout: _Rollout, total: Usage | None, last: Usage | None, spot: Spot) -> None:
        before, rollout.total = rollout.total, total or rollout.total
        if total and total == before:
            return
        is_counted, rollout.is_counted = rollout.is_counted, False
        if (total and self._is_replay(rollout, hash((total, last)))) or is_counted:
            return
        if last is None and total and before and total.spent >= before.spent:
            last = Usage(
                *(it if it is None else max(0, it - (old or 0)) for it, old in zip(total, before, strict=True))
            )
        elif last is None and (before or not rollout.is_fork):  # a fork opens on its parent's total
            last = total
        if last:
            self._used(rollout, last, spot)

    def _used(self, rollout: _Rollout, usage: Usage, spot: Spot) -> None:
        reply = rollout.reply or self.ledger.reply(rollout.conversation, spot, rollout.model, None)
        reply.usage, rollout.reply = usage, None

    def _is_replay(self, rollout: _Rollout, fingerprint: int) -> bool:
        """Only within a family: two ticks of one cron job may have the same counts."""
        rollout.met[fingerprint] += 1
        known = len(self.seen)
        self.seen.add(hash((rollout.family, fingerprint, rollout.met[fingerprint])))
        return len(self.seen) == known
