"""Claims in an agent's own record: writes that a tool call reported as done, and paths in a final answer."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ...events.records import ASSISTANT, OK, TOOL, UNKNOWN, Event
from ...times import from_epoch
from .in_answers import written_paths
from .in_calls import checked_rule, claim_by_rule, claims_by_name
from .records import Claim

_REMOVES = re.compile(r"\b(?:rm|mv|unlink)\s")


class Collector:
    """Of several claims on one file or row only the last is kept: it undid the others."""

    def __init__(self, rules: Mapping[str, Any]) -> None:
        self.rules = {tool: checked_rule(tool, rule) for tool, rule in rules.items()}
        self.calls = 0
        self.replies = 0
        self.failed: Counter[str] = Counter()  # by tool; with those declined or never answered
        self.without_rule: Counter[str] = Counter()
        self._claims: dict[object, Claim] = {}
        self._turns: dict[str, tuple[int, float | None]] = {}  # each thread's current one, and when it began
        self._answers: dict[tuple[str, int], list[Claim]] = {}

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            if self._turns.get(event.thread_id, (None,))[0] != event.turn:
                self._turns[event.thread_id] = event.turn, event.time
            if event.kind == TOOL:
                self._add_call(event)
            elif event.kind == ASSISTANT:
                self._add_reply(event)

    def claims(self) -> list[Claim]:
        """An answer's `report.md` is the `/srv/out/report.md` that a call of the same run wrote."""
        written = {(claim.run, end) for claim in self._claims.values() for end in _ends_of(claim.subject)}
        answers = (claim for claims in self._answers.values() for claim in claims)
        unexplained = [claim for claim in answers if (claim.run, claim.subject.removeprefix("./")) not in written]
        return [*self._claims.values(), *unexplained]

    def _add_call(self, call: Event) -> None:
        self.calls += 1
        tool = call.name or ""
        if call.outcome not in (OK, UNKNOWN):
            self.failed[tool] += 1
            return
        arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
        bare = tool.rpartition("__")[2]
        rule = self.rules.get(tool, self.rules.get(bare))
        if rule is None:
            claims = list(claims_by_name(bare, arguments, call.result))
        else:
            claims = [claim_by_rule(rule, arguments)] if rule else []
        for claim in claims:
            self._add(replace(claim, time=from_epoch(call.time), run=call.thread_id, origin=f"{tool} at {call.where}"))
        if not claims:
            self.without_rule[tool] += 1
            self._note_removals(call.thread_id, str(arguments.get("command") or arguments.get("cmd"))[:5000])

    def _add_reply(self, reply: Event) -> None:
        self.replies += reply.is_model_call
        turn = reply.thread_id, reply.turn
        self._answers.pop(turn, None)
        if not reply.text or reply.requests or not (paths := written_paths(reply.text)):
            return
        self._answers[turn] = [
            Claim(
                "file",
                path,
                time=_end_of(reply),
                run=reply.thread_id,
                origin=f"the final answer at {reply.where}",
                turn_began=from_epoch(self._turns[reply.thread_id][1]),
                may_be_old=is_present_tense,
            )
            for path, is_present_tense in paths.items()
        ]

    def _add(self, claim: Claim) -> None:
        identity = (claim.subject, repr(sorted(claim.key.items()))) if claim.kind == "file" or claim.key else object()
        earlier = self._claims.get(identity)
        if not (earlier and earlier.time and claim.time and earlier.time > claim.time):
            self._claims[identity] = claim

    def _note_removals(self, thread_id: str, command: str) -> None:
        if not _REMOVES.search(command):
            return

        def noted(claim: Claim) -> Claim:
            is_named = claim.kind == "file" and claim.run == thread_id and Path(claim.subject).name in command
            return replace(claim, may_be_gone=True) if is_named else claim

        self._claims = {identity: noted(claim) for identity, claim in self._claims.items()}
        self._answers = {turn: [*map(noted, claims)] for turn, claims in self._answers.items()}


def _end_of(event: Event) -> datetime | None:
    return None if event.time is None else from_epoch(event.time + (event.seconds or 0))


def _ends_of(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
