"""Each claim against the world. What cannot be looked at is unverifiable, never contradicted."""

import contextlib
import inspect
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from ... import times
from ...backend_imports import load, running, wait_for
from ...databases import connect_postgres
from ...databases.postgres import Postgres
from ...display.text import counted
from ...errors import SkillError
from ...settings import Backend, Setting, checked_table
from ..audit.discovery import open_log
from ..progress import MOST_NOTES, Note, progress_logs
from .files import FileChecks
from .from_activity import claims_in_notes
from .records import Checked, Claim, Status
from .rows import Finding, RowChecks

SETTINGS: dict[str, Any] = {"root": str, "within": str, "tools": dict, "checks": dict, "tables": list}
WITHIN = 900.0


@dataclass
class Noted:
    """What the progress tables gave."""

    claims: list[Claim] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class Checker:
    def __init__(
        self,
        backend: Backend,
        exits: contextlib.ExitStack,
        root: Path | None,
        within: float | None,
        since: datetime | None,
        role: str | None,
    ) -> None:
        self.backend, self.exits, self.since, self.role = backend, exits, since, role
        self.options = options = backend.table("claims", SETTINGS)
        self.root = root or backend.root / os.path.expanduser(options.get("root", ""))
        self.within = timedelta(seconds=within or times.setting_seconds(options.get("within"), "within") or WITHIN)
        self._files = FileChecks(self.root, self.within, is_root_named=bool(root or "root" in options))
        self.checks = {
            name: checked_table(Setting(check, f"claims.checks.{name}", backend.root), {"query": str, "function": str})
            for name, check in options.get("checks", {}).items()
        }

    def check(self, claim: Claim) -> Checked:
        start = self.start_of(claim)
        try:
            if claim.kind == "file":
                return Checked(claim, *self._files.check(claim, start))
            if claim.kind == "row":
                return Checked(claim, *self.rows.check(claim, start, claim.time and claim.time + self.within))
            return Checked(claim, *self._message(claim, start))
        except SkillError as error:
            if isinstance(rows := vars(self).get("_rows"), RowChecks):
                rows.database.release()
            return Checked(claim, Status.UNVERIFIABLE, error.cause)

    def start_of(self, claim: Claim) -> datetime | None:
        """The earliest that the write can have happened. A claim is recorded some time after it."""
        if claim.after or not claim.time:
            return claim.after or self.since
        return min(claim.time - self.within, claim.turn_began or claim.time)

    def noted(self, since: datetime | None, is_wanted: Callable[[Note], bool], *, may_scan: bool = False) -> Noted:
        """The claims in the progress tables. With no Postgres there are none."""
        noted = Noted()
        if isinstance(self._rows, SkillError):
            return noted
        database = self._rows.database
        try:
            for log in progress_logs(self.backend, database, may_scan=may_scan):
                notes = log.notes(since)
                wanted = list(filter(is_wanted, notes))
                noted.claims += claims_in_notes(wanted, log.name)
                if wanted:
                    noted.sources.append(f"{counted(len(wanted), 'note')} in {log.name}")
                if len(notes) == MOST_NOTES:
                    noted.sources.append(f"no note before {times.timestamp(notes[0].time)}")
        except SkillError as error:
            database.release()
            noted.doubts.append(f"progress notes were not read: {error.cause}")
        return noted

    @property
    def database(self) -> Postgres | None:
        return None if isinstance(self._rows, SkillError) else self._rows.database

    @property
    def rows(self) -> RowChecks:
        if isinstance(self._rows, SkillError):
            raise self._rows
        return self._rows

    @cached_property
    def _rows(self) -> RowChecks | SkillError:
        """The failure is kept too, so that a database that is down is waited for once."""
        try:
            database = connect_postgres(self.backend, self.exits)
        except SkillError as error:
            return error
        try:
            log = open_log(self.backend, database)
            if log:
                log.query("SELECT FROM {log} LIMIT 0")
            return RowChecks(database, log, self.role)
        except SkillError:  # the tables themselves may still be readable
            database.release()
            return RowChecks(database, None, self.role)

    def _message(self, claim: Claim, start: datetime | None) -> Finding:
        check = self.checks.get(claim.subject) or {}
        values: Mapping[str, Any] = {**claim.values, "since": start or datetime.fromtimestamp(0, UTC)}
        if "query" in check:
            bound = {name: json.dumps(it) if isinstance(it, dict) else it for name, it in values.items()}
            rows = self.rows.database.query(
                f"SELECT * FROM ({check['query'].strip().rstrip(';')}\n) found LIMIT 100", bound
            )
            is_no = len(rows) == 1 and len(rows[0]) == 1 and rows[0][0] in (False, None)  # EXISTS or count(*)
            if is_no or not rows:
                self.rows.database.require_current()
            gave = f"its query gave {rows[0][0] if is_no else counted(len(rows), 'row')}"
            return Status.CONFIRMED if rows and not is_no else Status.CONTRADICTED, gave
        if "function" not in check:
            return Status.UNVERIFIABLE, f"the settings have no query or function under claims.checks.{claim.subject}"
        function = load(self.backend, Setting(check["function"], f"claims.checks.{claim.subject}", self.backend.root))
        with running(self.backend, check["function"]):
            taken = inspect.signature(function).parameters
            # A claim may fill only what the function asks for, and not switch on one of its options.
            wanted = {name for name, it in taken.items() if it.default is it.empty or name == "since"}
            is_open = any(it.kind is it.VAR_KEYWORD for it in taken.values())
            answer = wait_for(
                function(
                    **{name: it for name, it in values.items() if name in wanted or (is_open and name not in taken)}
                )
            )
        status = Status.UNVERIFIABLE if answer is None else Status.CONFIRMED if answer else Status.CONTRADICTED
        return status, f"{check['function']} gave {str(answer)[:5000]}"
