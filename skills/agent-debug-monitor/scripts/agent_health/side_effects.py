"""What the agent claimed to have done within the window, against the world."""

from collections.abc import Sequence
from pathlib import Path

from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_file import read_claims
from _shared.checks.claims.records import Claim, Status
from _shared.display.text import counted
from _shared.display.wording import Joined
from _shared.errors import SkillError
from _shared.files.inputs import Skipped, find_files

from .agents import UNKNOWN, Check, status_of
from .window import Window


def side_effects(window: Window, checker: Checker, in_activity: Sequence[Claim], root: Path) -> Check:
    """The agent's files of claims, which lie under `root`, are checked too."""
    claims = list(in_activity)
    skill = window.skill("claims")
    skipped = Skipped()
    if names := window.agent.listed("claims"):
        skill = ["claims", "--claims", *(str(root / name) for name in names)]
        try:
            in_files = read_claims(find_files(names, root), skipped)
            claims += (claim for claim in in_files if claim.time is None or claim.time.timestamp() >= window.start)
        except SkillError as error:
            return Check(UNKNOWN, error.cause, skill)
    checked = list(map(checker.check, claims))
    by_status = {status: [claim for claim in checked if claim.status is status] for status in Status}
    wrong = by_status[Status.CONTRADICTED]
    unverified = by_status[Status.UNVERIFIABLE]
    values = {"claims_contradicted": len(wrong)}
    is_in_doubt = bool(unverified or skipped.found or window.is_blind or window.doubts)
    if window.newest and not (checked or window.work.calls or is_in_doubt):
        return Check(UNKNOWN, "the source has no tool calls", values=values)
    tally = ", ".join(f"{len(found):,} {status}" for status, found in by_status.items())
    detail = Joined(
        f"{counted(len(checked), 'claim')} in {window.span}: {tally}",
        *(claim.evidence for claim in (wrong or unverified)[:1]),
        *(f"skipped {line}" for line in skipped.lines()),
        separator="; ",
    )
    subjects = [claim.claim.subject for claim in wrong]
    return Check(status_of(subjects, is_in_doubt), detail, skill, subjects, values)
