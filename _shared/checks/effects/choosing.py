"""Of all the places that hold a tool's values, those that are links and not chance, and tell most."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...databases.lookups import is_a_whole_number, kind_of
from .calls import is_distinctive
from .links import Effect, Link
from .names import acts_on
from .places import is_foreign_key

_FEWEST_BY_TIME = 3


def best_links(links: Iterable[Link]) -> list[Link]:
    """For each tool and table, those to the one column that tells most about a call."""
    rivals: dict[tuple[str, int], list[Link]] = defaultdict(list)
    for link in links:
        if _is_real(link):
            rivals[link.place.tool, link.table.oid].append(link)
    chosen = []
    for alike in rivals.values():
        best = max(alike, key=_merit)
        chosen.append(best)
        if best.place.is_unique:
            chosen += [link for link in alike if _has_other_rows(link, best)]
    return chosen


def without_lesser(links: Sequence[Link]) -> list[Link]:
    """A value within JSON, or in a run's metadata, links only a tool that has no better link.

    Rows that are gone show a link only if another tool's link had those keys, or Postgres counted as many deletions.
    """
    by_own_key = {link.place.tool for link in links if link.effect is not Effect.READS and not _is_lesser(link)}
    with_a_key = {(link.place.tool, link.place.field) for link in links if link.place.is_unique}

    def is_needed(link: Link) -> bool:
        if link.effect is Effect.READS:
            return link.place.is_unique or (link.place.tool, link.place.field) not in with_a_key
        return not _is_lesser(link) or link.place.tool not in by_own_key

    kept = list(filter(is_needed, links))
    return [
        link for link in kept if link.effect is not Effect.DELETES or link.matches.is_audited or _was_known(link, kept)
    ]


def _is_real(link: Link) -> bool:
    """And not chance, or a column of words that many rows share."""
    place = link.place
    matches = link.matches
    if place.field.side == "thread":  # every call of that user has it, so the row must hold an argument too
        return link.effect is not Effect.READS and any(expectation.field for expectation in link.expectations)
    if link.effect is Effect.DELETES:
        return True
    found = [use for use in matches.uses or matches.all_uses if use.rows]
    is_proven = matches.is_audited or (bool(matches.clocks) and len(found) >= _FEWEST_BY_TIME)
    if not found or (3 * len(found) < len(matches.uses) and not is_proven):
        return False
    values = {use.key[-1] for use in found}
    is_a_number = is_a_whole_number(kind_of(link.table, place.column)) or all(map(_is_a_small_number, values))
    if is_a_number and not place.is_named_alike:
        return place.is_unique and is_proven and len(values) >= _FEWEST_BY_TIME
    if is_a_number and link.effect is Effect.ADDS and not is_proven:  # any other serial key has those numbers too
        return any(expectation.field for expectation in link.expectations)
    if place.is_unique:
        return True
    if not any(is_distinctive(value) or value.isdigit() for value in values):
        return False
    if link.effect is not Effect.READS and place.field.side == "arguments":
        return True
    is_one_each = all(len(use.rows) == 1 and " " not in use.key[-1] for use in found)
    return is_one_each and not is_foreign_key(link.table, place.column)


def _is_lesser(link: Link) -> bool:
    place = link.place
    return place.field.side == "thread" or (place.is_within_json and place.scope is None)


def _was_known(link: Link, links: Iterable[Link]) -> bool:
    if acts_on(link.place.tool, link.table) and (link.matches.deleted_rows or 0) >= link.matched:
        return True
    keys = {use.key for use in link.matches.uses}
    alike = (other for other in links if (other.table, other.place.columns) == (link.table, link.place.columns))
    return any(use.key in keys for other in alike if other.effect is not Effect.DELETES for use in other.matches.uses)


def _merit(link: Link) -> tuple[int, ...]:
    """What counts most comes first."""
    place = link.place
    return (
        link.effect is not Effect.READS,
        not _is_lesser(link),
        2 * link.matched > link.calls,
        place.is_unique,
        place.is_issued and link.effect is Effect.ADDS,  # such a key is one call's alone
        place.scope is not None and place.scope.field is not None,  # the run's own tenant, and not any that has the key
        bool(link.matches.clocks),
        link.matched,
    )


def _has_other_rows(link: Link, best: Link) -> bool:
    """As the two accounts of a transfer do."""
    if (link.place.column, link.place.scope) != (best.place.column, best.place.scope):
        return False
    keys = {(use.call, use.key) for use in best.matches.uses}
    return not any((use.call, use.key) in keys for use in link.matches.uses)


def _is_a_small_number(value: str) -> bool:
    return value.isdigit() and len(value) < 7
