"""Small text files as editors save them."""

import codecs
import json
import sys
from pathlib import Path
from typing import Any

from ..errors import Unreadable, WrongCall

MAX_BYTES = 10_000_000


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a BOM, with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None
    if len(data) > MAX_BYTES:
        raise Unreadable(f"{path} is larger than {MAX_BYTES:,} bytes", "check that this is the right file")
    return decode_text(data)


def read_json(given: str, flag: str) -> Any:
    """A flag's JSON: written out, in `@file`, or on stdin for `-`."""
    if given in ("-", "@-"):
        text = decode_text(sys.stdin.buffer.read(MAX_BYTES))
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


def decode_text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif b"\0" in data[:2]:
        text = data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
