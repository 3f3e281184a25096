"""Secrets that a text names. Each way to join a name to its value is one function."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .edits import Edit
from .secret_names import NAME_FIELDS, STEMS, VALUE_FIELDS, is_secret_name
from .secret_shapes import MASK
from .secret_tables import below_heading, in_inserts
from .secret_values import QUOTED, Naming, end_of, is_complaint, looks_random, value_after

_STEM = re.compile("|".join(STEMS).encode())
_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_QUALIFIER = re.compile(r"[A-Za-z]+[ .]$")
_NAME_END = r"""(?:\\?["'`]|\*{1,2}|</\w+>|\]|&quot;)*"""  # quotes, and the marks of Markdown and HTML
_TYPE = r":[ \t]{0,4}(?:str|bytes|string|String|SecretStr|Final|Optional|Annotated)\b[\w\[\]| .]{0,40}?(?= ?=)"
_ASIDE = r" \([\w ]{1,30}\)| for [\w@.'-]{1,64}| (?:provided|given|used|value)"
_SIGN = re.compile(
    rf"{_NAME_END}(?:{_TYPE}|{_ASIDE})?[ \t]*(?:=>|:=|\?=|={{1,3}}|:(?!:|//)|\uff1a|%3D)"
    r"(?:\*\*(?!\*)|[*_](?= )|</\w+>)?[ \t]*"
)
_AFTER_FLAG = re.compile(r"""(?:=|[ \t]+|\\?["'],\s*)(?!\\?["']?-)""")
_SHELL_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"[^"]*"|'[^']*'|["'\\])+""")
_IN_PAIR = re.compile(r"""\\?["']\s*,\s*(?=b?\\?["'](?![a-z_]{1,24}["']\]))""")
_IN_TAG = re.compile(r"(?: [^<>]{0,200})?(?<!/)>\s*(?:<!\[CDATA\[(.*?)(?:\]\]>|\Z)|([^<]*[^<\s])\s*</)", re.DOTALL)
_IN_CELL = re.compile(r"[*`: ]*(?:\||</t[dh]>\s*<td>) *([^\r\n]*?) *(?:\|[ \t]*(?=[\r\n]|\Z)|</td>)")
_LAST_CELL = re.compile(r" +\| ([^\r\n]*)(?:\r?\n(?!-+\+)|\Z)")  # a rule follows a header
# What stands before such a name, and what between it and its value.
_PARTS = [
    (r'form-data; name="', re.compile(r'"(?:\r?\n[\w-]+: .*)*\r?\n\r?\n')),
    (r"<(?:name|key)>[\w.]*", re.compile(r"</\w+>\s*<(?:value|string)>(?:<!\[CDATA\[)?")),
    (r'variable "', re.compile(r'" \{[^{}]{0,1000}?\bdefault *= *')),  # Terraform's
    (r"(?:^|\n)[\w.]*", re.compile(r"\r?\n .{0,300}?input_value=(?=['\"])")),  # pydantic's error
]
_TO_TAG_OR_LINE_END = re.compile(r"[^\r\n]+?(?=</\w+>|\r?\n|\Z)")
_SPACES = re.compile(r"[ \t]+")
_VERB = re.compile(
    r"(?:\*\*)?(?: for [\w@.' -]{1,40}?)? "
    r"(?:-|(?:is|was|will be)(?: now)?|(?:[a-z]+ ){0,3}?(?:set|changed|reset) to):?\s+"
)
_FIELD = r"""\b(?:{})\\?["']?\s*[:=]\s*"""
_NAME_FIELD = re.compile(_FIELD.format("|".join((*NAME_FIELDS, "type"))) + r"""\\?["']?[\w/.:-]*$""", re.IGNORECASE)
_VALUE_FIELD = re.compile(rf"\b(?:{'|'.join(VALUE_FIELDS)})(?=\\?[\"']?\s*[:=])", re.IGNORECASE)
_RECORD_END = re.compile(rf"[{{}}<>]|\n\s*(?:- |\n)|(?i:{_FIELD.format('|'.join(NAME_FIELDS))})")
_RECORD = 1000  # characters


class Name(NamedTuple):
    text: str
    name: str
    start: int
    end: int

    def follows(self, pattern: str) -> bool:
        return bool(re.search(f"(?:{pattern})$", self.text[max(0, self.start - 60) : self.start]))

    def naming(self, sign: re.Match[str]) -> Naming:
        return Naming(self.text, self.name, self.start, sign[0], sign.end())


def by_name(text: str, names: Sequence[Name]) -> Iterator[Edit]:
    value_end = 0  # a name inside a secret is a part of it
    table_end = 0
    for name in names:
        if name.start >= table_end:
            for cell in below_heading(text, name.start):
                table_end = cell.end
                yield cell
        if name.start >= value_end and (masks := next(filter(None, (list(form(name)) for form in _FORMS)), None)):
            value_end = masks[-1].end
            yield from masks
    if names:
        yield from in_inserts(text)


def names_in(text: str) -> Iterator[Name]:
    """Looking for the stems, and then around each, is many times quicker than looking at every word."""
    end = 0
    for stem in _STEM.finditer(text.encode("ascii", "replace").lower()):
        if stem.start() < end:
            continue
        before = text[max(0, stem.start() - 64) : stem.start()]
        outside = before.rstrip(_LETTERS)
        start = stem.start() - (len(before) - len(outside))
        end = end_of(_NAME, text, start)
        name = text[start:end]
        if name.lower() in ("key", "keys", "phrase") and (qualifier := _QUALIFIER.search(outside[-20:])):
            name = qualifier[0] + name  # as in "API key" and tls.key
        if is_secret_name(name):
            yield Name(text, name, end - len(name), end)


def _flag(name: Name) -> Iterator[Edit]:
    """`--token X`, also as a list of words."""
    sign = _AFTER_FLAG.match(name.text, name.end)
    is_switch = name.name.startswith("--no-") or name.name.endswith("-stdin")
    if not name.name.startswith("-") or sign is None or is_switch:
        return
    naming = name.naming(sign)
    end = end_of(_SHELL_WORD, name.text, naming.start)
    quoted = QUOTED.match(name.text, naming.start)
    if quoted and ("," in sign[0] or quoted.end() >= end):
        yield from naming.masks(*quoted.span(quoted.lastindex or 0))
    elif sign[0] == "=" or not is_complaint(naming.first_word):
        yield from naming.masks(naming.start, end)


def _assignment(name: Name) -> Iterator[Edit]:
    is_user_of_url = name.follows("://")
    if (sign := _SIGN.match(name.text, name.end)) and not is_user_of_url:
        yield from value_after(name.naming(sign))


def _pair(name: Name) -> Iterator[Edit]:
    """`("api_key", "X")`. A list of names, such as ["password", "email"], is none."""
    sign = _IN_PAIR.match(name.text, name.end)
    if sign and name.follows(r"""[(\[]\s*b?\\?["']""") and (quoted := QUOTED.match(name.text, sign.end())):
        is_last = re.match(r"\s*(?:,\s*(?:true|false)\s*)?[)\]]|$", name.text[quoted.end() : quoted.end() + 20])
        if is_last:
            yield from name.naming(sign).masks(*quoted.span(quoted.lastindex or 0))


def _setter(name: Name) -> Iterator[Edit]:
    """`setPassword("X")`, and SQL's `PASSWORD('X')`."""
    is_setter = re.match("(?i)set|with|password$", name.name) and name.text.startswith("(", name.end)
    if is_setter and (quoted := QUOTED.match(name.text, name.end + 1)):
        yield Edit(*quoted.span(quoted.lastindex or 0), MASK)


def _element(name: Name) -> Iterator[Edit]:
    """`<password>X</password>` and `<entry name="password">X</entry>`."""
    after = name.end + name.follows('(?:name|key)="')
    if (after > name.end or name.follows(r"<(?:\w+:)?")) and (element := _IN_TAG.match(name.text, after)):
        yield from name.naming(element).masks(*element.span(element.lastindex or 0))


def _named_part(name: Name) -> Iterator[Edit]:
    """The name heads a part of the text, and its value comes further down."""
    for before, between in _PARTS:
        if name.follows(before) and (sign := between.match(name.text, name.end)):
            naming = name.naming(sign)
            value = QUOTED.match(name.text, naming.start) or _TO_TAG_OR_LINE_END.match(name.text, naming.start)
            yield from naming.masks(*value.span(value.lastindex or 0)) if value else ()


def _row(name: Name) -> Iterator[Edit]:
    """A table of names and values: `| Password | X |`."""
    if name.follows(r"(?:(?:^|\n)\||<t[dh]>)[\w *`]*") and (cell := _IN_CELL.match(name.text, name.end)):
        is_header = re.match(r"\r?\n\|[-: ]+\|", name.text[cell.end() : cell.end() + 80])
        if not is_header:
            yield from name.naming(cell).masks(*cell.span(1))
    elif name.follows(r"(?:^|\n) ?[\w.]*") and (cell := _LAST_CELL.match(name.text, name.end)):  # as psql prints
        yield from name.naming(cell).masks(*cell.span(1))


def _record(name: Name) -> Iterator[Edit]:
    """`{"name": "API_KEY", "value": "X"}`, in any order and with other fields, in JSON, YAML or XML."""
    text = name.text
    field = _NAME_FIELD.search(text, max(0, name.start - 200), name.start)
    if field is None:
        return
    end = _RECORD_END.search(text, name.end, name.end + _RECORD)
    values = list(_VALUE_FIELD.finditer(text, name.end, end.start() if end else name.end + _RECORD))  # a diff has two
    if not values:
        earlier = [end.end() for end in _RECORD_END.finditer(text, max(0, field.start() - _RECORD), field.start())]
        values = list(_VALUE_FIELD.finditer(text, earlier[-1], field.start())) if earlier else []
    for value in values:
        if sign := _SIGN.match(text, value.end()):
            yield from value_after(Naming(text, name.name, value.start(), sign[0], sign.end()))


def _sentence(name: Name) -> Iterator[Edit]:
    """`The password is X`."""
    if not (verb := _VERB.match(name.text, name.end)):
        return
    naming = name.naming(verb)
    word = naming.first_word
    is_last = not name.text.startswith(" ", naming.start + len(word)) or word.endswith(".")
    is_adjective = is_complaint(word) or re.search(r"(?i)(ed|ing|ect|ive|ble|al|ry|id|et|ong|eak|ort|ine|ok)\W*$", word)
    is_password = naming.is_phrase and is_last and not is_adjective
    if QUOTED.match(name.text, naming.start) or looks_random(word) or is_password:
        yield from value_after(naming)


def _next_word(name: Name) -> Iterator[Edit]:
    """`ENV API_TOKEN X`, `configure set secret_key X`, `requirepass X`, and SQL's `PASSWORD 'X'`."""
    if not (gap := _SPACES.match(name.text, name.end)):
        return
    naming = name.naming(gap)
    is_one_word = name.name.isalpha() and not re.search("(?i)pass", name.name)
    is_set = name.follows(r"(?:\bENV|\bsetenv|\bsetx|\bconfig(?:ure)? set|\bset -\w+) +(?:\S*[.:])?")
    is_set = is_set or name.name in ("requirepass", "masterauth")
    is_quoted = name.text.startswith(("'", '"'), naming.start) and not is_one_word
    is_long_enough = len(naming.first_word) >= (20 if is_one_word else 8)
    is_other_field = re.match(r"[\w.-]+=[^=]|[(\[/]|\w+://", naming.first_word)
    if is_set or is_quoted or (is_long_enough and looks_random(naming.first_word) and not is_other_field):
        yield from value_after(naming)


# The first that finds a value is taken.
_FORMS: tuple[Callable[[Name], Iterator[Edit]], ...] = (
    _flag,
    _assignment,
    _pair,
    _setter,
    _element,
    _named_part,
    _row,
    _record,
    _sentence,
    _next_word,
)
