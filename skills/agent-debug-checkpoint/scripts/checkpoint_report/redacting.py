"""Emails, phone numbers and given texts replaced in a stored text, however it spells them.

One person has one stand-in, so a thread can be followed. JSON in a text stays JSON.
"""

import base64
import html
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from _shared.display.edits import BACKSLASH_ESCAPE, Edit, Unescaped, edited, without_backslashes
from _shared.display.secret_tables import below_heading
from _shared.errors import Unreadable

# An apostrophe may be in a name, but not after the b of b'...'.
_EMAIL = re.compile(r"(?<![\w.+-])(?![bfru]')\w(?:[\w.+-]|['\u2019](?=\w)){0,63}@(?:[\w-]+\.)+[^\W\d][\w-]+")
_GAP = r"(?:[^\S\r\n]|[-.()+\u2010-\u2015\u202a-\u202e])"
_PHONE = re.compile(
    rf"(?<!\d)(?:\+[1-9]\d{{9,14}}|\+[1-9](?:(?:{_GAP}|/){{0,3}}\d){{6,14}})(?!\d)"
    rf"|(?<![A-Za-z\d_.+-])(?<!\d[:/])(?:00[1-9](?:{_GAP}{{0,2}}\d){{6,13}}"
    rf"|(?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}"
    r"|1[3-9]\d[ -]\d{4}[ -]\d{4}|\(\d\d\) ?\d{4,5}[ -]\d{4}"
    rf"|\(?0[1-9]\d{{0,3}}\)?(?:(?:{_GAP}|/)?\d){{7,9}})(?![A-Za-z\d_-]|[.:]\d)"
)
_WORD_FOR_PHONE = r"(?i:phone|mobile|msisdn|whatsapp|fax|(?<![a-z])(?:tel|cell|sms|wa_id|wa\.me|caller)(?![a-z]))"
_PHONE_KEY = re.compile(rf"{_WORD_FOR_PHONE}(?i:s|[ _-]?(?:numbers?|num|no|nr|id))?[_\d]*$")
_DIGITS = r"\d(?:[ .-]?\d){6,14}(?![\w-]|[.:]\d)"
_AFTER_ITS_WORD = re.compile(rf"{_WORD_FOR_PHONE}\w*(?: number)?(?: is)?[\s:=/\"'(\[]{{1,6}}((?:{_DIGITS}[\"', ]*)+)")
_BARE_NUMBER = re.compile(r"(?<![\d.])\d{7,15}(?!\d)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_APOSTROPHE = "['\u2019\u02bc`]"
_LAST_DIGITS = 9  # are the same with and without a country's code
# A byte, as a URL, a Python literal and a mail spell one. Up to four make a character.
_BYTE = r"(?:%|\\x|=(?=[0-9A-F]{2}))"
_UTF_8 = "|".join(
    rf"{_BYTE}{first}(?:{_BYTE}[89abAB][0-9a-fA-F]){{{more}}}"
    for more, first in enumerate(("[cdCD][0-9a-fA-F]", "[eE][0-9a-fA-F]", "[fF][0-4]"), 1)
)
_SOFT_BREAK = r"(?<!=)=\r?\n"  # of a mail's long line
_ESCAPE = re.compile(rf"{BACKSLASH_ESCAPE}|{_UTF_8}|(?:%|\\x)[0-9a-fA-F]{{2}}|&#?\w{{2,8}};|{_SOFT_BREAK}.")
_DEEPEST_ESCAPE = 4
_DOCUMENT_START = re.compile(r'\{\s*"|^\s*(?=[\["])')
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{\[]|[}\]]|[-+.\w]+')
_IN_LINES = r"(?:[\w+/]{60,76}\r?\n)+(?:(?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)?(?![^\r\n]))?"
_BASE64 = re.compile(rf"(?<![\w+/-])(?:{_IN_LINES}|[\w+/-]{{12,}}={{0,2}})", re.ASCII)
# What a message and a call are made of. A given text that is in one of these cannot be replaced.
_STRUCTURE = {
    *("id", "type", "role", "name", "content", "text", "args", "status", "artifact", "tool_calls", "tool_call_id"),
    *("invalid_tool_calls", "additional_kwargs", "response_metadata", "usage_metadata", "input_tokens"),
    *("output_tokens", "total_tokens", "value", "human", "user", "ai", "assistant", "system", "tool", "tool_call"),
    *("success", "error", "messages"),
}


class People:
    def __init__(self, texts: Sequence[str]) -> None:
        longest_first = sorted(texts, key=len, reverse=True)
        self.given = [(" ".join(text.lower().split()), _pattern_of(text)) for text in longest_first]
        self.stand_ins: dict[str, dict[str, str]] = {"email": {}, "phone": {}, "text": {}}

    def edits(self, text: str, name: Any = None) -> Iterator[Edit]:
        """`name` is the key that holds the text."""
        emails = [match.span() for match in _EMAIL.finditer(text)] if "@" in text else []
        for start, end in emails:
            yield Edit(start, end, self._stand_in("email", text[start:end].lower()))
        text = _blanked(text, emails)
        for start, end in (phones := list(self._phones(text, name))):
            yield Edit(start, end, self._stand_in("phone", _ending_of(text[start:end])))
        for given, pattern in self.given:
            for match in pattern.finditer(text):
                if not any(start <= match.start() and match.end() <= end for start, end in phones):
                    yield Edit(*match.span(), self._stand_in("text", given))

    def counts(self) -> dict[str, int]:
        return {kind: len(known) for kind, known in self.stand_ins.items()}

    def _phones(self, text: str, name: Any) -> Iterator[tuple[int, int]]:
        """Bare digits are a number only beside a word such as `phone`, or if they have been seen as one."""
        if _is_phone_under(name, text):
            yield 0, len(text)
            return
        yield from (match.span() for match in _PHONE.finditer(text))
        for match in _AFTER_ITS_WORD.finditer(text):
            numbers = re.compile(_DIGITS).finditer(text, *match.span(1))
            yield from (number.span() for number in numbers if not _DATE.match(number[0]))
        done = 0
        for word in re.finditer(_WORD_FOR_PHONE, text):
            if word.start() >= done and (cells := list(below_heading(text, word.start(), _is_phone_under))):
                done = cells[-1].end
                yield from ((cell.start, cell.end) for cell in cells)
        known = self.stand_ins["phone"]
        yield from (match.span() for match in _BARE_NUMBER.finditer(text) if _ending_of(match[0]) in known)

    def _stand_in(self, kind: str, original: str) -> str:
        known = self.stand_ins[kind]
        number = len(known) + 1
        return known.setdefault(
            original, f"person{number}@example.invalid" if kind == "email" else f"[{kind}-{number}]"
        )


def is_phone_key(name: Any) -> bool:
    return isinstance(name, str) and bool(_PHONE_KEY.search(name))


def _is_phone_under(name: Any, text: str) -> bool:
    return is_phone_key(name) and bool(re.fullmatch(rf"(?:{_GAP}*\d){{7,15}}", text)) and not _DATE.fullmatch(text)


def _ending_of(number: str) -> str:
    return re.sub(r"\D", "", number)[-_LAST_DIGITS:]


def _blanked(text: str, spans: Sequence[tuple[int, int]]) -> str:
    return edited(text, (Edit(start, end, "\0" * (end - start)) for start, end in spans))


def _pattern_of(text: str) -> re.Pattern[str]:
    """In any letter case, with its accents in any form or none, and with its words joined as in a URL or a login."""
    apart = unicodedata.normalize("NFD", text)
    plain = "".join(letter for letter in apart if not unicodedata.combining(letter))
    spellings = {text, text.upper(), unicodedata.normalize("NFC", text), apart, plain}
    words = (map(re.escape, spelling.split()) for spelling in sorted(spellings, key=len, reverse=True))
    pattern = "|".join(map(r"(?:\s+|[+_.-])?".join, words))
    return re.compile(re.sub(_APOSTROPHE, f"{_APOSTROPHE}{{0,2}}", pattern), re.IGNORECASE)  # SQL doubles one


class Redactor:
    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self.people = People(texts)

    def __call__(self, text: str, name: Any = None) -> str:
        """`name` is the key that holds it."""
        if text in _STRUCTURE:
            return text
        parts = []
        done = 0
        for start, end in _json_documents(text):
            parts += [self._plain(text[done:start], name), self._json(text[start:end], name)]
            done = end
        return "".join(parts) + self._plain(text[done:], name)

    def require_gone(self, contents: Iterable[bytes]) -> None:
        """Names of nodes, keys and classes are never replaced, since the thread could not be read without them."""
        for content in contents:
            for text in self.texts:
                spellings = (text.encode(errors="surrogateescape"), text.encode("utf-16-le", "replace"))
                as_a_word = re.compile(rb"(?<![a-z])%b(?![a-z])" % re.escape(spellings[0]), re.IGNORECASE)
                if any(spelling in content for spelling in spellings) or as_a_word.search(content):
                    raise Unreadable(
                        f"no file was written: {text!r} would still be in it, as in the name of a node, key or class",
                        "give --redact a longer text, such as the whole name",
                    )

    def _json(self, document: str, name: Any) -> str:
        """Token by token, so that its layout stays. A number that is replaced becomes a string."""
        names = [name]  # the key at each depth

        def redacted(token: re.Match[str]) -> str:
            string, colon = token.groups()
            if token[0] in "{[":
                names.append(names[-1])
            elif token[0] in "}]":
                names.pop()
            else:
                old = json.loads(string) if string else token[0]
                if colon:
                    names[-1] = names[-2] if is_phone_key(names[-2]) else old
                if (new := self(old, None if colon else names[-1])) != old:
                    return json.dumps(new, ensure_ascii=document.isascii()) + (colon or "")
            return token[0]

        return _TOKEN.sub(redacted, document)

    def _plain(self, text: str, name: Any) -> str:
        return _BASE64.sub(self._in_base64, edited(text, self._edits(text, name, _DEEPEST_ESCAPE)))

    def _edits(self, text: str, name: Any, depth: int) -> list[Edit]:
        """What is found in the decoded text comes first: the n of `\\nana@example.com` is no part of the address."""
        inner = Unescaped(text, _ESCAPE, _character)
        if inner.text == text or not depth:
            return list(self.people.edits(text, name))
        decoded = [
            Edit(inner.in_original(edit.start), inner.in_original(edit.end), edit.text)
            for edit in self._edits(inner.text, name, depth - 1)
        ]
        rest = edited(text, (Edit(edit.start, edit.end, "\0" * (edit.end - edit.start)) for edit in decoded))
        return [*decoded, *self.people.edits(rest, name)]

    def _in_base64(self, run: re.Match[str]) -> str:
        """As mail APIs give a body."""
        try:
            old = base64.urlsafe_b64decode(run[0] + "==").decode()
        except ValueError:
            return run[0]
        new = self(old)
        encode = base64.urlsafe_b64encode if set(run[0]) & set("-_") else base64.b64encode
        if new == old:
            return run[0]
        if "\n" in run[0]:
            return base64.encodebytes(new.encode()).decode().rstrip() + run[0][len(run[0].rstrip()) :]
        return encode(new.encode()).decode()


def _json_documents(text: str) -> Iterator[tuple[int, int]]:
    decoder = json.JSONDecoder()
    at = 0
    while found := _DOCUMENT_START.search(text, at):
        start = found.start() if found[0].strip() else found.end()
        try:
            at = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            at = start + 1
        else:
            yield start, at


def _character(escape: str) -> str:
    if re.match(_SOFT_BREAK, escape):
        return escape[-1]
    if escape.startswith("&"):
        return html.unescape(escape)
    if escape.startswith("\\") and escape[1] != "x":
        return without_backslashes(escape)
    data = bytes.fromhex(re.sub(r"%|\\x|=", "", escape))
    return data.decode("latin-1") if len(data) == 1 else data.decode(errors="replace")
