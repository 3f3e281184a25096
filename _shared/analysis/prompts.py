"""What an agent's model calls were set up with, and what changed in that at some time: prompt, tools and model."""

import functools
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from ..databases.temporary import storable
from ..display.masking import mask_text
from ..display.wording import Joined, Line, Listed, Text
from ..events.likeness import steady_prompt
from ..events.records import ASSISTANT, SYSTEM, USER, Event, Note
from ..events.threads import Thread
from ..times import Period
from .facts import Facts, Table
from .measures import ALL_AGENTS, LATENCY, UNNAMED_AGENT, ShiftedSeries, agent_of
from .rules import Rules

Item = TypeVar("Item", bound=Hashable)

_NEAR = 20  # setups on each side
_FEWEST = 3
_MOST = 0.7  # of them
_FEW = 0.2
_START = 200  # characters
_MOST_SENTENCES = 10
_BETWEEN_SENTENCES = re.compile(r"\n|(?<=[.!?])\s+(?=[A-Z])")
_HOW_IT_VARIES = {
    "start": "now begins with a value that differs on every call",
    "further on": "now holds a value that differs on every call",
    None: "changed",
}


class Setup(NamedTuple):
    """Of an agent's first call in a turn. The texts are digests, and `setup_texts` has each once."""

    agent: str
    time: float
    model: str | None
    tools: str | None
    prompt: str | None  # without its times and ids. None too where the thread has had it before
    whole_prompt: str | None
    prompt_start: str | None


class SetupText(NamedTuple):
    digest: str
    text: str


@dataclass(frozen=True)
class SetupChange:
    """Field names are the JSON names."""

    what: str  # model, tools or prompt
    agents: Sequence[str]
    added: Sequence[str] = ()  # models, tools, or sentences of the prompt
    removed: Sequence[str] = ()
    changed: Sequence[str] = ()  # tools
    varies: str | None = None  # where the prompt now differs on every call: at its start, or further on

    def line(self) -> Line:
        named = [agent for agent in self.agents if agent != UNNAMED_AGENT]
        whose = Text(" of {}", Listed(named, 60)) if named else ""
        if self.what == "model":
            return Text("the model{} changed from {} to {}", whose, Listed(self.removed, 100), Listed(self.added, 100))
        if self.what == "tools":
            lists = {"added": self.added, "removed": self.removed, "changed": self.changed}
            changes = (Text("{} {}", how, Listed(names, 120)) for how, names in lists.items() if names)
            return Text("the tools{}: {}", whose, Joined(*changes, separator="; "))
        added = [Text("+ {!r:.140}", sentence) for sentence in self.added]
        removed = [Text("- {!r:.140}", sentence) for sentence in self.removed]
        lines = [line for pair in itertools.zip_longest(removed, added) for line in pair if line]
        head = Text("the prompt{} {}", whose, _HOW_IT_VARIES[self.varies])
        return Joined(head, Listed(lines, 300, " ") if lines else None, separator=": ")


def _first_calls(thread: Thread) -> Iterator[tuple[Event, str | None]]:
    """Of each agent in each turn, with its prompt if that is new. A stored prompt stands before the user's words."""
    seen = set()
    waiting: dict[str | None, str] = {}  # by agent
    has_begun = False
    for event in thread.events:
        if event.kind == SYSTEM and event.text:
            if Note.PROMPT in event.notes or not (has_begun or event.notes):
                waiting[event.agent] = event.text
        elif event.kind == ASSISTANT and event.is_model_call:
            prompt = waiting.pop(event.agent, None) or (waiting.popitem()[1] if len(waiting) == 1 else None)
            if event.time is not None and (prompt or (event.turn, event.agent) not in seen):
                seen.add((event.turn, event.agent))
                yield event, prompt
        has_begun = has_begun or event.kind in (USER, ASSISTANT)


def _setups_of(thread: Thread, _rules: Rules) -> Iterator[Setup]:
    for call, prompt in _first_calls(thread):
        tools = _digest(json.dumps(call.tools)) if call.tools else None
        yield Setup(agent_of(call), call.time or 0, call.name, tools, *(_digests(prompt) if prompt else (None,) * 3))


def _texts_of(thread: Thread, _rules: Rules) -> Iterator[SetupText]:
    for call, prompt in _first_calls(thread):
        if call.tools:
            listed = json.dumps(call.tools)
            yield SetupText(_digest(listed), listed)
        if prompt:
            yield SetupText(_digests(prompt)[0], prompt)


SETUP_TABLES = (
    Table("setups", Setup, _setups_of),
    Table("setup_texts", SetupText, _texts_of, key="digest"),
)


@functools.lru_cache(maxsize=32)
def _digests(prompt: str) -> tuple[str, str, str]:
    return _digest(steady_prompt(prompt)), _digest(prompt), _digest(prompt.lstrip()[:_START].partition("\n")[0])


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def changes_at(facts: Facts, cause: Sequence[ShiftedSeries]) -> list[SetupChange]:
    """Those of its agents, or else of all, when it began. None explains a slow tool. It needs `SETUP_TABLES`."""
    first = cause[0]
    if first.measure is LATENCY and first.kind == "tool":
        return []
    agents = [series.name for series in cause if series.kind == "agent" and series.name != ALL_AGENTS]
    everyone = "SELECT agent FROM setups GROUP BY 1 ORDER BY count(*) DESC, agent LIMIT 20"
    alike: dict[tuple[object, ...], SetupChange] = {}
    for agent in dict.fromkeys(agents or (agent for (agent,) in facts.rows(everyone))):
        for change in _Around(facts, agent, first.shift.began).changes():
            added = map(steady_prompt, change.added) if change.what == "prompt" else change.added
            key = change.what, change.varies, tuple(added), tuple(change.removed), tuple(change.changed)
            known = alike.setdefault(key, change)
            if known is not change:
                alike[key] = replace(known, agents=[*known.agents, agent])
    return list(alike.values())


class _Around:
    """One agent's setups just before a time, and just after it."""

    def __init__(self, facts: Facts, agent: str, period: Period) -> None:
        self._facts = facts
        self._agent = agent
        self._period = period

    def changes(self) -> Iterator[SetupChange]:
        agents = [self._agent]
        if models := self._sides("model"):
            removed, added = _gone_and_new(*([[model] for model in side] for side in models))
            if added and removed:
                yield SetupChange("model", agents, added, removed)
        if lists := self._sides("tools"):
            tools = ([json.loads(self._text(digest)).items() for digest in side] for side in lists)
            old, new = ({name for name, _ in side} for side in _gone_and_new(*tools))
            if old or new:
                yield SetupChange("tools", agents, sorted(new - old), sorted(old - new), sorted(old & new))
        if prompts := self._sides("prompt"):
            yield from self._prompt_changes(*prompts)

    def _prompt_changes(self, before: Sequence[str], after: Sequence[str]) -> Iterator[SetupChange]:
        sentences = {digest: self._sentences(digest) for digest in dict.fromkeys((*before, *after))}
        examples = {steady: sentence for found in sentences.values() for steady, sentence in found.items()}
        gone, new = _gone_and_new(*([sentences[digest] for digest in side] for side in (before, after)))
        varies = "start" if self._now_varies("prompt_start") else None
        varies = varies or ("further on" if self._now_varies("whole_prompt") else None)
        if varies == "start" and not new:  # it was moved there, or is no time and no id
            new = list(sentences[after[0]])[:1]
        if gone or new or varies:
            added, removed = ([examples[steady] for steady in side[:_MOST_SENTENCES]] for side in (new, gone))
            yield SetupChange("prompt", [self._agent], added, removed, varies=varies)

    def _sentences(self, digest: str) -> Mapping[str, str]:
        """By their form without times and ids. A secret of several lines would not be known once it is split."""
        text = self._text(digest)
        pieces = _BETWEEN_SENTENCES.split(text if self._facts.rules.show_secrets else mask_text(text))
        return {steady_prompt(sentence): sentence for sentence in map(str.strip, pieces) if sentence}

    def _now_varies(self, column: str) -> bool:
        before, after = self._sides(column) or ((), ())
        return len(set(after)) > _MOST * len(after) and len(set(before)) <= max(1, _FEW * len(before))

    def _sides(self, column: str) -> tuple[list[str], list[str]] | None:
        """None if either has too few."""
        self._facts.need_index(f"setups_with_{column}", f"setups (agent, time) WHERE {column} NOT NULL")
        query = f"SELECT {column} FROM setups WHERE agent = ? AND {column} NOT NULL AND time"
        agent = storable(self._agent)
        before = self._facts.rows(f"{query} <= ? ORDER BY time DESC LIMIT {_NEAR}", agent, self._period.start)
        after = self._facts.rows(f"{query} >= ? ORDER BY time LIMIT {_NEAR}", agent, self._period.end)
        sides = [value for (value,) in before], [value for (value,) in after]
        return sides if min(map(len, sides)) >= _FEWEST else None

    def _text(self, digest: str) -> str:
        return str(self._facts.value("SELECT text FROM setup_texts WHERE digest = ?", digest))


def _gone_and_new(
    before: Sequence[Collection[Item]], after: Sequence[Collection[Item]]
) -> tuple[list[Item], list[Item]]:
    """What most setups have on one side, and few on the other. So what differs by user or by day is left out."""
    return list(_only_in(before, after)), list(_only_in(after, before))


def _only_in(side: Sequence[Collection[Item]], other: Sequence[Collection[Item]]) -> Iterable[Item]:
    here, there = (Counter(itertools.chain.from_iterable(setups)) for setups in (side, other))
    return (item for item, count in here.items() if count >= _MOST * len(side) and there[item] <= _FEW * len(other))
