"""The JSON documents in a file: one, one a line, or indented ones among other output."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any

from .inputs import InputFile, Skipped

DAMAGED = "cut or damaged JSON"
OTHER_TEXT = "lines that are not JSON"

_scan: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_VISIBLE = re.compile(r"[^\s,\x1e\ufeff]")
_NOT_JSON = re.compile(r'\{ *[^\s"]')  # such as a printed Python dict
_LOG_PREFIX = re.compile(r"^[\w.-]+ +\| ", re.MULTILINE)  # as `docker compose logs` writes


def json_documents(
    file: InputFile, stream: IO[bytes], skipped: Skipped, keep: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[int, Any]]:
    """Each object or array of an `as_text` stream, with its line.

    A document on a line of its own is not parsed if `keep` turns it down.
    """
    number = 0
    lines = file.lines(stream)
    for line in lines:
        number += 1
        if len(line) > file.limit:
            raise file.too_large()
        if keep and line.startswith(b"{") and line.endswith(b"}\n") and not keep(line):
            continue
        text = line.decode()
        if (document := _alone_on(text)) is not None:
            yield number, document
        else:
            number = yield from _loose_documents(file, _without_prefixes(text), lines, number, skipped)


def _alone_on(line: str) -> Any:
    """The object that is the whole line, as nearly all are; else None."""
    try:
        document, end = _scan(line, 0)
    except (ValueError, StopIteration, RecursionError):
        return None
    return document if isinstance(document, dict) and line[end:] in ("\n", "") else None


def parsed(value: Any) -> Any:
    """The object or array that a string spells; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _loose_documents(
    file: InputFile, text: str, lines: Iterator[bytes], number: int, skipped: Skipped
) -> Generator[tuple[int, Any], None, int]:
    """Reads on until no document is open at the end of a line, and returns the number of that line."""
    counted = position = 0
    while found := _VISIBLE.search(text, position):
        start = position = found.start()
        number, counted = number + text.count("\n", counted, start), start
        line_end = text.find("\n", start) + 1 or len(text)
        if text[start] not in "{[" or not re.match(r"\{|\[\s*([{\[\]]|$)", text[start : start + 200]):
            start = text.find("{", start, line_end)  # after a logger's prefix
        try:
            if start >= 0:
                document, position = _scan(text, start)
                yield number, document
                continue
        except (ValueError, StopIteration, RecursionError) as error:
            stopped = error.value if isinstance(error, StopIteration) else getattr(error, "pos", start)
            # A string cannot span lines, so a failure before the end of the text is final.
            if not text[stopped : stopped + 4096].strip() and (more := _more(file, lines, len(text) - position)):
                text, counted, position = text[position:] + more, 0, 0
                continue
        is_damaged = start == position and not _NOT_JSON.match(text, start)
        is_being_written = number > 1 and not text.endswith("\n") and line_end == len(text)
        loses_data = is_damaged and not is_being_written
        skipped.add(DAMAGED if is_damaged else OTHER_TEXT, f"{file.name}:{number}", loses_data=loses_data)
        position = (text.find("\n{", position) + 1 or len(text)) if is_damaged else line_end
    return number + text.count("\n", counted, len(text) - 1)


def _more(file: InputFile, lines: Iterator[bytes], held: int) -> str:
    """Several times what is held, so that a long document is not parsed over and over."""
    taken, size = [], 0
    for line in lines:
        taken.append(line)
        size += len(line)
        if held + size > file.limit and (held > file.limit or len(line) > file.limit):
            raise file.too_large()
        if size > 3 * held or held + size > file.limit:
            break
    return _without_prefixes(b"".join(taken).decode())


def _without_prefixes(text: str) -> str:
    return _LOG_PREFIX.sub("", text) if " | " in text[:200] else text
