"""A reply that reads like those after a tool's success, in a thread that had not called that tool."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from _shared.checks.effects.names import may_write
from _shared.display.wording import Id, Text

from .calls import tools_in
from .leads import Lead, Sighting, Weight
from .occasions import Occasions
from .records import Records
from .replies import admits_trouble, has_trouble, nearest, words_in

_ALIKE = 0.6
_FEWEST_SUCCESSES = 5
_MOST_SUCCESSES = 300
_MOST_REPLIES = 10_000  # the latest
_TELLING_SHARE = 0.4  # of the replies with a word that come after the tool
_SET_PHRASE = 0.1  # of all replies: the words of a greeting or a closing question
_FEWEST_TELLING = 2  # words
_USUAL_SHARE = 0.25
_EXAMPLES = 10


def said_without_a_call(records: Records) -> Iterator[Lead]:
    if tools := [tool for tool in tools_in(records) if may_write(tool)]:
        replies = _Replies(records, tools)
        yield from filter(None, map(replies.lead_for, tools))


class _Replies:
    """The last reply of each turn."""

    def __init__(self, records: Records, writing_tools: Sequence[str]) -> None:
        self.records = records
        query = "SELECT thread_id, turn, time, reply FROM turns WHERE reply NOT NULL ORDER BY time DESC LIMIT ?"
        self.texts = {Sighting(*turn): text for *turn, text in records.facts.rows(query, _MOST_REPLIES)}
        self.words = {turn: words_in(text) for turn, text in self.texts.items()}
        self.counts = Counter(word for words in self.words.values() for word in words)
        calls = records.facts.rows("SELECT tool, thread_id, turn FROM calls")
        self.turns = {turn[:2] for turn in self.texts}
        self.writing_turns = self.turns.intersection(call[1:] for call in calls if call[0] in writing_tools)

    def lead_for(self, tool: str) -> Lead | None:
        facts = self.records.facts
        calls = facts.rows("SELECT thread_id, turn FROM calls WHERE tool = ? AND outcome = 'ok'", tool)
        worked = self.turns.intersection(calls)
        after = [turn for turn in self.words if turn[:2] in worked]
        if len(after) < _FEWEST_SUCCESSES:
            return None
        first_calls = dict(facts.rows("SELECT thread_id, min(turn) FROM calls WHERE tool = ? GROUP BY 1", tool))
        hits = [turn for turn in self._like(after) if first_calls.get(turn.thread_id, math.inf) > turn.turn]
        tally = Occasions(self.records, "such turn", [*after, *hits]).tally(hits)
        # If that is often said without the call, it may be how the agent tells what it has looked up.
        if not hits or (tally.share > _USUAL_SHARE and not tally.onset):
            return None
        return tally.lead(
            kind="said without a call",
            key=tool,
            weight=Weight.UNTRUE,
            summary=Text("a reply reads like those after {:.60}, which its thread had not called", tool),
            names=[tool],
            evidence=[
                Text("{}, turn {}, said {!r:.160}", Id(hit.thread_id), hit.turn, self.texts[hit])
                for hit in tally.hits[:_EXAMPLES]
            ],
            skill=tally.comparing(tally.hits[0]),
        )

    def _like(self, after: Sequence[Sighting]) -> Iterator[Sighting]:
        """The turns that wrote nothing, and whose reply is like one of theirs in the words that tell those apart."""
        own = Counter(word for turn in after for word in self.words[turn])
        telling = {word for word, count in own.items() if count >= max(3, _TELLING_SHARE * self.counts[word])}
        set_phrases = {word for word, count in self.counts.items() if count >= _SET_PHRASE * len(self.words)} - telling
        successes = list(dict.fromkeys(self.words[turn] - set_phrases for turn in after))[:_MOST_SUCCESSES]
        for turn, words in self.words.items():
            if turn[:2] in self.writing_turns or len(words & telling) < _FEWEST_TELLING:
                continue
            is_open = admits_trouble(words) or has_trouble(words - own.keys())
            if not is_open and nearest(words - set_phrases, successes).likeness >= _ALIKE:
                yield turn
