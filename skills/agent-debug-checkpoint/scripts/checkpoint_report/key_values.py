"""--key: one value in full, or briefly at several checkpoints."""

from collections.abc import Iterator, Sequence

from _shared.checkpoints.records import Checkpoint
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.text import VALUE_WIDTH, counted, shell_word
from _shared.display.values import Record, Secret, Stored, fields_of
from _shared.display.wording import Line, Pair, Text, Verbatim
from _shared.events.histories import is_conversation
from _shared.events.previews import Brief, MessageLine

from . import key_paths
from .phrases import id_and_step, title

_FULL_WIDTH = 4000
_MOST_ITEMS = 3000  # more than the longest report has room for


def report(checkpoints: Sequence[Checkpoint], path: str, *, show_secrets: bool) -> Report:
    values = [value_at(checkpoint, path, show_secrets=show_secrets) for checkpoint in checkpoints]
    sections = [
        Section(
            title(checkpoint), [Field("id", id_and_step(checkpoint)), *_parts(path, found, in_full=len(values) == 1)]
        )
        for checkpoint, found in zip(checkpoints, values, strict=True)
    ]
    rows = Rows(sections, noun="more checkpoints")
    return Report({"key": path, "checkpoints": values}, [rows], check_code=0 if values[0]["found"] else 1)


def value_at(checkpoint: Checkpoint, path: str, *, show_secrets: bool) -> Record:
    """A `Lookup`'s fields, and the checkpoint's."""
    found = Record(id=checkpoint.id, step=checkpoint.step, created_at=checkpoint.time)
    found.update(vars(key_paths.look_up(checkpoint, path, show_secrets=show_secrets)))
    if show_secrets and isinstance(found["value"], Secret):
        found["value"] = found["value"].value
    return found


def _parts(path: str, found: Record, *, in_full: bool) -> Iterator[Part]:
    value = found["value"]
    if not found["found"]:
        yield Field(Verbatim(path), found["storage"])
    elif in_full and isinstance(value, list) and value:
        yield Field(Verbatim(path), counted(len(value), "item"))
        items = map(MessageLine, value[:_MOST_ITEMS]) if is_conversation(value) else value[:_MOST_ITEMS]
        yield _inside(
            [Text("  [{}] {!r}", index, item) for index, item in enumerate(items)], len(value), f"{path}[-20:]"
        )
    elif in_full and (fields := fields_of(value)):
        kind = value.class_name if isinstance(value, Stored) else "dict"
        yield Field(Verbatim(path), Text("{}, {}", kind, counted(len(fields), "key")))
        rows = [Text("  {}", Pair(key, item, VALUE_WIDTH, ": ")) for key, item in fields.items()]
        yield _inside(rows, len(rows), f"{path}.NAME")
    else:
        width = _FULL_WIDTH if in_full else VALUE_WIDTH
        yield Field(Verbatim(path), Brief(value, width))
        if not is_conversation(value) and len(repr(value)) > width:
            yield Text("more: --json has all of it, and --key {} a part", Verbatim(shell_word(f"{path}[3000:6000]")))
    if found["note"]:
        yield Field("note", found["note"])


def _inside(rows: Sequence[Part], total: int, narrower: str) -> Rows:
    """Here --limit counts checkpoints, so it is not the way to more."""

    def gap(places: range, _: str) -> Line:
        key = Verbatim(shell_word(narrower))
        return Text("… {:,} more lines; narrow it, as with --key {}, or use --json", len(places), key)

    return Rows(rows, total, gap=gap)
