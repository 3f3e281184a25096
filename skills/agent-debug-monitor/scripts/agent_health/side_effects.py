"""What the agent claimed to have done within the window, against the world."""

from collections.abc import Sequence

from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_file import read_claims
from _shared.checks.claims.learning import Learned
from _shared.checks.claims.records import Checked, Claim, Reason, Status
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Text
from _shared.errors import SkillError
from _shared.files.inputs import Skipped, find_files

from .agents import UNKNOWN, Check, status_of
from .window import Window

_ORDINARY = (Reason.CHANGED_LATER, Reason.MAY_BE_IDLE)  # no reason to doubt the calls that were confirmed


def side_effects(window: Window, checker: Checker, in_activity: Sequence[Claim], learned: Learned) -> Check:
    """The agent's files of claims are checked too."""
    root = checker.backend.root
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
    checked = [*map(checker.check, claims), *learned.checked]
    by_status = {status: [claim for claim in checked if claim.status is status] for status in Status}
    wrong = by_status[Status.CONTRADICTED]
    unverified = [claim for claim in by_status[Status.UNVERIFIABLE] if claim.reason not in _ORDINARY]
    values = {"claims_contradicted": len(wrong)}
    is_in_doubt = bool(unverified or skipped.found or window.is_blind or window.doubts)
    if not checked and not is_in_doubt:
        calls = f"none of {counted(window.work.recent_calls, 'call')} in {window.span} has a link to a table, or a rule"
        why = calls if window.work.recent_calls else f"no tool call in {window.span}"
        return Check(UNKNOWN, f"nothing was checked: {why}", skill, values=values)
    tally = ", ".join(f"{len(found):,} {status}" for status, found in by_status.items())
    detail = Joined(
        f"{counted(len(checked), 'claim')} in {window.span}: {tally}",
        *map(_first_line, (wrong or unverified)[:1]),
        *(f"skipped {line}" for line in skipped.lines()),
        separator="; ",
    )
    subjects = [claim.claim.subject for claim in wrong]
    return Check(status_of(subjects, is_in_doubt or not by_status[Status.CONFIRMED]), detail, skill, subjects, values)


def _first_line(checked: Checked) -> Line:
    claim = checked.claim
    if claim.tool is None:
        return checked.evidence
    return Text("{:.60} on {:.100} {:.100}: {}", claim.tool, claim.subject, claim.key, checked.evidence)
