"""Large files as people have them: compressed, in UTF-16, in folders, on stdin. They are streamed, within limits."""

import contextlib
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..display.text import byte_size
from ..errors import DAMAGE, NoEvents, NoFile, Unreadable, WrongCall, describe, require
from .decoding import CodePage, is_unicode, opened_as_text

MAX_RECORD_MB = 512
MAX_EXPANSION = 300
GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_BUFFER = 1 << 20
_ZSTD_STEP = 1 << 9  # four bytes of zstd can stand for 128 kB


@dataclass(frozen=True)
class Doubt:
    """Something that was skipped, hidden or not understood."""

    reason: str
    loses_data: bool  # what was skipped may have held the very thing that is looked for
    first: str
    count: int = 1

    def __str__(self) -> str:
        return f"{self.reason}: {self.count:,} (first at {self.first})"


@dataclass
class Skipped:
    """What a reader passed over: for each reason, how often and where first."""

    found: dict[str, Doubt] = field(default_factory=dict)

    def add(self, reason: str, where: str, count: int = 1, *, loses_data: bool = True) -> None:
        earlier = self.found.get(reason) or Doubt(reason, loses_data, where, count=0)
        self.found[reason] = Doubt(reason, earlier.loses_data or loses_data, earlier.first, earlier.count + count)

    def add_doubts(self, doubts: Iterable[Doubt]) -> None:
        for doubt in doubts:
            self.add(doubt.reason, doubt.first, doubt.count, loses_data=doubt.loses_data)

    @contextlib.contextmanager
    def if_damaged(self, what: str, where: str) -> Iterator[None]:
        """Around the reading of one item, so that it costs one line and not the report."""
        try:
            yield
        except DAMAGE as error:
            self.add_damaged(what, where, error)

    def add_damaged(self, what: str, where: str, error: Exception) -> None:
        if os.environ.get("AGENT_DEBUG_TRACEBACK"):  # the fault may be ours
            raise error
        self.add(f"{what} that are damaged", f"{where}: {describe(error)[:200]}")

    def update(self, other: "Skipped") -> None:
        self.add_doubts(other.found.values())

    def lost(self) -> list[Doubt]:
        return [skip for skip in self.found.values() if skip.loses_data]

    def lines(self) -> list[str]:
        return [str(skip) for skip in sorted(self.found.values(), key=lambda skip: not skip.loses_data)]


@dataclass(frozen=True)
class InputFile:
    name: str  # as the user would write it
    path: Path
    limit: int  # bytes of one frame, or characters of one line or document
    spool: IO[bytes] | None = None  # a pipe's content, so that it can be read twice

    @contextlib.contextmanager
    def open(self, skipped: Skipped) -> Iterator[io.BufferedReader]:
        """Decompressed. `lines` reads it as text."""
        with self.open_as_stored() as file:
            yield self._decompressed(file, skipped)

    @contextlib.contextmanager
    def open_as_stored(self) -> Iterator["io.BufferedReader[Any]"]:
        try:
            raw = io.FileIO(self.spool.fileno(), closefd=False) if self.spool else io.FileIO(self.path)
            with io.BufferedReader(raw, _BUFFER) as file:
                file.seek(0)
                yield file
        except OSError as error:
            raise Unreadable(
                f"cannot read {self.name}: {error.strerror}", "check the path and its permissions"
            ) from None

    def lines(self, stream: io.BufferedReader, on_guess: Callable[[str], None] = lambda name: None) -> Iterator[str]:
        """`on_guess` is told the code page, if there are lines that are not Unicode."""
        text = opened_as_text(stream)
        code_page = CodePage(on_guess)
        while line := self._line(text):
            if is_unicode(line):
                yield line
            else:  # a code page is guessed from much
                block = line + text.read(_BUFFER) + self._line(text)
                yield from io.StringIO(code_page.read(block))

    def _line(self, text: IO[str]) -> str:
        line = text.readline(self.limit + 1)
        if len(line) > self.limit:
            raise self.too_large()
        return line

    def too_large(self) -> Unreadable:
        return Unreadable(
            f"{self.name} holds a line, document or frame of over {byte_size(self.limit)}",
            "if the file is sound and there is memory for it, raise --max-mb",
        )

    def _decompressed(self, file: "io.BufferedReader[Any]", skipped: Skipped) -> io.BufferedReader:
        head = file.peek(4)
        if not head.startswith((GZIP, ZSTD)):
            return file
        room = max(self.limit, MAX_EXPANSION * os.fstat(file.fileno()).st_size)

        def pieces() -> Iterator[bytes]:
            size = 0
            for piece in expand(file, head, lambda: skipped.add("cut or damaged compressed data", self.name)):
                size += len(piece)
                if size > room:
                    raise Unreadable(
                        f"{self.name} expands past the limit of {byte_size(room)}",
                        "if the file is sound, raise --max-mb or decompress it first",
                    )
                yield piece

        return io.BufferedReader(_Pieces(pieces()), _BUFFER)


def find_files(names: Sequence[str], base: Path, max_mb: int = MAX_RECORD_MB) -> list[InputFile]:
    """`-` is stdin; a folder stands for the files in and below it, but for hidden ones."""
    found: dict[Path, InputFile] = {}
    limit = max_mb * 10**6
    for name in names:
        path = base / os.path.expanduser(name)
        try:
            if name == "-":
                found[path] = InputFile("stdin", path, limit, _spooled(sys.stdin.buffer))
            elif path.is_dir():
                inside = [file.relative_to(path) for file in _files_under(path)]
                if not inside:
                    raise NoEvents(f"the folder {name} holds no files", "check the path")
                for file in inside:
                    found.setdefault((path / file).resolve(), InputFile(str(name / file), path / file, limit))
            elif path.is_file():
                if len(names) == 1:  # among others, it is skipped like any file that is not known
                    _refuse_database(name, path)
                found.setdefault(path.resolve(), InputFile(name, path, limit))
            else:
                with path.open("rb") as pipe:
                    found[path] = InputFile(name, path, limit, _spooled(pipe))
        except FileNotFoundError:
            raise NoFile(f"there is no file {path}", "check the path") from None
        except OSError as error:
            raise Unreadable(f"cannot read {error.filename}: {error.strerror}", "check its permissions") from None
    return list(found.values())


def expand(file: IO[bytes], head: bytes, on_damage: Callable[[], None]) -> Iterator[bytes]:
    """Gzip members or zstd frames, one after another, as far as they are sound."""
    try:
        yield from _gzip_pieces(file) if head.startswith(GZIP) else _zstd_pieces(file)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        on_damage()


def _gzip_pieces(file: IO[bytes]) -> Iterator[bytes]:
    with gzip.open(file) as members:
        yield from iter(members.read1, b"")


def _zstd_pieces(file: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, since zstandard's own reader takes a cut frame for the end of the file."""
    zstandard = require("zstandard", "zstandard")
    frame = None
    data = b""
    with contextlib.suppress(zstandard.ZstdError):
        while data := data or file.read(_ZSTD_STEP):
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data = frame.unused_data
            if frame.eof:
                frame = None
    if frame is not None:
        raise EOFError


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces = pieces
        self.rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, so that one `peek` sees enough to tell the format."""
        filled = 0
        while filled < len(buffer):
            if not self.rest:
                if (piece := next(self.pieces, None)) is None:
                    break
                self.rest = memoryview(piece)
            size = min(len(buffer) - filled, len(self.rest))
            buffer[filled : filled + size] = self.rest[:size]
            self.rest = self.rest[size:]
            filled += size
        return filled


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _refuse_database(name: str, path: Path) -> None:
    if is_sqlite(path):
        raise WrongCall(f"{name} is a SQLite database, and not a log or a trace", "give it to --db, not to --file")


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(parent, name)).is_file())


def _spooled(pipe: IO[bytes]) -> IO[bytes]:
    import tempfile

    spool = tempfile.TemporaryFile()  # noqa: SIM115 - it has no name, and lives as long as the command
    shutil.copyfileobj(pipe, spool)
    spool.flush()
    return spool
