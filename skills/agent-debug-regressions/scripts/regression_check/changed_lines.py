"""The lines in which two versions of a file's statements differ."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from .statements import Role, Sort, Statement, Token

_MOST_COMPARISONS = 1_000_000  # beyond it, a quicker and coarser comparison reports more lines


@dataclass(frozen=True)
class ChangedLine:
    """One changed line. If it was removed, `statement` is the old one, and `file` and `line` are where it would be."""

    statement: Statement
    own_line: int  # in the statement's version
    words: tuple[str, ...]  # the literals and declared names that changed in it
    file: str
    line: int
    is_removed: bool


def changes_between(
    old: list[Statement], new: list[Statement], around: Statement | None = None
) -> Iterator[ChangedLine]:
    """Give it the statements of all changed modules at once, since code may move from one to another."""
    is_ordered = around is not None and around.kind != "ClassDef" and around.role is not Role.BINDING
    partners = _paired_in_order(old, new) if is_ordered else _paired_by_name(old, new)
    kept = set(partners.values())
    for statement in new:
        if statement not in kept:
            for part in statement.tree():
                yield from _whole(part, is_removed=False)
    for number, statement in enumerate(old):
        if partner := partners.get(statement):
            if statement.key != partner.key:
                yield from _changed_lines(statement, partner)
                yield from changes_between(statement.inner, partner.inner, partner)
            continue
        line = _place_of_gap(old, number, partners, around)
        for part in statement.tree():
            for change in _whole(part, is_removed=True):
                yield replace(change, file=around.file if around else change.file, line=line or change.line)


def _paired_in_order(old: list[Statement], new: list[Statement]) -> dict[Statement, Statement]:
    partners: dict[Statement, Statement] = {}
    for is_equal, before, after in aligned([statement.key for statement in old], [statement.key for statement in new]):
        if is_equal:
            partners.update(zip(old[before], new[after], strict=True))
        else:
            partners.update(_paired_by_likeness(old[before], new[after]))
    return partners


_SIGNS_OF_IDENTITY: list[Callable[[Statement], Hashable]] = [
    lambda statement: (statement.file, statement.key),
    lambda statement: statement.names and (statement.file, statement.kind, statement.names),
    lambda statement: statement.key,
    lambda statement: statement.names and (statement.kind, statement.names),
]


def _paired_by_name(old: list[Statement], new: list[Statement]) -> dict[Statement, Statement]:
    partners: dict[Statement, Statement] = {}
    for sign_of in _SIGNS_OF_IDENTITY:
        waiting: dict[Hashable, list[Statement]] = defaultdict(list)
        for statement in reversed(new):
            waiting[sign_of(statement)].append(statement)
        for statement in old:
            if (sign := sign_of(statement)) and waiting[sign]:
                partners[statement] = waiting[sign].pop()
        kept = set(partners.values())
        old = [statement for statement in old if statement not in partners]
        new = [statement for statement in new if statement not in kept]
    return partners | _paired_by_likeness(old, new)


def _paired_by_likeness(old: list[Statement], new: list[Statement]) -> dict[Statement, Statement]:
    if len(old) * len(new) > _MOST_COMPARISONS:
        return {}
    partners: dict[Statement, Statement] = {}
    kept = set()
    pairs = [pair for pair in itertools.product(old, new) if _may_be_partners(*pair)]
    for before, after in sorted(pairs, key=lambda pair: -_likeness(*pair)):
        if before not in partners and after not in kept:
            partners[before] = after
            kept.add(after)
    return partners


def _may_be_partners(old: Statement, new: Statement) -> bool:
    if old.role is not new.role or (old.kind != new.kind and old.role is not Role.BRANCH):
        return False
    is_renamed = old.role is not Role.ACTION and old.names != new.names
    return not is_renamed or _likeness(old, new) >= 0.5


def _likeness(old: Statement, new: Statement) -> float:
    shared = len(old.vocabulary & new.vocabulary) / (len(old.vocabulary | new.vocabulary) or 1)
    return shared + (old.own_key[1:] == new.own_key[1:])  # the first token tells `if` from `elif`


def aligned(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[bool, slice, slice]]:
    """Stretches of both that are equal, or are not. The ends are matched first, which is quick and breaks ties."""
    start = _common_start(old, new)
    end = _common_start(old[start:][::-1], new[start:][::-1])
    old_middle, new_middle = old[start : len(old) - end], new[start : len(new) - end]
    yield True, slice(start), slice(start)
    is_long = len(old_middle) * len(new_middle) > _MOST_COMPARISONS
    for tag, *bounds in SequenceMatcher(None, old_middle, new_middle, autojunk=is_long).get_opcodes():
        old_start, old_end, new_start, new_end = (start + bound for bound in bounds)
        yield tag == "equal", slice(old_start, old_end), slice(new_start, new_end)
    yield True, slice(len(old) - end, len(old)), slice(len(new) - end, len(new))


def _common_start(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    unequal = (number for number, (before, after) in enumerate(zip(old, new, strict=False)) if before != after)
    return next(unequal, min(len(old), len(new)))


def _place_of_gap(
    old: list[Statement], number: int, partners: dict[Statement, Statement], around: Statement | None
) -> int | None:
    """The line of what now follows the removed statement, else the last before it. None if nothing is left there."""
    file = around.file if around else old[number].file

    def kept(neighbours: list[Statement]) -> Iterator[list[int]]:
        for neighbour in neighbours:
            partner = partners.get(neighbour)
            if partner and partner.file == file and neighbour.file == old[number].file:
                yield [token.line for part in partner.tree() for token in part.tokens] or [partner.place[1]]

    if lines := next(kept(old[number + 1 :]), None):
        return min(lines)
    if lines := next(kept(old[:number][::-1]), None):
        return max(lines)
    return around.place[1] if around else None


def _whole(statement: Statement, *, is_removed: bool) -> Iterator[ChangedLine]:
    lines = _by_line(statement.tokens[:1]) | _by_line(statement.tokens)
    for line, words in lines.items():
        yield ChangedLine(statement, line, words, statement.file, line, is_removed)


def _changed_lines(old: Statement, new: Statement) -> Iterator[ChangedLine]:
    """The tokens that were put in are on changed lines. So are those taken out, unless their whole line went."""
    added: list[Token] = []
    removed: list[tuple[Token, int]] = []
    now_at: dict[int, int] = {}
    for is_equal, before, after in aligned(old.own_key, new.own_key):
        pairs = zip(old.tokens[before], new.tokens[after], strict=False)
        if is_equal:
            now_at.update((was.line, now.line) for was, now in pairs if was.sort is not Sort.SHAPE)
            continue
        added += new.tokens[after]
        if all(token.sort is Sort.SHAPE for token in new.tokens[after]):
            following = (token.line for token in new.tokens[after.start :] if token.sort is not Sort.SHAPE)
            gap = next(following, max((token.line for token in new.tokens), default=new.place[1]))
            removed += [(token, gap) for token in old.tokens[before]]
        else:
            now_at.update((token.line, new.tokens[after.start].line) for token in old.tokens[before])

    words = [(token, gap) for token, gap in removed if token.sort is not Sort.SHAPE]
    added += [replace(token, line=now_at[token.line]) for token, _ in words if token.line in now_at]
    gaps = {token.line: gap for token, gap in words if token.line not in now_at}
    for line, gone in _by_line([token for token, _ in words if token.line in gaps]).items():
        yield ChangedLine(old, line, gone, new.file, gaps[line], is_removed=True)
    if gaps:
        added = [token for token in added if token.sort is not Sort.SHAPE]
    elif not added:
        added = [replace(token, line=now_at.get(token.line, gap)) for token, gap in removed[:1]]
    for line, put_in in _by_line(added).items():
        yield ChangedLine(new, line, put_in, new.file, line, is_removed=False)


def _by_line(tokens: list[Token]) -> dict[int, tuple[str, ...]]:
    """Brackets and spaces may be taken for those of a neighbouring line, so they count only where nothing else does."""
    telling = [token for token in tokens if token.sort is not Sort.SHAPE] or tokens[:1]
    lines: dict[int, list[str]] = {token.line: [] for token in telling}
    for token in telling:
        if token.sort is Sort.TEXT:
            lines[token.line].append(token.text)
    return {line: tuple(words) for line, words in lines.items()}
