"""A reply that reads like those after a tool's success, in a thread that had not called that tool."""

from collections import Counter
from collections.abc import Iterator

from _shared.checks.effects.names import may_write
from _shared.display.wording import Id, Text

from .calls import tools_in
from .leads import Lead, Sighting, Weight
from .occasions import Occasions
from .records import Records
from .words import has_trouble, nearest, words_in

_ALIKE = 0.5
_FEWEST_SUCCESSES = 8
_MOST_SUCCESSES = 300
_MOST_REPLIES = 10_000  # the latest
_TELLING_SHARE = 0.5  # of the replies with a word that come after the tool
_SET_PHRASE = 0.1  # of all replies: the words of a greeting or a closing question
_FEWEST_TELLING = 2  # words
_EXAMPLES = 10


def said_without_a_call(records: Records) -> Iterator[Lead]:
    facts = records.facts
    tools = [tool for tool in tools_in(records) if may_write(tool)]
    query = "SELECT thread_id, turn, time, reply, calls FROM turns WHERE reply NOT NULL ORDER BY time DESC LIMIT ?"
    rows = list(facts.rows(query, _MOST_REPLIES)) if tools else []
    replies = {Sighting(*turn): text for *turn, text, _calls in rows}
    words = {turn: words_in(text) for turn, text in replies.items()}
    everywhere = Counter(word for of_turn in words.values() for word in of_turn)
    has_calls = {Sighting(*turn) for *turn, _text, calls in rows if calls}
    for tool in tools:
        called = dict(facts.rows("SELECT thread_id, min(turn) FROM calls WHERE tool = ? GROUP BY 1", tool))
        worked = set(facts.rows("SELECT thread_id, turn FROM calls WHERE tool = ? AND outcome = 'ok'", tool))
        after = [turn for turn in words if turn[:2] in worked]
        if len(after) < _FEWEST_SUCCESSES:
            continue
        counts = Counter(word for turn in after for word in words[turn])
        telling = {word for word, count in counts.items() if count >= max(3, _TELLING_SHARE * everywhere[word])}
        set_phrases = {word for word, count in everywhere.items() if count >= _SET_PHRASE * len(words)} - telling
        successes = list(dict.fromkeys(words[turn] - set_phrases for turn in after))[:_MOST_SUCCESSES]
        hits = [
            turn
            for turn, of_turn in words.items()
            if len(of_turn & telling) >= _FEWEST_TELLING
            and turn not in has_calls
            and not (turn.thread_id in called and called[turn.thread_id] < turn.turn)
            and not has_trouble(of_turn - counts.keys())
            and nearest(of_turn - set_phrases, successes).likeness >= _ALIKE
        ]
        if hits:
            yield (
                Occasions(records, "such turn", [*after, *hits])
                .tally(hits)
                .lead(
                    kind="said without a call",
                    key=tool,
                    weight=Weight.UNTRUE,
                    summary=Text("a reply reads like those after {:.60}, which its thread had not called", tool),
                    names=[tool],
                    evidence=[
                        Text("{}, turn {}, said {!r:.160}", Id(hit.thread_id), hit.turn, replies[hit])
                        for hit in hits[:_EXAMPLES]
                    ],
                    skill=records.transcript(hits[0].thread_id, hits[0].turn, "--compare"),
                )
            )
