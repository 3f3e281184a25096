"""The key of a row of the backend's, and where a thread holds it.

Names must fit exactly here, since they are the only proof. For claims a likeness will do: its values confirm a link.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from _shared.databases.lookups import is_a_whole_number
from _shared.databases.tables import Table
from _shared.display.secret_names import words_of
from _shared.display.values import MAX_DEPTH, Stored, as_text
from _shared.events.selection import fold
from _shared.files.json_stream import parsed

THREAD_ID = "thread_id"
_PEOPLE = re.compile(
    r"customer|client|patient|member|guest|student|subscriber|passenger|buyer|shopper|person|rider|resident"
    r"|learner|player|travell?er|applicant|candidate|policyholder|borrower|attendee"
)
_MAY_BE_PEOPLE = ("account", "profile", "contact")
_CONTACT = re.compile(r"(\w+_)?(e_?mail|phone|mobile)(_address|_number)?")
_USER_FIELDS = ("user_id", "enduser_id", "end_user_id", "uid")
_BARE_COLUMNS = ("id", "pk", "key", "no", "number", "code", "ref", "reference", "name", "slug", "uuid")
_PLURALS = (("people$", "person"), ("ies$", "y"), ("(ss|x|ch|sh|atus)es$", r"\1"), ("(?<![su])s$", ""))
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAMED_IN_TEXT = re.compile(
    r"""(?<![\w.])([\w.]{1,64}(?: id)?)["']?\s?[:=]\s?["']?(\w++)(?![-.,:/]\w)""", re.IGNORECASE
)
_NUMBERED_IN_WORDS = re.compile(
    r"\b(?:([^\W\d]{1,32}) )?(?!no\b|nr\b|number\b)([^\W\d]{1,32})( ?#| n[or]\.? ?| number #?| )(\d++)(?![-.,:/]?\w)",
    re.IGNORECASE,
)
_FEWEST_BARE_DIGITS = 3


@dataclass(frozen=True)
class Key:
    table: str
    column: str
    value: str
    fields: frozenset[str] | None  # the names under which alone it counts; None if it tells its row wherever it stands


class Place(NamedTuple):
    key: Key
    field: str  # the way to it, such as `customer.id`; empty in plain text


def key_of(table: Table, column: str, value: str, tables: Sequence[Table]) -> Key:
    """`tables` are all of the database's."""
    is_telling = not is_a_whole_number(table.columns[column]) and not _is_ordinary(value)
    return Key(table.name, column, value, None if is_telling else frozenset(_field_names(table, column, tables)))


def _is_ordinary(value: str) -> bool:
    """A short number or a word, which a thread may hold by chance."""
    if value.isdecimal():
        return len(value) < 7
    return len(value) < 3 or (
        value.replace(" ", "").isalpha() and (len(value) < 5 or value.islower() or value.istitle())
    )


def _field_names(table: Table, column: str, tables: Sequence[Table]) -> set[str]:
    """A name that stands for another table's rows too is none of them."""
    names = _own_names(table, column, tables)
    others = [other for other in tables if other is not table]
    referring = {(other.oid, words_of(link.column)): link for other in tables for link in other.references}
    ours = {
        name for (_, name), link in referring.items() if (link.parent_oid, link.parent_column) == (table.oid, column)
    }
    theirs = {name for (_, name), link in referring.items() if link.parent_oid != table.oid}
    theirs |= {f"{noun_of(other)}_id" for other in others if noun_of(other) != noun_of(table)}
    names = (names | ours) - (theirs - {f"{noun_of(table)}_id"}) - set(_BARE_COLUMNS)
    if column == id_column(table) and table in users_tables(table, tables):
        names.update(_USER_FIELDS)
    return names


def _own_names(table: Table, column: str, tables: Sequence[Table]) -> set[str]:
    """`shop_customers` are customers, unless another table's name ends so too."""
    noun = noun_of(table)
    last_word = noun.rpartition("_")[2]
    nouns = {noun}
    if not any(noun_of(other).rpartition("_")[2] == last_word for other in tables if other is not table):
        nouns.add(last_word)
    endings = {f"_{words_of(column)}", *(("_id", "") if column == id_column(table) else ())}
    return {words_of(column), *(name + ending for name in nouns for ending in endings)}


def id_column(table: Table) -> str | None:
    if len(table.key) == 1:
        return table.key[0]
    return "id" if not table.key and "id" in table.columns else None


def noun_of(table: Table) -> str:
    return _singular(words_of(table.relation))


@lru_cache(maxsize=4096)
def _singular(words: str) -> str:
    return next((re.sub(plural, one, words) for plural, one in _PLURALS if re.search(plural, words)), words)


def likeness_to_users(table: Table) -> int:
    """0 unless its rows are people. An order may have an email address too, but not one of its own."""
    last_word = noun_of(table).rpartition("_")[2]
    if last_word == "user":
        return 3
    if _PEOPLE.fullmatch(last_word):
        return 2
    columns = table.columns if last_word in _MAY_BE_PEOPLE else table.unique
    return int(any(_CONTACT.fullmatch(words_of(column)) for column in columns))


def users_tables(table: Table, tables: Sequence[Table]) -> list[Table]:
    """Those whose key a run's `user_id` may be, if it is of the kind of this table's."""

    def kind_of_key(other: Table) -> bool | None:
        column = id_column(other)
        is_borrowed = any(link.column == column for link in other.references)
        return None if column is None or is_borrowed else is_a_whole_number(other.columns[column])

    rivals = [other for other in tables if kind_of_key(other) == kind_of_key(table)]
    best = max(map(likeness_to_users, rivals), default=0)
    return [other for other in rivals if best and likeness_to_users(other) == best]


class KeyFinder:
    def __init__(self, keys: Iterable[Key]) -> None:
        self._anywhere: list[tuple[str, Key]] = []
        self._named: dict[str, list[Key]] = {}
        for key in keys:
            if key.fields is None:
                self._anywhere.append((fold(key.value), key))
            else:
                self._named.setdefault(fold(key.value), []).append(key)

    def places(self, value: Any, tool: str | None = None) -> Iterator[Place]:
        """The `id` that `get_customer` takes or gives is a customer's."""
        if not self._may_be_in(fold(as_text(value))):
            return
        subject = words_of(tool or "").partition("_")[2]
        for path, leaf in _leaves(value, ()):
            text = fold(str(leaf))
            field = ".".join(path)
            for spelling, key in self._anywhere:
                if spelling in text and _token(spelling, path == (THREAD_ID,)).search(text):
                    yield Place(key, field)
            if path and text in self._named:
                yield from (Place(key, field) for key in self._named_so((subject, *path), text))
            elif any(spelling in text for spelling in self._named):
                for name, named in _NAMED_IN_TEXT.findall(str(leaf)):
                    yield from (Place(key, name) for key in self._named_so(("", name), fold(named)))
                for words, number in _numbered(str(leaf), is_of_a_tool=tool is not None):
                    yield from (Place(key, " ".join(words).strip()) for key in self._named_so(words, number))

    def _may_be_in(self, text: str) -> bool:
        """JSON may have escaped a letter or a slash."""
        spellings = (*self._named, *(spelling for spelling, _ in self._anywhere))
        return "\\u" in text or "\\/" in text or any(spelling in text for spelling in spellings)

    def _named_so(self, path: Sequence[str], text: str) -> list[Key]:
        *_, above, name = ".".join(path).split(".")  # an attribute of a span may be `user.id`
        name = re.sub("_ids$", "_id", words_of(name))
        names = {name, f"{_singular(words_of(above))}_{name}"}
        return [key for key in self._named.get(text, ()) if key.fields and key.fields & names]


def _numbered(text: str, *, is_of_a_tool: bool) -> Iterator[tuple[tuple[str, str], str]]:
    """As in `work order #7`. A tool may also say `entry 1324`, but a person who says `order 200` may want as many."""
    for before, noun, sign, number in _NUMBERED_IN_WORDS.findall(text):
        if sign.strip() or (is_of_a_tool and len(number) >= _FEWEST_BARE_DIGITS):
            yield (before, noun), number


@lru_cache(maxsize=1024)
def _token(spelling: str, is_thread_id: bool) -> re.Pattern[str]:
    """P-10 is not in P-100 or P-10-2. A UUID is whole whatever is joined to it, and a thread's id is often so made."""
    key = re.escape(spelling)
    if "@" in spelling:
        return re.compile(rf"(?:(?<![\w.+-])|(?<=\\n)){key}(?![.-]?\w)")
    if is_thread_id or _UUID.fullmatch(spelling):
        return re.compile(rf"(?<![^\W_]){key}(?![^\W_])")
    return re.compile(rf"(?:(?<!\w)(?<!\w-)|(?<=\\n)){key}(?![-@]?\w|\.\d)")


def _leaves(value: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[tuple[str, ...], str | int]]:
    """Texts and whole numbers, each with the names above it. JSON in a text is opened."""
    value = parsed(value.payload if isinstance(value, Stored) else value)
    if depth > MAX_DEPTH or value is None or isinstance(value, bool | float):
        return
    if isinstance(value, Mapping):
        for name, item in value.items():
            if isinstance(name, str):  # a mapping may be by id
                yield (), name
            yield from _leaves(item, (*path, str(name)), depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, path, depth + 1)
    elif isinstance(value, str | int):
        yield path, value
    elif isinstance(value, UUID):
        yield path, str(value)
