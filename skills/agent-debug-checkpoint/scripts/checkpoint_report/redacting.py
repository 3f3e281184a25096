"""Personal data replaced by stand-ins. One person has one stand-in throughout, so the thread can still be followed."""

import json
import re
from collections.abc import Sequence
from typing import Any

_EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}(?:@|%40)[\w-]+(?:\.[\w-]+)+"
_PHONE = (
    r"(?<![\w.:/+-])(?:(?:\+|00)[1-9][ .()-]{0,2}\d(?:[ .()-]{0,2}\d){5,12}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|\(?0[1-9]\d{0,3}\)?(?:[ /.-]?\d){7,9})(?![\w:-]|\.\d)"
)
_NAMED_PHONE = re.compile(r"""(?i)((?:phone|mobile|tel|fax)\w*\\?["']?\s*[:=]?\s*\\?["']?)(\d{7,15})\b""")
_ESCAPE = re.compile(r"(\\[nrt])")
_PHONE_KEY = re.compile(r"(?i)phone|mobile|^tel$|fax")
_PHONE_NUMBER_KEY = re.compile(r"(?i)(phone|mobile|^tel|fax)_?(number|no)?$")
# Keys whose values hold a thread together.
_STRUCTURE = ("id", "tool_call_id", "type", "role")


class Redactor:
    def __init__(self, texts: Sequence[str]) -> None:
        self.given = {spelling.lower(): text.lower() for text in texts for spelling in (text, json.dumps(text)[1:-1])}
        spellings = sorted(self.given, key=len, reverse=True)
        given = (
            "|".join(r"\s+".join(map(re.escape, re.split(r"\s+", text))) for text in spellings if text.strip())
            or "(?!)"
        )
        self.pattern = re.compile(f"(?P<email>{_EMAIL})|(?P<text>{given})|(?P<phone>{_PHONE})", re.IGNORECASE)
        self.stand_ins: dict[str, dict[str, str]] = {"email": {}, "phone": {}, "text": {}}

    def __call__(self, text: str, name: Any = None) -> str:
        if name in _STRUCTURE and "@" not in text:
            return text
        if isinstance(name, str) and _PHONE_KEY.search(name) and re.fullmatch(r"[\d ()+.-]{7,20}", text):
            return self._stand_in("phone", text)
        # In JSON text, the n of a line break is no part of what follows it.
        parts = _ESCAPE.split(text)
        parts[::2] = [
            self.pattern.sub(lambda match: self._stand_in(match.lastgroup or "", match[0]), part) for part in parts[::2]
        ]
        return _NAMED_PHONE.sub(self._named_phone, "".join(parts))

    def is_personal(self, number: int, name: Any) -> bool:
        """An integer under a key such as `phone_number`. It is counted with the phones."""
        is_phone = isinstance(name, str) and number >= 10**6 and _PHONE_NUMBER_KEY.search(name)
        return bool(is_phone and self._stand_in("phone", str(number)))

    def _named_phone(self, match: re.Match[str]) -> str:
        """A number in JSON text gets quotes, so that the text stays JSON."""
        key_ends = re.search(r'(\\?"):\s*$', match[1])
        quote = key_ends[1] if key_ends else ""
        return f"{match[1]}{quote}{self._stand_in('phone', match[2])}{quote}"

    def counts(self) -> dict[str, int]:
        return {kind: len(known) for kind, known in self.stand_ins.items()}

    def _stand_in(self, kind: str, original: str) -> str:
        plain = " ".join(original.lower().replace("%40", "@").split())
        same = re.sub(r"\D", "", original)[-9:] if kind == "phone" else self.given.get(plain, plain)
        known = self.stand_ins[kind]
        number = len(known) + 1
        return known.setdefault(same, f"person{number}@example.invalid" if kind == "email" else f"[{kind}-{number}]")
