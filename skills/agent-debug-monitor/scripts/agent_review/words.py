"""How alike two replies read, by the words that they share."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]+(?:['\u2019][^\W\d_]+)?")  # Chinese and Japanese have no spaces
_DATA = re.compile(r"\S*\d\S*")
_ADMISSION = re.compile(
    r"(could|can)(n['\u2019]t|['\u2019]t|not)|unable|sorry|afraid|apolog\w+|unfortunately|failed|failure|error"
    r"|unavailable|declined|denied|refused|rejected"
)
_DOUBT = re.compile(r"\w+n['\u2019]t|no|not|none|nothing|never|wrong|problem|trouble|already|but|however|instead")
_READ = 1000  # characters

Words = frozenset[str]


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
