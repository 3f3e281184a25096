"""The JSON documents in a file: one, one a line, or indented ones among other output."""

import io
import itertools
import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any

from .decoding import decode
from .inputs import InputFile, Skipped

DAMAGED = "cut or damaged JSON"
OTHER_TEXT = "lines that are not JSON"

_scan: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_BLOCK = 1 << 15
_LINE_ENDS = ("\n", "\r\n", "")
_VISIBLE = re.compile(r"[^\s,\x1e\ufeff]")
_NOT_JSON = re.compile(r'\{ *[^\s"]')  # such as a printed Python dict
_LOG_PREFIX = re.compile(r"^[\w.-]+ +\| ", re.MULTILINE)  # as `docker compose logs` writes


def json_documents(
    file: InputFile, stream: IO[bytes], skipped: Skipped, keep: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[int, Any]]:
    """Each object or array, with its line. A document on a line of its own is not parsed if `keep` turns it down."""
    number = 0
    while block := stream.read(0 if keep else _BLOCK) + stream.readline(file.limit + 1):
        lines = [block] if keep else io.BytesIO(block).readlines()
        if len(lines[-1]) > file.limit:
            raise file.too_large()
        if not keep and len(block) < 2 * _BLOCK and (objects := _one_a_line(lines)):
            yield from enumerate(objects, number + 1)
            number += len(lines)
        else:
            number = yield from _line_by_line(file, stream, iter(lines), number, skipped, keep)


def _one_a_line(lines: list[bytes]) -> list[Any] | None:
    """Short lines are parsed a fifth quicker together, since they then share their keys."""
    try:
        found = json.loads((b"[%b]" % b",".join(lines)).decode())
    except (ValueError, RecursionError):
        return None
    return found if len(found) == len(lines) and set(map(type, found)) == {dict} else None


def _line_by_line(
    file: InputFile,
    stream: IO[bytes],
    lines: Iterator[bytes],
    number: int,
    skipped: Skipped,
    keep: Callable[[bytes], bool] | None,
) -> Generator[tuple[int, Any], None, int]:
    """Returns the number of the last line read: one in the stream, if a document ran on into it."""
    for line in lines:
        number += 1
        if line[0] == 123:  # "{"
            if keep and line.endswith((b"}\n", b"}\r\n")) and not keep(line):
                continue
            try:
                text = line.decode()
                document, end = _scan(text, 0)
            except (ValueError, StopIteration, RecursionError):
                pass
            else:
                if text[end:] in _LINE_ENDS:
                    yield number, document
                    continue
        more = itertools.chain(lines, file.lines(stream))
        number = yield from _loose_documents(file, _text([line], f"{file.name}:{number}"), more, number, skipped)
    return number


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
    return _text(taken, file.name)


def _text(lines: list[bytes], where: str) -> str:
    data = b"".join(lines)
    # A line of other output may hold any bytes, and a line that was cut may end inside a character.
    is_whole_json = data.rstrip().endswith((b"}", b"]", b",", b'"')) and b"\0" not in data[:4]
    text = decode(data, where) if is_whole_json else data.decode(errors="replace")
    return _LOG_PREFIX.sub("", text) if " | " in text[:200] else text
