"""The one place where the bytes of a user's file become text."""

import io
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ..errors import Unreadable, WrongCall, require

# What Windows and its spreadsheets save in.
_CODE_PAGES = [
    "cp1252",
    "cp1250",
    "cp1251",
    "cp1253",
    "cp1254",
    "cp1255",
    "cp1256",
    "cp932",
    "gb18030",
    "cp949",
    "big5",
]
_CLEAR_LEAD = 0.035  # with less, short Western texts are taken for others
_BYTE = re.compile("[\udc80-\udcff]")  # that is not UTF-8
_LINE_NOT_UNICODE = re.compile(r"^.*[\udc80-\udcff].*", re.MULTILINE)
_LONG_ASCII = re.compile(rb"([\0-\x7f]{12})[\0-\x7f]+([\0-\x7f]{12})")
MAX_BYTES = 10_000_000


def opened_as_text(stream: io.BufferedReader) -> IO[str]:
    """Every line ends in a newline. A byte that is not Unicode is kept, for a `CodePage` to read."""
    encoding = json.detect_encoding(stream.peek(4)[:4])
    return io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")


def unicode_in(data: bytes) -> str:
    """Enough to tell a file's format, or to read what is plain ASCII in it."""
    return opened_as_text(io.BufferedReader(io.BytesIO(data))).read()


def decode(data: bytes) -> str:
    return CodePage().read(unicode_in(data))


def plain_line(data: bytes, *, is_first: bool) -> str | None:
    """As `opened_as_text` gives it. None unless it is one line of UTF-8, which can be read without the others."""
    try:
        line = data.decode("utf-8-sig" if is_first else "utf-8").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None
    return None if "\r" in line or "\0" in line else line


def is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


class CodePage:
    """Reads those lines of one file that are not Unicode. The others stay as they are."""

    def __init__(self, on_guess: Callable[[str], None] = lambda name: None) -> None:
        self.name: str | None = None
        self.on_guess = on_guess

    def read(self, text: str) -> str:
        if is_unicode(text):
            return text
        text = _LINE_NOT_UNICODE.sub(_without_strays, text)
        if self.name is None and (lines := _LINE_NOT_UNICODE.findall(text)):
            self.name = _guess(_bytes_of("\n".join(lines)))
            self.on_guess(self.name)
        return _LINE_NOT_UNICODE.sub(lambda line: _bytes_of(line[0]).decode(self.name or "", "replace"), text)


def _without_strays(line: re.Match[str]) -> str:
    """A line that is UTF-8 but for a byte or two, as when it was cut, is in no code page."""
    strays = len(_BYTE.findall(line[0]))
    letters = sum(not letter.isascii() for letter in line[0]) - strays
    return _BYTE.sub("\N{REPLACEMENT CHARACTER}", line[0]) if letters > strays else line[0]


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _guess(lines: bytes) -> str:
    """A few accents fit many code pages, so the most usual one gives way only to a clearly better one."""
    sample = _LONG_ASCII.sub(rb"\1 \2", lines)  # whole, ids and JSON would drown the few words that tell
    matches = require("charset_normalizer", "charset-normalizer").from_bytes(sample, cp_isolation=_CODE_PAGES)

    def fit(match: Any) -> float:
        lead = _CLEAR_LEAD if "cp1252" in match.could_be_from_charset else 0
        return float(match.coherence - match.chaos if match.coherence else 0) + lead

    best = max(matches, key=fit, default=None)
    return "cp1252" if best is None or "cp1252" in best.could_be_from_charset else str(best.encoding)


def read_text(path: Path) -> str:
    """Every line ends in a newline, whatever it ended in."""
    return decode(read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None
    if len(data) > MAX_BYTES:
        raise Unreadable(f"{path} is larger than {MAX_BYTES:,} bytes", "check that this is the right file")
    return data


def read_json(given: str, flag: str) -> Any:
    """A flag's JSON: written out, in `@file`, or on stdin for `-`."""
    if given in ("-", "@-"):
        text = decode(sys.stdin.buffer.read(MAX_BYTES))
    else:
        text = read_text(Path(given[1:]).expanduser()) if given.startswith("@") else given
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WrongCall(f"{flag} is not JSON: {error}", """write it like '{"key": "value"}', or give @file""") from None


def read_json_object(given: str | None, flag: str) -> dict[str, Any] | None:
    found = None if given is None else read_json(given, flag)
    if given is not None and not isinstance(found, dict):
        raise WrongCall(f"{flag} is JSON, but not an object", """write it like '{"key": "value"}'""")
    return found
