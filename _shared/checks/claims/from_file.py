"""Claims as JSON lines."""

from collections.abc import Iterator, Sequence
from typing import Any

from ... import times
from ...files.inputs import InputFile, Skipped
from ...files.json_stream import json_documents
from .records import Claim

_SUBJECTS = {"file": "path", "row": "table", "message": "check"}
_OWN_KEYS = {"kind", "type", "check", "time", "timestamp", "after", "run", "thread_id", "values"}


def read_claims(files: Sequence[InputFile], skipped: Skipped) -> Iterator[Claim]:
    for file in files:
        with file.open(skipped) as raw:
            for line, document in json_documents(file, file.lines(raw), skipped):
                for item in document if isinstance(document, list) else [document]:
                    try:
                        yield _claim(item, f"{file.name}:{line}")
                    except ValueError as error:
                        skipped.add(str(error), f"{file.name}:{line}")


def kind_of(item: Any) -> str | None:
    if not isinstance(item, dict) or item.keys() & {"tool", "tool_name", "role"}:
        return None
    named = item.get("kind") or item.get("type")
    return next((kind for kind, key in _SUBJECTS.items() if named == kind or (named is None and key in item)), None)


def _claim(item: Any, origin: str) -> Claim:
    if (kind := kind_of(item)) is None:
        raise ValueError("lines that are no claim of a file, a row or a message")
    subject = item.get(_SUBJECTS[kind], "message" if kind == "message" else None)
    key = item.get("key", {"id": item["id"]} if kind == "row" and "id" in item else {})
    values = item.get(
        "values", {name: it for name, it in item.items() if name not in _OWN_KEYS} if kind == "message" else {}
    )
    operation = str(item.get("operation", "write")).lower()
    if not (isinstance(subject, str) and subject and isinstance(key, dict) and isinstance(values, dict)):
        raise ValueError(f"claims with no {_SUBJECTS[kind]}, or whose key or values are not objects")
    if operation not in ("write", "insert", "update", "delete"):
        raise ValueError("claims whose operation is not write, insert, update or delete")
    spelled = item.get("time", item.get("timestamp")), item.get("after")
    time, after = (times.aware(found) if (found := times.stored_time(it)) else None for it in spelled)
    if (spelled[0] and not time) or (spelled[1] and not after):
        raise ValueError("claims whose time is neither ISO nor an epoch time")
    run = item.get("run", item.get("thread_id"))
    return Claim(
        kind, subject, operation, key, values, time, after, item.get("empty") is True, run and str(run), origin
    )
