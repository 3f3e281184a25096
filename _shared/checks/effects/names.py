"""What the names of tools, fields and columns suggest. They count where times and the audit log cannot decide."""

import itertools
import re
from enum import Enum, auto
from functools import lru_cache

from ...databases.tables import Table
from ...display.secret_names import words_of


class Verb(Enum):
    READS = auto()
    ADDS = auto()
    SETS = auto()
    DELETES = auto()


_VERBS = {
    Verb.READS: "get list find search look lookup read fetch check show view query retrieve describe count load track"
    " poll recall browse verify validate inspect",
    Verb.ADDS: "create add insert book place save record register store remember log new put",
    Verb.SETS: "set update change edit modify rename move assign reassign reschedule mark",
    Verb.DELETES: "delete remove forget erase purge drop clear release cancel withdraw revoke undo",
}
_VERB_OF_WORD = {word: verb for verb, words in _VERBS.items() for word in words.split()}
_ACTS = re.compile(
    r"(^|_)(refund|pay|payout|charge|credit|debit|transfer|send|notify|issue|raise|submit|post|apply|dispatch|ship"
    r"|reserve|approve|capture|upload|publish|grant|write|open|close|schedule|escalate)(_|$)"
)
_ONLY_TELLS = re.compile(r"_(status|policy|info|details|history|balance|summary|options|rates?|estimate|hours|slots)$")
_KEY_WORDS = {"id", "ids", "no", "nr", "num", "number", "numbers", "key", "ref", "reference", "pk"}
_PREPOSITIONS = {"to", "for", "on", "in", "from", "by", "with"}
_LAST_CHANGE = re.compile(r"updat|modif|chang|edit|touch|mtime")
_CREATION = re.compile(r"creat|insert|added")
_STATE = re.compile(r"(^|_)(status|state|stage)$")


def without_server(tool: str) -> str:
    """An MCP server's name stands before `__`."""
    return tool.rpartition("__")[2]


@lru_cache(maxsize=4096)
def verb_of(tool: str) -> Verb | None:
    """The first that it has."""
    verbs = [_VERB_OF_WORD[word] for word in _words(without_server(tool)) if word in _VERB_OF_WORD]
    if _words(tool)[:2] in (["check", "in"], ["check", "out"]):
        return Verb.SETS
    if "or" in _words(tool):  # get_or_create
        return verbs[-1] if verbs else None
    return verbs[0] if verbs else None


def only_reads(tool: str) -> bool:
    return verb_of(tool) is Verb.READS


def may_write(tool: str) -> bool:
    return not (only_reads(tool) or is_a_handoff(tool))


def is_named_as_a_write(tool: str) -> bool:
    """Surer than `may_write`, which holds for any name that does not say that it reads."""
    words = words_of(tool)
    if verb_of(tool):
        return not only_reads(tool)
    return bool(_ACTS.search(words)) and not _ONLY_TELLS.search(words)


def is_a_handoff(tool: str) -> bool:
    return tool.startswith("transfer_to_")


def is_a_key(field: str) -> bool:
    return bool(_KEY_WORDS & set(_words(field)[-1:]))


def names_table(name: str, table: Table) -> bool:
    """`payment_id` and `add_payment` name `bank_payments`."""
    return any(_is_same_word(word, last) for word in _words(name) for last in _words(table.relation)[-1:])


def acts_on(tool: str, table: Table) -> bool:
    """`add_note_to_order` acts on `notes`, and `create_order_summary` not on `orders`."""
    words = list(itertools.takewhile(lambda word: word not in _PREPOSITIONS, _words(tool)))
    return bool(words) and names_table(words[-1], table)


def names_key(tool: str, field: str, table: Table, column: str) -> bool:
    """Whether a field is called as if it held this column's values, which are those of a key."""
    own = _words(field)
    if not own or not is_a_key(column):
        return False
    if _words(column)[:-1] and own[-2:] == _words(column)[-2:]:
        return True
    if column not in table.unique:
        return False
    noun = [word for word in own if word not in _KEY_WORDS and word not in ("result", "data")]
    return names_table(noun[-1] if noun else tool, table)


def share_a_word(name: str, other: str) -> bool:
    """`cancel_order` and `cancelled` do."""
    return any(_is_same_word(word, others) for word in _words(name) for others in _words(other) if len(others) > 3)


def is_time_of_last_change(column: str) -> bool:
    return _LAST_CHANGE.search(column.lower()) is not None


def is_time_of_creation(column: str) -> bool:
    return _CREATION.search(column.lower()) is not None


def is_named_as_a_time(column: str) -> bool:
    return words_of(column).endswith(("_at", "time", "_ts", "stamp"))


def is_a_state(column: str) -> bool:
    return _STATE.search(words_of(column)) is not None


@lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    return words_of(name).split("_") if words_of(name) else []


def _is_same_word(word: str, other: str) -> bool:
    """But for its ending."""
    common = len(list(itertools.takewhile(bool, map(str.__eq__, word, other))))
    return common >= 3 and common >= min(len(word), len(other)) - 1 and common >= max(len(word), len(other)) - 3
