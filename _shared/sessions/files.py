"""Sessions that are kept in files, each known by its path or by its start."""

import contextlib
import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..events.coverage import Ability, Coverage
from ..files.decoding import unicode_in
from ..files.inputs import InputFile, Skipped
from ..files.json_stream import json_documents
from ..times import from_epoch
from . import openai_agents, pydantic_ai, strands
from .pydantic_ai_histories import add_histories
from .runs import Ends
from .session import Decoder, Listing, Session
from .tables import newest_first

Documents = Sequence[tuple[Path, Any]]
Head = Callable[[], bytes]
_HEAD = 65536


@dataclass(frozen=True)
class _Form:
    runtime: str
    can_tell: frozenset[Ability]
    cannot_tell: str
    new_decoder: Callable[[], Decoder]
    sessions_in: Callable[[InputFile, Head], Sequence[str]]
    split: Callable[[InputFile, list[Any]], Mapping[str, Sequence[Any]]]  # a file's documents, by session
    add: Callable[[Session, Documents, Decoder], None]
    ends: Ends = Ends.AT_A_RESULT_TOO


def _stem(file: InputFile) -> str:
    name = Path(file.name).name.removesuffix(".gz").removesuffix(".zst")
    return Path(name).stem.removeprefix("run_state.")


def _conversations(file: InputFile, head: Head) -> list[str]:
    """A trace or a log may hold Pydantic AI's messages too, deeper in its documents."""
    if pydantic_ai.holds_messages(head()):
        return [_stem(file)]
    if not pydantic_ai.may_hold_conversations(head()):
        return []
    with contextlib.closing(_documents(file, Skipped())) as documents:
        if not pydantic_ai.is_conversation(first := next(documents, None)):
            return []
        with Skipped().if_damaged("files", file.name):
            return list(pydantic_ai.conversations_in([first, *documents], _stem(file)))
    return [_stem(file)]


_FORMS = (
    _Form(
        strands.RUNTIME,
        strands.CAN_TELL,
        strands.CANNOT_TELL,
        strands.new_decoder,
        sessions_in=lambda file, _: strands.sessions_of(file.path),
        split=lambda file, documents: dict.fromkeys(strands.sessions_of(file.path), documents),
        add=strands.add_files,
        ends=Ends.AT_A_REPLY,
    ),
    _Form(
        pydantic_ai.RUNTIME,
        pydantic_ai.CAN_TELL,
        pydantic_ai.CANNOT_TELL,
        pydantic_ai.new_decoder,
        sessions_in=_conversations,
        split=lambda file, documents: pydantic_ai.conversations_in(documents, _stem(file)),
        add=lambda session, documents, decoder: add_histories(session, (one for _, one in documents), decoder),
    ),
    _Form(
        openai_agents.RUNTIME,
        frozenset({Ability.INTERRUPTS}),
        "a RunState holds one run, with no times",
        Decoder,
        sessions_in=lambda file, head: [_stem(file)] if openai_agents.is_run_state(head()) else [],
        split=lambda file, documents: {_stem(file): documents},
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

    def versions(self, thread_ids: Sequence[str]) -> dict[str, object]:
        version_of = functools.cache(_version_of)
        return {name: [*map(version_of, self.files[name])] for name in thread_ids if name in self.files}

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        parsed = functools.lru_cache(maxsize=2)(self._parsed)  # a file of many sessions is parsed once
        for thread_id in (name for name in thread_ids if name in self.files):
            session = Session(thread_id, coverage, self.form.ends)
            with session.being_read():
                documents = []
                for file in self.files[thread_id]:
                    sessions, skipped = parsed(file)
                    coverage.skipped.update(skipped)
                    documents += [(file.path, one) for one in sessions.get(thread_id, ())]
                self.form.add(session, documents, self.decoder)
            yield session

    def _parsed(self, file: InputFile) -> tuple[Mapping[str, Sequence[Any]], Skipped]:
        """Its sessions, and the doubts of each. What was skipped may have been any one's."""
        skipped = Skipped()
        sessions = self.form.split(file, list(_documents(file, skipped)))
        if len(sessions) <= 1:
            return sessions, skipped
        of_each = Skipped()
        for doubt in skipped.found.values():
            of_each.add(f"parts of sessions whose file has {doubt.reason}", doubt.first, loses_data=doubt.loses_data)
        return sessions, of_each


def sort_out(files: Sequence[InputFile]) -> tuple[list[Store], list[InputFile]]:
    """The stores that some of the files make up, and the other files."""
    found: dict[_Form, dict[str, list[InputFile]]] = defaultdict(lambda: defaultdict(list))
    others = []
    for file in files:
        head = functools.cache(functools.partial(_head, file))
        for form in _FORMS:
            if thread_ids := form.sessions_in(file, head):
                for thread_id in thread_ids:
                    found[form][thread_id].append(file)
                break
        else:
            others.append(file)
    return [Store(form, dict(sessions)) for form, sessions in found.items()], others


def _version_of(file: InputFile) -> object:
    skipped = Skipped()
    with file.open(skipped) as stream:
        return file.name, hashlib.file_digest(stream, "sha256").hexdigest(), skipped.lines()


def _head(file: InputFile) -> bytes:
    with file.open(Skipped()) as stream:
        return unicode_in(stream.read(_HEAD)).encode(errors="replace")


def _documents(file: InputFile, skipped: Skipped) -> Generator[Any, None, None]:
    with file.open(skipped) as stream:
        for _, document in json_documents(file, file.lines(stream), skipped):
            yield document
