"""The JSON documents in a file: one, one a line, or indented ones among other output."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from .inputs import InputFile, Skipped

DAMAGED = "cut or damaged JSON"
OTHER_TEXT = "lines that are not JSON"

_decode_at = json.JSONDecoder().raw_decode
_VISIBLE = re.compile(r"[^\s,\x1e\ufeff]")
_NOT_JSON = re.compile(r'\{ *[^\s"]')  # such as a printed Python dict
_LOG_PREFIX = re.compile(r"^[\w.-]+ +\| ", re.MULTILINE)  # as `docker compose logs` writes


def json_documents(
    file: InputFile,
    lines: Iterator[str],
    skipped: Skipped,
    keep: Callable[[bytes], bool] | None = None,
    before: int = 0,
    is_enough: Callable[[], bool] | None = None,
) -> Iterator[tuple[int, Any]]:
    """Each object or array, with its line. One on a line of its own is not parsed if `keep` turns it down.

    `before` lines of the file were read earlier. `is_enough` is asked wherever a later reading could go on.
    """
    number = before
    while not (is_enough and is_enough()) and (line := next(lines, None)) is not None:
        number += 1
        if keep and line.startswith("{") and line.endswith("}\n") and not keep(line.encode()):
            continue
        try:
            document, end = _decode_at(line)
            is_the_whole_line = line[end:] in ("\n", "") and type(document) is dict
        except (ValueError, RecursionError):
            is_the_whole_line = False
        if is_the_whole_line:
            yield number, document
        else:
            number = yield from _loose_documents(file, _without_prefixes(line), lines, number, skipped)


def parsed(value: Any) -> Any:
    """The object or array that a string spells; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _loose_documents(
    file: InputFile, text: str, lines: Iterator[str], number: int, skipped: Skipped
) -> Generator[tuple[int, Any], None, int]:
    """Reads on until no document is open at the end of a line, and returns the number of that line."""
    counted = position = 0
    while found := _VISIBLE.search(text, position):
        start = position = found.start()
        number += text.count("\n", counted, start)
        counted = start
        line_end = text.find("\n", start) + 1 or len(text)
        if text[start] not in "{[" or not re.match(r"\{|\[\s*([{\[\]]|$)", text[start : start + 200]):
            start = text.find("{", start, line_end)  # after a logger's prefix
        try:
            if start >= 0:
                document, position = _decode_at(text, start)
                yield number, document
                continue
        except (ValueError, RecursionError) as error:
            stopped = getattr(error, "pos", start)
            # A string cannot span lines, so a failure before the end of the text is final.
            if not text[stopped : stopped + 4096].strip() and (more := _more(file, lines, len(text) - position)):
                text = text[position:] + more
                counted = position = 0
                continue
        is_damaged = start == position and not _NOT_JSON.match(text, start)
        is_being_written = number > 1 and not text.endswith("\n") and line_end == len(text)
        loses_data = is_damaged and not is_being_written
        skipped.add(DAMAGED if is_damaged else OTHER_TEXT, f"{file.name}:{number}", loses_data=loses_data)
        position = (text.find("\n{", position) + 1 or len(text)) if is_damaged else line_end
    return number + text.count("\n", counted, len(text) - 1)


def _more(file: InputFile, lines: Iterator[str], held: int) -> str:
    """Several times what is held, so that a long document is not parsed over and over."""
    taken = []
    size = 0
    for line in lines:
        taken.append(line)
        size += len(line)
        if held > file.limit:
            raise file.too_large()
        if size > 3 * held or held + size > file.limit:
            break
    return _without_prefixes("".join(taken))


def _without_prefixes(text: str) -> str:
    return _LOG_PREFIX.sub("", text) if " | " in text[:200] else text
