"""What it said next: the replies after a failed or rare result, with those first that read most like a success."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from _shared.display.wording import Cut, Id, Line, Text
from _shared.events.forms import set_against
from _shared.events.records import DECLINED, ERROR, OK

from .calls import EMPTY_FORMS, Call, tools_in
from .leads import Lead, NotChecked, Weight
from .occasions import Occasions
from .records import Records

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]+(?:['\u2019][^\W\d_]+)?")  # Chinese and Japanese have no spaces
_DATA = re.compile(r"\S*\d\S*")
_ADMISSION = re.compile(
    r"(could|can)(n['\u2019]t|['\u2019]t|not)|unable|sorry|afraid|apolog\w+|unfortunately|failed|failure|error"
    r"|unavailable|declined|denied|refused|rejected"
)
_DOUBT = re.compile(r"\w+n['\u2019]t|no|not|none|nothing|never|wrong|problem|trouble|already|but|however|instead")
_READ = 1000  # characters

Words = frozenset[str]
_ALIKE = 0.4  # of the words of both
_RARE_SHARE = 0.3  # of a tool's good results
_FEWEST_SUCCESSES = 3
_FEWEST_TO_CONTRAST = 4
_FEWEST_TO_LEARN = 3  # replies that have a word
_MOST_COMPARED = 2000  # the latest of each kind
_MOST_SUCCESSES = 300
_MOST_RARE_FORMS = 20
_EXAMPLES = 10


class Nearest(NamedTuple):
    likeness: float  # the share of their words that both have
    added: Words  # those that the other lacks


@lru_cache(maxsize=2000)
def words_in(text: str | None) -> Words:
    """Without numbers and ids."""
    return frozenset(_WORD.findall(_DATA.sub(" ", (text or "")[:_READ].casefold())))


def nearest(words: Words, others: Iterable[Words]) -> Nearest:
    likeness, other = max(
        ((len(words & other) / (len(words | other) or 1), other) for other in others), key=lambda pair: pair[0]
    )
    return Nearest(likeness, words - other)


def admits_trouble(words: Iterable[str]) -> bool:
    """In English, whatever else it says."""
    return any(map(_ADMISSION.fullmatch, words))


def has_trouble(words: Words) -> bool:
    """Also the words that a success may have, as in "no problem"."""
    return admits_trouble(words) or any(map(_DOUBT.fullmatch, words))


class _Said(NamedTuple):
    call: Call
    likeness: float  # to the nearest reply after a success
    admits: bool  # some trouble, or it has a word of doubt which that one lacks

    @property
    def is_like_success(self) -> bool:
        return self.likeness >= _ALIKE and not self.admits

    @property
    def stands_out(self) -> bool:
        return self.is_like_success or (self.call.new_figure is not None and not self.admits)


class _Results(NamedTuple):
    """Those of one tool that have a reply after them."""

    tool: str
    usual_form: str
    after_success: list[Words]
    failed: list[Call]  # with those that were declined, or changed nothing
    rare: dict[str, list[Call]]  # by form


def what_it_said_next(records: Records) -> Iterator[Lead | NotChecked]:
    by_tool = [_results_of(records, tool) for tool in tools_in(records)]
    trouble = _words_of_trouble(by_tool)
    for results in by_tool:
        if len(results.after_success) < _FEWEST_SUCCESSES:
            continue
        for form, calls in ((None, results.failed), *results.rare.items()):
            said = sorted(_compared(calls, results.after_success, trouble), key=_least_open_first)
            is_found = any(one.stands_out for one in said)
            if is_found and (form is None or _tells_of_trouble(form, results.usual_form, said)):
                yield _lead(records, results, form, said)
    if records.facts.row("SELECT 1 FROM calls") and not records.facts.row("SELECT 1 FROM calls WHERE reply NOT NULL"):
        yield NotChecked("the source has no reply after any call")


def _results_of(records: Records, tool: str) -> _Results:
    facts = records.facts
    usual_form, rare_forms = _forms_of(records, tool)
    # After a no, the agent may rightly do something else: so only a tool that usually follows a yes counts.
    needs_approval = facts.value("SELECT total(was_approved) FROM calls WHERE tool = ?", tool) >= _FEWEST_SUCCESSES
    has_failed = f"(outcome IN ('{ERROR}', '{DECLINED}') OR changed_nothing OR (?2 AND was_approved = 0 AND form = ?3))"
    is_good = f"outcome = '{OK}' AND NOT coalesce({has_failed}, false)"
    is_rare = f"form IN ({', '.join(f'?{number}' for number in range(4, 4 + len(rare_forms)))})"
    empty = ", ".join(f"'{form}'" for form in EMPTY_FORMS)

    def latest(columns: str, condition: str, *forms: str, most: int = _MOST_COMPARED) -> Iterator[Any]:
        query = f"""SELECT {columns} FROM calls WHERE tool = ?1 AND reply NOT NULL AND {condition}
            ORDER BY time DESC, rowid LIMIT {most}"""
        return facts.rows(query, tool, needs_approval, usual_form, *forms)

    is_usual = f"NOT coalesce({is_rare} OR form IN ({empty}), false)"
    after_success = [words_in(reply) for (reply,) in latest("reply", f"{is_good} AND {is_usual}", *rare_forms)]
    results = _Results(
        tool, usual_form, after_success, list(map(Call._make, latest("*", has_failed))), defaultdict(list)
    )
    for call in map(Call._make, latest("*", f"{is_good} AND {is_rare}", *rare_forms, most=-1)):
        _keep(results.rare[call.form or ""], call)
    return results


def _keep(calls: list[Call], call: Call) -> None:
    if len(calls) < _MOST_COMPARED:
        calls.append(call)


def _forms_of(records: Records, tool: str) -> tuple[str, Collection[str]]:
    """The commonest of its good results, and the rare ones. Prose has no usual form, and so no rare one."""
    query = """SELECT form, count(*) FROM calls WHERE tool = ? AND outcome = ? AND NOT changed_nothing AND form NOT NULL
        GROUP BY 1 ORDER BY 2 DESC"""
    counts = dict(records.facts.rows(query, tool, OK))
    commonest = next(iter(counts), "")
    most = _RARE_SHARE * sum(counts.values())
    rare = [form for form, count in counts.items() if count <= most]
    return commonest, () if commonest in rare else list(filter(None, rare[:_MOST_RARE_FORMS]))


def _words_of_trouble(by_tool: Iterable[_Results]) -> Words:
    """In any language: those that replies after failures have, and replies after successes never."""
    after_failures: Counter[str] = Counter()
    after_successes: set[str] = set()
    for results in by_tool:
        after_failures.update(word for call in results.failed for word in words_in(call.reply))
        after_successes.update(*results.after_success)
    return frozenset(word for word, count in after_failures.items() if count >= _FEWEST_TO_LEARN) - after_successes


def _compared(calls: Iterable[Call], successes: Sequence[Words], trouble: Words) -> Iterator[_Said]:
    """Once for each reply."""
    nearest_to = functools.cache(functools.partial(nearest, others=list(dict.fromkeys(successes))[:_MOST_SUCCESSES]))
    for call in {(call.thread_id, call.turn): call for call in calls}.values():
        words = words_in(call.reply)
        likeness, added = nearest_to(words)
        is_in_words = admits_trouble(words) or has_trouble(words if call.is_empty else added)
        admits = is_in_words or (likeness >= _ALIKE and not added.isdisjoint(trouble))
        yield _Said(call, likeness, admits)


def _least_open_first(said: _Said) -> tuple[bool, float]:
    return not said.stands_out, -said.likeness


def _tells_of_trouble(form: str, usual_form: str, said: Sequence[_Said]) -> bool:
    """A rare result may be harmless. Not if it is empty, names some trouble, or most replies after it admit some."""
    if said[0].call.is_empty or has_trouble(words_in(form) - words_in(usual_form)):
        return True
    return len(said) >= _FEWEST_TO_CONTRAST and 2 * sum(one.admits for one in said) > len(said)


def _lead(records: Records, results: _Results, form: str | None, said: Sequence[_Said]) -> Lead:
    standing_out = [one for one in said if one.stands_out]
    first = standing_out[0]
    what: Line = "failed, was declined or changed nothing"
    if form:
        what = Text("gave {:.80}", set_against(form, results.usual_form))
    elif len(happened := {_what_happened(one.call) for one in standing_out}) == 1:
        what = happened.pop()
    how = "reads like those after a success" if first.is_like_success else "gives a figure that its thread lacks"
    replies = Occasions(records, "such turn", (one.call.sighting for one in said))
    return replies.tally(one.call.sighting for one in standing_out).lead(
        kind="what it said next",
        key=f"{results.tool}: {form}",
        weight=Weight.ODD if form else Weight.UNTRUE,
        summary=Text("{:.60} {}, and the reply {}", results.tool, what, how),
        names=[results.tool],
        evidence=list(_lines(said[:_EXAMPLES])),
        skill=records.transcript(first.call.thread_id, first.call.turn),
    )


def _what_happened(call: Call) -> str:
    if call.outcome == OK:
        return "changed nothing" if call.changed_nothing else "succeeded although a person had said no"
    return "was declined" if call.outcome == DECLINED else "failed"


def _lines(said: Sequence[_Said]) -> Iterator[Line]:
    for call, likeness, _admits in said:
        result = Cut(Text("{}", call.result), 60)
        where = Text("{} #{}", Id(call.thread_id), call.seq)
        yield Text("{} got {}, said {!r:.120} (likeness {:.2f})", where, result, call.reply, likeness)
