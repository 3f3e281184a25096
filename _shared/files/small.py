"""Small text files as editors save them."""

import json
import sys
from pathlib import Path
from typing import Any

from ..errors import Unreadable, WrongCall
from .decoding import decode

MAX_BYTES = 10_000_000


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
