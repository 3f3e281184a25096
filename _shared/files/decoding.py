"""The one place where the bytes of a user's file become text."""

import json

from ..errors import Unreadable

NOT_TEXT_REMEDY = "save it as UTF-8"


def encoding_of(head: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    return json.detect_encoding(head)


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        cause = f"{name} is not UTF-8 or UTF-16 text: it has the byte 0x{error.object[error.start]:02x}"
        raise Unreadable(cause, NOT_TEXT_REMEDY) from None
