"""A claim and its verdict. A claim is untrusted: it supplies values, and never SQL or a command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from ...display.wording import Line


class Status(StrEnum):
    CONTRADICTED = "contradicted"
    UNVERIFIABLE = "unverifiable"
    CONFIRMED = "confirmed"


class Reason(StrEnum):
    """Why a learned link did not confirm a call."""

    NO_ROW = auto()
    NO_CHANGE = auto()
    NOT_DELETED = auto()
    OTHER_STATE = auto()
    TOO_MANY = auto()
    CHANGED_LATER = auto()
    NOT_YET = auto()
    WEAK_LINK = auto()
    NO_SIGN = auto()
    MAY_BE_IDLE = auto()


REASON_WORDS = {  # between a tool and a table
    Reason.NO_ROW: "succeeded, and there is no row in",
    Reason.NO_CHANGE: "succeeded, and changed no row of",
    Reason.NOT_DELETED: "succeeded, and left the row in",
    Reason.OTHER_STATE: "had a row unlike the others in",
    Reason.TOO_MANY: "changed far more rows than it names in",
    Reason.CHANGED_LATER: "had a row that was changed later in",
    Reason.NOT_YET: "had a row that may still move on in",
    Reason.WEAK_LINK: "had only a weak link to",
    Reason.NO_SIGN: "left no sign in the row of",
    Reason.MAY_BE_IDLE: "changed no row of",
    None: "wrote",
}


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
    tool: str | None = None  # of a call that a learned link makes a claim of
    seq: int | None = None  # that call's, in its thread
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
    evidence: Line
    reason: Reason | None = None
