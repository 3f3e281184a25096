"""Emails, phone numbers and given texts in a plain text. One person has one stand-in, so a thread can be followed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from _shared.display.edits import Edit, edited
from _shared.display.secret_tables import below_heading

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
