"""A claim and its verdict. A claim is untrusted: it supplies values, and never SQL or a command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    CONTRADICTED = "contradicted"
    UNVERIFIABLE = "unverifiable"
    CONFIRMED = "confirmed"


@dataclass(frozen=True)
class Claim:
    kind: str  # file, row or message
    subject: str  # a path, a table, or the name of a check in the settings
    operation: str = "write"  # or insert, update or delete; for a file, move
    key: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    time: datetime | None = None  # when it was claimed
    after: datetime | None = None  # when the work began, if that is known
    may_be_empty: bool = False
    run: str | None = None
    origin: str = ""
    may_be_virtual: bool = False  # the tool's paths need not be this host's
    turn_began: datetime | None = None  # an answer speaks of its whole turn
    may_be_old: bool = False  # "it is stored in X" may only describe
    may_be_gone: bool = False  # a later command moves or removes something of its name
    may_be_elsewhere: bool = False  # its sentence, or a call with no rule, gives it a place that is no path
    told_in: str = "file"  # a file of claims, a call, an answer or a note
    written_with: tuple[str, ...] = ()  # a few other paths that its thread wrote
    rows: int | None = None  # as a statement's result reports them


@dataclass(frozen=True)
class Checked:
    claim: Claim
    status: Status
    evidence: str
