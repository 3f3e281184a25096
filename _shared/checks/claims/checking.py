"""Each claim against the world. What cannot be looked at is unverifiable, never contradicted."""

import contextlib
import inspect
import json
import os
import stat
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from ... import times
from ...backend_imports import load, running, wait_for
from ...databases import connect_postgres
from ...display.text import byte_size, counted
from ...errors import SkillError
from ...settings import Backend, Setting, checked_table
from ..audit.log import open_log
from .records import Checked, Claim, Status
from .rows import Finding, RowChecks

SETTINGS: dict[str, Any] = {"root": str, "within": str, "tools": dict, "checks": dict, "tables": list}
WITHIN = 900.0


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
        self.is_root_named = bool(root or "root" in options)
        self.root = root or backend.root / os.path.expanduser(options.get("root", ""))
        self.within = timedelta(seconds=within or times.setting_seconds(options.get("within"), "within") or WITHIN)
        self.checks = {
            name: checked_table(Setting(check, f"claims.checks.{name}", backend.root), {"query": str, "function": str})
            for name, check in options.get("checks", {}).items()
        }

    def check(self, claim: Claim) -> Checked:
        start = self.start_of(claim)
        try:
            if claim.kind == "file":
                return Checked(claim, *self._file(claim, start))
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

    def _file(self, claim: Claim, start: datetime | None) -> Finding:
        if not claim.subject:
            return Status.UNVERIFIABLE, "the call has no path"
        if claim.may_be_virtual and not self.is_root_named:
            return (
                Status.UNVERIFIABLE,
                "deepagents keeps files in the state, a store or a folder; --root names the folder",
            )
        try:
            is_inside = claim.may_be_virtual and not Path(claim.subject).is_relative_to(self.root)
            path = self.root / (claim.subject.lstrip("/") if is_inside else os.path.expanduser(claim.subject))
            info = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            above = next((it for it in reversed(path.parents) if not os.path.lexists(it)), None)
            gone = f"{path} does not exist" + (f", nor does {above}" if above else "")
            if claim.may_be_gone and claim.operation != "delete":
                return Status.UNVERIFIABLE, f"{gone}, but a later command of the thread may have moved or removed it"
            return Status.CONFIRMED if claim.operation == "delete" else Status.CONTRADICTED, gone
        except (OSError, ValueError) as error:
            return Status.UNVERIFIABLE, f"it cannot be looked at: {getattr(error, 'strerror', None) or error}"
        changed, is_file = datetime.fromtimestamp(info.st_mtime, UTC), stat.S_ISREG(info.st_mode)
        found = f"{byte_size(info.st_size) if is_file else 'not a regular file'}, changed {times.timestamp(changed)}"
        if claim.operation == "delete":
            is_new = claim.time and changed > claim.time + timedelta(seconds=2)
            return Status.UNVERIFIABLE if is_new else Status.CONTRADICTED, f"it exists: {found}"
        if is_file and not info.st_size and not claim.may_be_empty:
            return Status.CONTRADICTED, f"it is empty: {found}"
        if start and changed < start - timedelta(seconds=2) and claim.operation != "move":
            if claim.may_be_old:
                return Status.UNVERIFIABLE, f"it is older than the answer, which may only say where it is: {found}"
            earliest = f"the write would have been after {times.timestamp(start)} (see --within)"
            return Status.CONTRADICTED, f"it is older than the claim: {found}, and {earliest}"
        return Status.CONFIRMED, found + ("" if start else "; the claim has no time to compare")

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
