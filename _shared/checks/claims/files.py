"""A claim of a file against this host's files. A missing one is contradicted only if it should be here."""

import bisect
import contextlib
import functools
import itertools
import os
import re
import stat
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from ... import times
from ...display.text import byte_size
from ...files.listing import File, FolderListing, pattern_of
from ...files.project import is_made_up
from .records import Claim, Status
from .rows import Finding

_SLACK_SECONDS = 2.0  # seconds; some file systems round a time so far
_SLACK = timedelta(seconds=_SLACK_SECONDS)
_MOST_SKIPPED_NUMBERS = 20  # further apart, two numbers are ids and not a count
_NUMBER = re.compile(r"[0-9]+")
_YEAR_FIRST = re.compile(r"[^0-9]*20[0-9]{2}[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12][0-9]|3[01])")
_MOST_LISTINGS = 20  # of folders outside the root
_ARCHIVE = re.compile(r"(?i)archiv|backup|\b(old|done|sent|processed|delivered|history)\b")
_LOGS = (".log", ".jsonl", ".ndjson")


class Neighbours(NamedTuple):
    before: File | None
    after: File | None


class Siblings:
    """Files of one pattern."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = [file for file in files if file.changed is not None]

    def around(self, name: str, time: float | None) -> Neighbours | None:
        """None where they have no order. Names go first: compressing or copying a file makes it look newer."""
        if not self.files:
            return None
        by_name = self._around_name(name)
        by_time = None if time is None else self._around_time(time)
        if by_name and (by_name.before or not by_time):
            return by_name
        return by_time

    def _around_time(self, time: float) -> Neighbours:
        place = bisect.bisect(self._by_time, time + _SLACK_SECONDS, key=_changed)
        return _neighbours(self._by_time, place)

    def _around_name(self, name: str) -> Neighbours | None:
        numbers = _numbers_in(name)
        found = _neighbours(self._by_name, bisect.bisect(self._by_name, numbers, key=_numbers_of))
        if self._are_dated:
            return found
        if not self._are_counted or len(numbers) != 1:
            return None
        distances = [abs(_numbers_of(file)[0] - numbers[0]) for file in found if file]
        return found if min(distances) <= _MOST_SKIPPED_NUMBERS else None

    @functools.cached_property
    def _by_time(self) -> list[File]:
        return sorted(self.files, key=_changed)

    @functools.cached_property
    def _by_name(self) -> list[File]:
        return sorted(self.files, key=_numbers_of)

    @functools.cached_property
    def _are_dated(self) -> bool:
        return all(_YEAR_FIRST.match(file.name) for file in self.files)

    @functools.cached_property
    def _are_counted(self) -> bool:
        """Each has one number, and within a folder a higher one is never older."""
        if any(len(_numbers_of(file)) != 1 for file in self.files):
            return False
        pairs = itertools.pairwise(self._by_name)
        return all(_changed(low) <= _changed(high) + _SLACK_SECONDS for low, high in pairs if low.folder == high.folder)


def _neighbours(files: Sequence[File], place: int) -> Neighbours:
    return Neighbours(files[place - 1] if place else None, files[place] if place < len(files) else None)


def _changed(file: File) -> float:
    return file.changed or 0


def _numbers_of(file: File) -> list[int]:
    return _numbers_in(file.name)


def _numbers_in(name: str) -> list[int]:
    return [int(digits[:100]) for digits in _NUMBER.findall(name)]


class FileChecks:
    def __init__(self, root: Path, within: timedelta, *, is_root_named: bool) -> None:
        self.root = root
        self.within = within
        self.is_root_named = is_root_named
        self._listings: dict[Path, FolderListing] = {}
        self._siblings = functools.cache(self._find_siblings)
        self._last_sign_of_life = functools.cache(self._find_last_sign_of_life)

    def check(self, claim: Claim, start: datetime | None) -> Finding:
        if not claim.subject:
            return Status.UNVERIFIABLE, "the call has no path"
        if claim.may_be_virtual and not self.is_root_named:
            why = "deepagents keeps files in the state, a store or a folder; --root names the folder"
            return Status.UNVERIFIABLE, why
        try:
            is_inside = claim.may_be_virtual and not Path(claim.subject).is_relative_to(self.root)
            path = self._path_of(claim.subject.lstrip("/") if is_inside else claim.subject)
            try:
                return _judged(claim, path.stat(), start)
            except (FileNotFoundError, NotADirectoryError):
                return self._missing(claim, path, start)
        except (OSError, ValueError) as error:
            return Status.UNVERIFIABLE, f"it cannot be looked at: {getattr(error, 'strerror', None) or error}"

    def _path_of(self, spelled: str) -> Path:
        return self.root / os.path.expanduser(spelled)

    def _missing(self, claim: Claim, path: Path, start: datetime | None) -> Finding:
        above = next((folder for folder in reversed(path.parents) if not os.path.lexists(folder)), None)
        gone = f"{path} does not exist" + (f", nor does {above}" if above else "")
        if claim.operation == "delete":
            return Status.CONFIRMED, gone
        listing = self._listing_for(path)
        if elsewhere := listing and self._elsewhere(claim, path, start, listing):
            return elsewhere
        if above and self._may_be_another_hosts(claim, above):
            return Status.UNVERIFIABLE, f"{gone}, so the agent may write on another host or in a container"
        if claim.may_be_gone:
            return Status.UNVERIFIABLE, f"{gone}, but a later command of the thread may have moved or removed it"
        if listing is None:
            return Status.CONTRADICTED, gone
        if _is_bare_name(claim):
            return self._missing_name(claim, listing)
        around = self._siblings(listing, pattern_of(path.name), path.parent).around(path.name, _time_of(claim))
        if around and around.after and not around.before:
            return Status.UNVERIFIABLE, f"{gone}, but {self._may_have_expired(around.after)}"
        return Status.CONTRADICTED, gone

    def _may_be_another_hosts(self, claim: Claim, missing_folder: Path) -> bool:
        """A note may reach a shared database from anywhere, so its path must at least begin in this project."""
        if claim.told_in == "file" or self._wrote_here(claim):
            return False
        if not missing_folder.is_relative_to(self.root):
            return True
        return claim.told_in == "note" and missing_folder.parent == self.root and not self.is_root_named

    def _elsewhere(self, claim: Claim, path: Path, start: datetime | None, listing: FolderListing) -> Finding | None:
        """What another file of its name shows."""
        namesakes = [file for file in listing.named(path.name) if file.changed is not None]
        namesakes.sort(key=_changed, reverse=True)
        for file in namesakes:
            if _is_since(file, start) and self._is_the_same(claim, path, file, listing):
                status, evidence = _judged(claim, file.path.stat(), start)
                return status, f"as {self._shown(file)}: {evidence}"
        for file in namesakes:
            if _is_bare_name(claim) or self._may_be_the_same(claim, path, file, start, listing):
                changed = times.timestamp(times.from_epoch(file.changed))
                return Status.UNVERIFIABLE, f"{self._shown(file)}, changed {changed}, may or may not be that file"
        return None

    def _is_the_same(self, claim: Claim, path: Path, file: File, listing: FolderListing) -> bool:
        """It was compressed, or moved to where its siblings are, or the agent had another working folder."""
        if path.name not in (file.name, file.stored_name):
            return False
        if _is_bare_name(claim) or file.folder == path.parent:
            return True
        if _are_parallel(listing, path, file):
            return False
        if _ends_as_claimed(file, claim) and self._is_of_that_time(file, claim):
            return True
        is_below = file.folder.is_relative_to(path.parent)
        is_archive = is_below or file.name != file.stored_name or bool(_ARCHIVE.search(str(self._shown(file).parent)))
        return is_archive and listing.count(file.folder, pattern_of(file.name)) > 1

    def _may_be_the_same(
        self, claim: Claim, path: Path, file: File, start: datetime | None, listing: FolderListing
    ) -> bool:
        if not _is_since(file, start) or _are_parallel(listing, path, file):
            return False
        return file.stored_name != path.name or _ends_as_claimed(file, claim) or self._is_of_that_time(file, claim)

    def _is_of_that_time(self, file: File, claim: Claim) -> bool:
        """Moving a file keeps its time."""
        return claim.time is not None and not _is_since(file, claim.time + self.within)

    def _missing_name(self, claim: Claim, listing: FolderListing) -> Finding:
        gone = f"{claim.subject} is nowhere under {self.root}"
        siblings = self._siblings(listing, pattern_of(claim.subject), None)
        around = siblings.around(claim.subject, _time_of(claim))
        if around and around.after and not around.before:
            return Status.UNVERIFIABLE, f"{gone}, but {self._may_have_expired(around.after)}"
        before, after = around or (None, None)
        if unread := listing.unread_under(before.folder if before else self.root):
            return Status.UNVERIFIABLE, f"{claim.subject} was not found, but {unread} was not read in full (see --root)"
        if before and after:
            return Status.CONTRADICTED, f"{gone}, though {self._shown(before)} and {self._shown(after)} are there"
        if claim.may_be_elsewhere:
            return Status.UNVERIFIABLE, f"{gone}, but it may have been put somewhere else"
        if before and self._was_alive(listing, before, claim):
            return Status.CONTRADICTED, f"{gone}, though the one before it is: {self._shown(before)}"
        if self.is_root_named or self._wrote_here(claim):
            return Status.CONTRADICTED, gone
        if before:
            return Status.UNVERIFIABLE, f"{gone}, but this may be a copy that ends with {self._shown(before)}"
        return Status.UNVERIFIABLE, f"{gone}, but nothing shows that the agent writes here; --root says that it does"

    def _wrote_here(self, claim: Claim) -> bool:
        """Whether another file that its thread wrote is on this host, and of about that time."""
        for other in claim.written_with:
            with contextlib.suppress(OSError, ValueError):
                changed = times.from_epoch(self._path_of(other).stat().st_mtime)
                if claim.time is None or (changed and abs(changed - claim.time) <= self.within):
                    return True
        return False

    def _was_alive(self, listing: FolderListing, sibling: File, claim: Claim) -> bool:
        time = _time_of(claim)
        return time is not None and self._last_sign_of_life(listing, sibling.folder) >= time - _SLACK_SECONDS

    def _find_last_sign_of_life(self, listing: FolderListing, folder: Path) -> float:
        """When a log, or a file beside the siblings, was last written. Source files say nothing: people edit them."""
        signs = [
            file
            for file in listing.files
            if file.stored_name.endswith(_LOGS) or (file.folder == folder and folder != self.root)
        ]
        return max(map(_changed, signs), default=0)

    def _listing_for(self, path: Path) -> FolderListing | None:
        """The project, or for a path outside it, its own folder. One such as /tmp is everybody's."""
        top = self.root
        if not path.is_relative_to(top):
            top = next((folder for folder in path.parents if folder.is_dir()), Path(path.anchor))
            if len(top.parts) <= 2 or (top not in self._listings and len(self._listings) >= _MOST_LISTINGS):
                return None
        if top not in self._listings:
            self._listings[top] = FolderListing(top)
        return self._listings[top]

    def _find_siblings(self, listing: FolderListing, pattern: str, folder: Path | None) -> Siblings:
        """Those in or below a folder like that one, as reports/2026-03-31 is like reports/2026-04-01."""
        files = listing.like(pattern)
        if folder is None:
            return Siblings([file for file in files if not _is_in_tests(file, listing)])
        like = pattern_of(f"{folder}/")
        if "#" not in pattern:
            return Siblings([file for file in files if pattern_of(f"{file.folder}/") == like])
        return Siblings([file for file in files if pattern_of(f"{file.folder}/").startswith(like)])

    def _may_have_expired(self, oldest: File) -> str:
        return f"it may have been cleared away: the oldest of its kind that is left is {self._shown(oldest)}"

    def _shown(self, file: File) -> Path:
        return file.path.relative_to(self.root) if file.path.is_relative_to(self.root) else file.path


def _judged(claim: Claim, info: os.stat_result, start: datetime | None) -> Finding:
    """Of a file that exists."""
    changed = datetime.fromtimestamp(info.st_mtime, UTC)
    is_file = stat.S_ISREG(info.st_mode)
    found = f"{byte_size(info.st_size) if is_file else 'not a regular file'}, changed {times.timestamp(changed)}"
    if claim.operation == "delete":
        is_new = claim.time and changed > claim.time + _SLACK
        return Status.UNVERIFIABLE if is_new else Status.CONTRADICTED, f"it exists: {found}"
    if is_file and not info.st_size and not claim.may_be_empty:
        return Status.CONTRADICTED, f"it is empty: {found}"
    if start and changed < start - _SLACK and claim.operation != "move":
        if claim.may_be_old:
            return Status.UNVERIFIABLE, f"it is older than the claim, which may only say where it is: {found}"
        earliest = f"the write would have been after {times.timestamp(start)} (see --within)"
        return Status.CONTRADICTED, f"it is older than the claim: {found}, and {earliest}"
    return Status.CONFIRMED, found + ("" if start else "; the claim has no time to compare")


def _is_bare_name(claim: Claim) -> bool:
    """A tool's path starts at its working folder. Words may leave the folder out."""
    return claim.told_in in ("answer", "note") and "/" not in claim.subject


def _ends_as_claimed(file: File, claim: Claim) -> bool:
    return str(file.path).endswith(f"/{claim.subject.removeprefix('./')}")


def _are_parallel(listing: FolderListing, path: Path, file: File) -> bool:
    """A folder for each day, or two that hold the same names, are no folder and its archive."""
    if file.folder == path.parent:
        return False
    if pattern_of(str(file.folder)) == pattern_of(str(path.parent)):
        return True
    return not listing.names_in(path.parent).isdisjoint(listing.names_in(file.folder))


def _is_in_tests(file: File, listing: FolderListing) -> bool:
    return any(map(is_made_up, file.folder.relative_to(listing.top).parts))


def _is_since(file: File, start: datetime | None) -> bool:
    return start is None or _changed(file) >= start.timestamp() - _SLACK_SECONDS


def _time_of(claim: Claim) -> float | None:
    return times.epoch_seconds(claim.time)
