"""What the agent claimed to have done within the window, against the world."""

from collections.abc import Mapping, Sequence

from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_file import read_claims
from _shared.checks.claims.learning import Learned
from _shared.checks.claims.records import Checked, Claim, Reason, Status
from _shared.checks.effects.names import only_reads
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Text
from _shared.errors import SkillError
from _shared.files.inputs import Skipped, find_files

from .agents import UNKNOWN, Check, status_of
from .window import Window

_ORDINARY = (Reason.CHANGED_LATER, Reason.NOT_YET, Reason.MAY_BE_IDLE)  # these cast no doubt on the other calls


def side_effects(
    window: Window, checker: Checker, in_activity: Sequence[Claim], learned: Learned, unruled: Mapping[str, int]
) -> Check:
    """The agent's files of claims are checked too. `unruled` counts the calls with no rule, by tool."""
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
    if window.newest and not (checked or window.work.calls or is_in_doubt):
        return Check(UNKNOWN, "the source has no tool calls", values=values)
    if window.work.recent_events and not (checked or is_in_doubt):
        writing = sum(calls for tool, calls in unruled.items() if not only_reads(tool))
        if not writing:
            why = f"no call that succeeded in {window.span} is of a tool that may write"
            return Check(UNKNOWN, f"nothing was checked: {why}", values=values, counts=False)
        why = f"{counted(writing, 'call')} in {window.span}, with no rule and no link to a table"
        return Check(UNKNOWN, f"nothing was checked: {why}", skill, values=values)
    tally = ", ".join(f"{len(found):,} {status}" for status, found in by_status.items())
    detail = Joined(
        f"{counted(len(checked), 'claim')} in {window.span}: {tally}",
        *map(_first_line, (wrong or unverified)[:1]),
        *(f"skipped {line}" for line in skipped.lines()),
        separator="; ",
    )
    subjects = [claim.claim.subject for claim in wrong]
    return Check(
        status_of(subjects, is_in_doubt or bool(checked and not by_status[Status.CONFIRMED])),
        detail,
        skill,
        subjects,
        values,
    )


def _first_line(checked: Checked) -> Line:
    claim = checked.claim
    if claim.tool is None:
        return checked.evidence
    return Text("{:.60} on {:.100} {:.100}: {}", claim.tool, claim.subject, claim.key, checked.evidence)
