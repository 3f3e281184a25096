"""A result's value, and its form: what is left of it without its data. Most tools have one to three forms."""

import ast
import functools
import json
import re
import warnings
from typing import Any

from ..display.masking import mask_text
from ..display.secret_names import is_secret_name
from ..display.values import fields_of
from ..files.json_stream import parsed

_LONGEST_LITERAL = 5000  # characters; Python's parser is slow
_WORDS = 3
_LONGEST_WORD = 30
_MOST_KEYS = 40
_FEW_KEYS = 4  # as in an envelope, whose content is looked into
_QUOTED = re.compile(r"""(['"`])(?<!\w.)[^\n]*?(?:\1(?!\w)|$)""")
_DATA = re.compile(r"[^\s(\[{<]*(?:[\d/@\\]|\*\*\*)(?:\S*[^\s.,:;!?)\]}>])?")  # a number, an id, a path or an address
_BETWEEN_FIELDS = re.compile(r", (?![^{]*\})")
_STATE_KEYS = ("status", "state", "outcome")
_STATE = re.compile(r"[A-Z_-]{1,24}|[A-Z]?[a-z_-]{1,24}")

_CHANGE = "updated|modified|changed|deleted|removed|inserted|upserted|created|added|affected|written"
_COUNTS_CHANGES = re.compile(rf"(?i)(?:n|num|rows?|records?)?_?(?:{_CHANGE})_?(?:count|rows|records)?|row_?count")
_COMMAND_TAG = re.compile(r"(?:UPDATE|DELETE|INSERT \d+) (\d{1,9})\s*")
_A_TIME = 10**9  # `created` may be in epoch seconds
_NO_CHANGE = (
    r"(?:UPDATE|DELETE|INSERT \d+) 0\s*$",
    r"no changes? (?:were |was )?(?:made|applied)",
    rf"(?:nothing|(?:0|no) [\w()]+) (?:were |was )?(?:{_CHANGE})\b(?!, [1-9])",
    rf"(?:{_CHANGE}):? 0\b(?![.,:-]\d)",
)
_SAYS_NO_CHANGE = re.compile(rf"(?i)\W*(?:[A-Za-z,.:]+ ){{0,3}}(?:{'|'.join(_NO_CHANGE)})")


def value_of(result: Any) -> Any:
    """Runtimes store what a tool returned as JSON, or as its `str()`. Any other text is given back as it is."""
    if not isinstance(result, str):
        return result
    if result.startswith(("{'", "[{'")) and len(result) <= _LONGEST_LITERAL:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(result)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return result
    return parsed(result)


def form_of(result: Any) -> str:
    """Of data, its keys and the kinds of its values; of text, its first words. It holds no secret."""
    value = value_of(result)
    return _of_text(value.lstrip()[:200]) if isinstance(value, str) else _of_value(value, looks_inside=True)


def set_against(form: str, other: str) -> str:
    """A form without the fields that it shares with another, which in a large record would hide the difference."""
    own = _fields_in(form)
    if len(own) <= _FEW_KEYS:
        return form
    others = _fields_in(other)
    differing = [field for field in own if field not in others]
    return form if differing == own else f"{{{', '.join([*differing, '…'])}}}"


def differs_little(form: str, other: str) -> bool:
    """Both are records, with three quarters of their fields or more in common."""
    own, others = set(_fields_in(form)), set(_fields_in(other))
    return bool(own) and 4 * len(own & others) >= 3 * max(len(own), len(others))


def adds_to(form: str, other: str) -> bool:
    """Both are records, and it has all that the other has."""
    return bool(_fields_in(other)) and set(_fields_in(form)) >= set(_fields_in(other))


def changed_nothing(result: Any) -> bool:
    """It counts the changes that it made, and there are none."""
    value = value_of(result)
    if isinstance(value, str):
        return _SAYS_NO_CHANGE.match(value, 0, 200) is not None
    fields = fields_of(value) or {}
    if len(fields) == 1 and "result" in fields:
        return changed_nothing(fields["result"])
    counts = {key: count for key, count in fields.items() if _is_a_count_of_changes(key, count)}
    if any(counts.values()):
        return False
    # `"deleted": false` and `"deleted": 0` are fields of many a record.
    is_small = len(fields) <= 3
    return any(is_small or key != "deleted" for key in counts)


def count_of_changes(value: Any) -> int | None:
    """The rows that a result's value says it changed, if it counts them."""
    if isinstance(value, str):
        tag = _COMMAND_TAG.fullmatch(value)
        return int(tag[1]) if tag else None
    if not isinstance(value, dict):
        return None
    numbers = ((key, number) for key, number in value.items() if type(number) is int and 0 <= number < _A_TIME)
    counts = [number for key, number in numbers if _is_a_count_of_changes(key, number)]
    return sum(counts) if counts else None


def _is_a_count_of_changes(key: Any, value: Any) -> bool:
    """`created` may be a date too."""
    return type(value) in (int, list, bool) and _COUNTS_CHANGES.fullmatch(str(key)) is not None


def _fields_in(form: str) -> list[str]:
    return _BETWEEN_FIELDS.split(form[1:-1]) if form.startswith("{") and form.endswith("}") else []


def _of_text(start: str) -> str:
    line = _QUOTED.sub("'…'", start.partition("\n")[0])
    words = line.split(maxsplit=_WORDS)[:_WORDS]
    if not words:
        return "(empty)"
    return _without_secrets(" ".join(map(_without_data, words)).rstrip(".,;"))


@functools.lru_cache(maxsize=5000)
def _without_data(word: str) -> str:
    """No word is cut: the start of a secret would no longer be known for one."""
    return _DATA.sub("#", word) if len(word) <= _LONGEST_WORD else "#"


@functools.lru_cache(maxsize=5000)
def _without_secrets(words: str) -> str:
    return re.sub("#(?: #)+", "#", _DATA.sub("#", mask_text(words)))


def _of_value(value: Any, *, looks_inside: bool, is_outermost: bool = True) -> str:
    """True, false, null, 0 and emptiness are kept: a failure often differs from a success in nothing else."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        return "text" if value else '""'
    if isinstance(value, int | float):
        return "number" if value else "0"
    if isinstance(value, list | tuple):
        return "[…]" if value else "[]"
    fields = fields_of(value)
    if fields is None:
        return "text"
    if fields and not looks_inside:
        return "{…}"
    if len(fields) == 1 and isinstance(fields.get("result"), str):  # as ADK wraps a text
        return form_of(fields["result"])
    is_an_envelope = is_outermost and len(fields) <= _FEW_KEYS
    parts = sorted({_of_field(str(key), item, is_an_envelope) for key, item in fields.items()})
    return f"{{{', '.join(parts[:_MOST_KEYS])}{', …' if len(parts) > _MOST_KEYS else ''}}}"


def _of_field(key: str, value: Any, looks_inside: bool) -> str:
    name, is_secret = _name_of(key if len(key) <= 2 * _LONGEST_WORD else "#")
    if is_secret:
        return name
    if key in _STATE_KEYS and isinstance(value, str) and _STATE.fullmatch(value):
        return f"{name}: {value!r}"
    return f"{name}: {_of_value(value, looks_inside=looks_inside, is_outermost=False)}"


@functools.lru_cache(maxsize=5000)
def _name_of(key: str) -> tuple[str, bool]:
    """A key may be data too, as in a mapping by ids."""
    name = mask_text(key)
    return name if name.isidentifier() else _without_secrets(name), is_secret_name(key)
