"""Files in pieces of a few lines. A piece is parsed only if it is new, or if a thread in it is asked for.

A piece is known again by its bytes, its place, and the state in which its reader begins it. So a file that has grown
costs its last piece and the new ones, and no other change can pass unseen. docs/logs.md lists the formats.
"""

import hashlib
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from ..databases.temporary import Blobs
from ..errors import Unreadable
from ..files.decoding import plain_line
from ..files.inputs import InputFile
from .coverage import Coverage
from .threads import Memory, digest_of

PIECE_BYTES = 16_000
_BUFFER = 1 << 20
_PAGE = 1000  # items
_PLACE = re.compile(r"""[^'":]*(:\d+)?[^'":]*""")  # what was stored follows a colon, or stands in quotes
_QUOTATION = re.compile(r"""(?<!\w)['"](?![a-z_.-]{1,24}['"])""")  # of more than the name of a kind or a status


class NotInPieces(Exception):
    """Only a reading from the start gives these files exactly."""


class _NotPlainText(Exception):
    pass


class Lines:
    """From the start of a piece. Its reader stops once it `is_full`, at the end of a record."""

    def __init__(self, file: InputFile, stream: IO[bytes], start: int, end: int, before: int) -> None:
        stream.seek(start)
        self.before = before
        self.count = 0
        self.size = 0
        self.digest = hashlib.sha256()
        self._stream = stream
        self._most = end - start  # the file may grow meanwhile
        self._limit = file.limit

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        data = self._stream.readline(min(self._most - self.size, self._limit + 1))
        if not data:
            raise StopIteration
        line = plain_line(data, is_first=not (self.before or self.count))
        if not line or len(data) > self._limit:
            raise _NotPlainText
        self.count += 1
        self.size += len(data)
        self.digest.update(data)
        return line

    def is_full(self) -> bool:
        return self.size >= PIECE_BYTES


class Parsed(NamedTuple):
    notes: Any  # what the reader found beside the items
    may_be_kept: bool  # the notes and the state hold no stored text
    state: Any = None  # in which the next piece begins


Add = Callable[[str, Any], None]  # an item, under the id of its thread or trace
Parse = Callable[[InputFile, Lines | None, Any, Add], Parsed]  # without lines, it reads the whole file


@dataclass(frozen=True, slots=True)
class _Piece:
    id: str
    file: str
    start: int
    size: int
    before: int  # lines
    lines: int | None  # None for a file that is read whole
    is_last: bool  # so its last record may be half written
    digest: bytes
    state: Any
    keys: tuple[str, ...]
    parsed: Parsed


class Summaries:
    """For each key, a value that holds no stored text. It is made again when what it was made from changes."""

    def __init__(self, kept: dict[str, tuple[Any, Any]]) -> None:
        self._kept = kept
        self.current: dict[str, tuple[Any, Any]] = {}

    def get(self, key: str, made_from: Any) -> Any:
        earlier, value = self._kept.get(key, (None, None))
        return value if earlier == made_from else None

    def keep(self, key: str, made_from: Any, value: Any) -> None:
        self.current[key] = made_from, value

    def have_changed(self) -> bool:
        return self.current != self._kept


class Pieces:
    def __init__(self, memory: Memory, name: str, settings: Any, parse: Parse) -> None:
        """`settings` are all else by which `parse` goes."""
        self._memory = memory
        self._name = name
        self._settings = digest_of(settings)
        self._parse = parse
        pieces, summaries = recalled(memory, name, self._settings) or ([], {})
        self._kept: dict[tuple[str, int], _Piece] = {(piece.file, piece.start): piece for piece in pieces}
        self.summaries = Summaries(summaries)
        self.by_key: dict[str, list[str]] = defaultdict(list)  # the ids of its pieces; keys in the order first met
        self._pieces: dict[str, _Piece] = {}
        self._files: dict[str, InputFile] = {}
        self._blobs = Blobs()
        self._places: dict[str, dict[str, list[tuple[int, int]]]] = {}  # of the items, by piece and key

    def read(self, file: InputFile, state: Any = None, *, has_lines: bool = True) -> list[Parsed]:
        if file.spool or file.name in self._files:
            raise NotInPieces
        self._files[file.name] = file
        with file.open_as_stored() as stream:
            size = os.fstat(stream.fileno()).st_size
            try:
                pieces = list(self._cut(file, stream, size, state, has_lines))
            except _NotPlainText:
                pieces = list(self._cut(file, stream, size, state, has_lines=False))
        for piece in pieces:
            self._pieces[piece.id] = piece
            for key in piece.keys:
                self.by_key[key].append(piece.id)
        return [piece.parsed for piece in pieces]

    def items(self, key: str) -> Iterator[Any]:
        """It loads only what this process has pickled."""
        for piece_id in self.by_key[key]:
            if piece_id not in self._places:
                self._parse_again(self._pieces[piece_id])
            for place in self._places[piece_id][key]:
                yield from pickle.loads(self._blobs.get(*place))

    def save(self) -> None:
        """Only what the files hold now."""
        pieces = [piece for piece in self._pieces.values() if piece.parsed.may_be_kept]
        if pieces != list(self._kept.values()) or self.summaries.have_changed():
            self._memory.remember(self._name, (self._settings, (pieces, self.summaries.current)))

    def _cut(self, file: InputFile, stream: IO[bytes], size: int, state: Any, has_lines: bool) -> Iterator[_Piece]:
        start = before = 0
        while start < size:
            piece = self._kept.get((file.name, start))
            is_known = (
                piece is not None
                and (piece.before, piece.state, piece.is_last) == (before, state, start + piece.size == size)
                and (has_lines or piece.lines is None)
                and piece.digest == digest_of_bytes(stream, start, piece.size)
            )
            if piece is None or not is_known:
                piece = self._parsed(file, stream, start, size, before if has_lines else None, state)
            if not piece.size:
                raise _changed(file)
            yield piece
            start += piece.size
            before += piece.lines or 0
            state = piece.parsed.state

    def _parse_again(self, piece: _Piece) -> None:
        file = self._files[piece.file]
        with file.open_as_stored() as stream:
            is_whole = piece.lines is None
            end = os.fstat(stream.fileno()).st_size if is_whole else piece.start + piece.size
            try:
                self._parsed(file, stream, piece.start, end, None if is_whole else piece.before, piece.state)
            except (NotInPieces, _NotPlainText):
                raise _changed(file) from None
        if piece.id not in self._places:
            raise _changed(file)

    def _parsed(
        self, file: InputFile, stream: IO[bytes], start: int, end: int, before: int | None, state: Any
    ) -> _Piece:
        """`before` is None to read the file whole."""
        items = _Items(self._blobs)
        if before is None:
            size, count, digest = end, None, digest_of_bytes(stream, 0, end)
            parsed = self._parse(file, None, state, items.add)
        else:
            lines = Lines(file, stream, start, end, before)
            parsed = self._parse(file, lines, state, items.add)
            size, count, digest = lines.size, lines.count, lines.digest.digest()
        items.write()
        piece_id = digest_of((file.name, before, digest, state))
        self._places[piece_id] = items.places
        is_last = start + size == end
        keys = tuple(items.places)
        return _Piece(piece_id, file.name, start, size, before or 0, count, is_last, digest, state, keys, parsed)


class _Items:
    """Of one piece. They wait on disk, as a piece may be a whole file."""

    def __init__(self, blobs: Blobs) -> None:
        self.places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._blobs = blobs
        self._page: dict[str, list[Any]] = defaultdict(list)
        self._count = 0

    def add(self, key: str, item: Any) -> None:
        self._page[key].append(item)
        self._count += 1
        if self._count % _PAGE == 0:
            self.write()

    def write(self) -> None:
        try:
            for key, items in self._page.items():
                self.places[key].append(self._blobs.add(pickle.dumps(items)))
        except RecursionError:
            raise NotInPieces from None
        self._page.clear()


def recalled(memory: Memory, name: str, settings: str) -> Any:
    """None if it was kept under other settings."""
    kept_under, value = memory.recall(name) or (None, None)
    return value if kept_under == settings else None


def forget(memory: Memory, name: str) -> None:
    if memory.recall(name) is not None:
        memory.remember(name, None)


def digest_of_bytes(stream: IO[bytes], start: int, size: int) -> bytes:
    digest = hashlib.sha256()
    stream.seek(start)
    while data := stream.read(min(size, _BUFFER)):
        digest.update(data)
        size -= len(data)
    return digest.digest()


def quotes_nothing(notes: Coverage) -> bool:
    """Whether they name only places, columns and kinds, so that a memory may hold them."""
    doubts = notes.skipped.found
    texts = (*doubts, *notes.lacks, *notes.remarks, notes.hidden or "")
    return all(_PLACE.fullmatch(doubt.first) for doubt in doubts.values()) and not any(map(_QUOTATION.search, texts))


def _changed(file: InputFile) -> Unreadable:
    return Unreadable(f"{file.name} was rewritten while it was read", "run the command again")
