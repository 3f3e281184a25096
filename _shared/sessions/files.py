"""Sessions that are kept in files, each known by its path or by its start."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..events.coverage import Ability, Coverage
from ..files.decoding import unicode_in
from ..files.inputs import InputFile, Skipped
from ..files.json_stream import json_documents
from ..times import from_epoch
from . import openai_agents, pydantic_ai, strands
from .session import Decoder, Listing, Session
from .tables import newest_first

Documents = Sequence[tuple[Path, Any]]
_HEAD = 65536


@dataclass(frozen=True)
class _Form:
    runtime: str
    can_tell: frozenset[Ability]
    cannot_tell: str
    new_decoder: Callable[[], Decoder]
    session_of: Callable[[InputFile, Callable[[], bytes]], str | None]
    add: Callable[[Session, Documents, Decoder], None]


def _stem_if(holds: Callable[[bytes], bool]) -> Callable[[InputFile, Callable[[], bytes]], str | None]:
    def session_of(file: InputFile, head: Callable[[], bytes]) -> str | None:
        name = Path(file.name).name.removesuffix(".gz").removesuffix(".zst")
        return Path(name).stem.removeprefix("run_state.") if holds(head()) else None

    return session_of


_FORMS = (
    _Form(
        strands.RUNTIME,
        strands.CAN_TELL,
        strands.CANNOT_TELL,
        strands.new_decoder,
        session_of=lambda file, _: strands.session_of(file.path),
        add=strands.add_files,
    ),
    _Form(
        pydantic_ai.RUNTIME,
        pydantic_ai.CAN_TELL,
        pydantic_ai.CANNOT_TELL,
        pydantic_ai.new_decoder,
        session_of=_stem_if(pydantic_ai.holds_messages),
        add=lambda session, documents, decoder: pydantic_ai.add_lists(session, (one for _, one in documents), decoder),
    ),
    _Form(
        openai_agents.RUNTIME,
        frozenset({Ability.INTERRUPTS}),
        "a RunState holds one run, with no times",
        Decoder,
        session_of=_stem_if(openai_agents.is_run_state),
        add=lambda session, documents, _: openai_agents.read_run_state(session, documents[-1][1]),
    ),
)


class Store:
    label = "files"
    is_filtered = False

    def __init__(self, form: _Form, files: dict[str, list[InputFile]]) -> None:
        self.form = form
        self.files = files
        self.runtime = form.runtime
        self.names: list[str] = []
        self.can_tell = form.can_tell
        self.cannot_tell = form.cannot_tell
        self.decoder = form.new_decoder()

    def threads(self) -> Listing:
        """By when their files were last written."""
        written = {name: max(file.path.stat().st_mtime for file in files) for name, files in self.files.items()}
        return newest_first([(name, from_epoch(time)) for name, time in written.items()])

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        for thread_id in thread_ids:
            session = Session(thread_id, coverage)
            documents = [pair for file in self.files[thread_id] for pair in _documents(file, coverage.skipped)]
            with session.being_read():
                self.form.add(session, documents, self.decoder)
            yield session


def sort_out(files: Sequence[InputFile]) -> tuple[list[Store], list[InputFile]]:
    """The stores that some of the files make up, and the other files."""
    found: dict[_Form, dict[str, list[InputFile]]] = defaultdict(lambda: defaultdict(list))
    others = []
    for file in files:
        head = functools.cache(functools.partial(_head, file))
        for form in _FORMS:
            if (thread_id := form.session_of(file, head)) is not None:
                found[form][thread_id].append(file)
                break
        else:
            others.append(file)
    return [Store(form, dict(sessions)) for form, sessions in found.items()], others


def _head(file: InputFile) -> bytes:
    with file.open(Skipped()) as stream:
        return unicode_in(stream.read(_HEAD)).encode(errors="replace")


def _documents(file: InputFile, skipped: Skipped) -> Documents:
    with file.open(skipped) as stream:
        return [(file.path, document) for _, document in json_documents(file, file.lines(stream), skipped)]
