"""The review as a report: its findings as data, and as a ranked list."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from _shared import times
from _shared.checks.releases import Changes, commit_line
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.values import Masked, Record
from _shared.display.wording import Cut, Id, Joined, Line, Listed, Text, Verbatim, ids_in

from .incidents import Incident
from .leads import Lead, Weight
from .reviewing import Reviewed, Unchecked

_ITEMS = 20
_EVIDENCE = 2  # lines
_FEW_THREADS = 3
_LISTS = ("skipped", "warnings", "notes", "cannot_tell")

CommandOf = Callable[[Sequence[str]], str]


def listed_incidents(reviewed: Sequence[Reviewed], since: float | None) -> list[Incident]:
    """Ranked. What the backend's other records show is found again with each source, and is listed once."""
    listed: list[Incident] = []
    for source in reviewed:
        known = set(map(_identity, listed))
        listed += (incident for incident in source.incidents if _identity(incident) not in known)
    if since is not None:
        listed = [incident for incident in listed if any(_was_seen_since(lead, since) for lead in incident.leads)]
    return sorted(listed, key=lambda incident: incident.rank)


def _identity(incident: Incident) -> tuple[str, ...]:
    return incident.lead.kind, incident.lead.key, *incident.threads[:1]


def _was_seen_since(lead: Lead, since: float) -> bool:
    return bool(lead.goes_on) or lead.last_seen is None or lead.last_seen >= since


def report_of(
    reviewed: Sequence[Reviewed], incidents: Sequence[Incident], done: Sequence[str], form: Form, command_of: CommandOf
) -> Report:
    """`done` are the actions that were taken."""
    items = [incident for incident in incidents if incident.is_an_item]
    rare = [incident.lead for incident in incidents if incident.lead.weight is Weight.RARE]
    steady = [incident.lead for incident in incidents if incident.lead.weight is Weight.STEADY]
    not_checked = list(dict.fromkeys(each for source in reviewed for each in source.not_checked))
    first = min(filter(None, (source.first_event for source in reviewed)), default=None)
    last = max(filter(None, (source.last_event for source in reviewed)), default=None)
    threads = sum(source.threads for source in reviewed)
    releases = {release.name: release.first_seen for source in reversed(reviewed) for release in source.releases}
    data = {
        "time": datetime.now(UTC),
        "threads": threads,
        "first_event": first,
        "last_event": last,
        "releases": [{"name": name, "first_seen": first_seen} for name, first_seen in releases.items()],
        "actions": done,
        "findings": [_finding(incident, command_of) for incident in items],
        "rare": [_lead_data(lead, command_of) for lead in rare],
        "background": [_lead_data(lead, command_of) for lead in steady],
        "not_checked": not_checked,
    }
    period = Text(", {} to {} UTC ({})", _minute(first), _minute(last), times.age(last)) if first and last else None
    found = counted(len(items), "finding") if threads or items else "unknown, with nothing to read"
    parts: list[Part] = [
        Field("review", Joined(found, f" in {counted(threads, 'thread')}", period)),
        *done,
        _items(items, form, command_of),
        *_closing_lines(rare, steady, not_checked),
    ]
    doubt = next(filter(None, (source.doubt for source in reviewed)), None)
    return Report(data, parts, _origin(reviewed), check_code=int(bool(items)), unknown=doubt)


def _origin(reviewed: Sequence[Reviewed]) -> dict[str, Any]:
    origins = [source.origin for source in reviewed if source.origin]
    lists = {name: list(dict.fromkeys(line for origin in origins for line in origin[name])) for name in _LISTS}
    index = next(({"index": origin["index"]} for origin in origins if "index" in origin), {})
    return {"source": "; ".join(origin["source"] for origin in origins), **lists, **index}


def _finding(incident: Incident, command_of: CommandOf) -> Mapping[str, Any]:
    return Record(
        **{**_lead_data(incident.lead, command_of), "threads": Masked(incident.threads), "goes_on": incident.goes_on},
        release=incident.release,
        began_with_release=incident.began_with_it,
        ended_with_release=incident.ended_with,
        course=_course(incident),
        changes=incident.changes,
        changes_heading=_commits_heading(incident.changes) if incident.changes else None,
        also=[_lead_data(lead, command_of) for lead in incident.leads[1:]],
    )


def _lead_data(lead: Lead, command_of: CommandOf) -> Mapping[str, Any]:
    change = lead.change.end if lead.change else None
    return Record(
        kind=lead.kind,
        weight=lead.weight.name.lower(),
        summary=lead.summary,
        count=lead.count,
        usual=lead.usual,
        threads=Masked(lead.threads),  # as they are: an id such as `auth:42` could not be used otherwise
        first_seen=times.from_epoch(lead.first_seen),
        last_seen=times.from_epoch(lead.last_seen),
        changed_at=times.from_epoch(change or (lead.ending.start if lead.ending else None)),
        goes_on=lead.goes_on,
        names=lead.names,
        evidence=lead.evidence,
        command=command_of(lead.skill) if lead.skill else None,
        chart=lead.chart,
    )


def _items(items: Sequence[Incident], form: Form, command_of: CommandOf) -> Rows:
    def briefly(places: range, way_to_more: str) -> Line:
        lines = (Text("{}. {}", place + 1, _brief(items[place].lead)) for place in places)
        return Text("… {:,} more ({}): {}", len(places), way_to_more, Listed(lines, 900, "; "))

    shown = items[: form.most_rows(_ITEMS)]
    sections = [
        Section(Text("{}. {}", number, incident.lead.summary), list(_lines(incident, form, command_of)))
        for number, incident in enumerate(shown, 1)
    ]
    return Rows(sections, len(items), gap=briefly)


def _lines(incident: Incident, form: Form, command_of: CommandOf) -> Iterator[Line]:
    lead = incident.lead
    yield Joined(lead.usual, _course(incident), separator="; ")
    if incident.changes and incident.changes.commits:
        yield _commits(incident.changes)
    evidence = lead.evidence[: None if form.limit else _EVIDENCE]
    yield from (Text("  {}", line) for line in evidence)
    if also := [other for other in incident.leads[1:] if other.weight > Weight.RARE]:
        yield Text("also: {}", Listed((other.summary for other in also), 2000 if form.limit else 260, "; "))
    told = {name for line in (lead.summary, *evidence) for name in ids_in(line)}
    untold = [name for name in lead.threads if name not in told and f"--thread-id={name}" not in lead.skill]
    if untold and len(lead.threads) <= _FEW_THREADS:
        yield Text("{} {}", "in" if untold == lead.threads else "also in", Listed(map(Id, untold)))
    elif untold and untold == lead.threads:
        yield Text("for example in {}", Id(untold[0]))
    if lead.skill:
        yield Text("    {}", Verbatim(command_of(lead.skill)))


def _when(lead: Lead, goes_on: bool | None) -> Line | None:
    first = _minute(times.from_epoch(lead.first_seen))
    last = _minute(times.from_epoch(lead.last_seen))
    if not first:
        return None
    if last in (None, first):
        return f"since {first}, and goes on" if goes_on else f"at {first}"
    state = {True: "goes on", False: "is over", None: "may go on"}[goes_on]
    return f"{first} to {last}, and {state}"


def _course(incident: Incident) -> Line | None:
    how = {None: "first in", True: "began with", False: "began in the middle of"}[incident.began_with_it]
    course = Joined(
        _when(incident.lead, incident.goes_on),
        Text("{} release {:.60}", how, incident.release) if incident.release else None,
        Text("ended with {:.60}", incident.ended_with) if incident.ended_with else None,
        separator="; ",
    )
    return course if course.pieces else None


def _commits(changes: Changes) -> Line:
    touching = [commit for commit in changes.commits if commit.touches]
    lines = (commit_line(commit, with_files=False) for commit in touching or changes.commits)
    return Text("{}: {}", _commits_heading(changes), Listed(lines, 260, "; "))


def _commits_heading(changes: Changes) -> Line:
    which = Text("since {:.60}", changes.previous) if changes.previous else "in the 24h before"
    by_time = " (tied to git by time only)" if "time" in (changes.tied_by, changes.previous_tied_by) else ""
    return Text("{} {}{}", counted(changes.commit_count or 0, "commit"), which, by_time)


def _closing_lines(rare: Sequence[Lead], steady: Sequence[Lead], not_checked: Sequence[Unchecked]) -> Iterator[Part]:
    if rare:
        yield Field("rare or new, with nothing else against it", Listed(map(_brief, rare), 450, "; "))
    if steady:
        each = (Text("{} x{:,}", Cut(lead.summary, 70), lead.count) for lead in steady)
        yield Field("background", Listed(each, 450, "; "))
    by_reason: dict[Line, list[str]] = {}
    for unchecked in not_checked:
        by_reason.setdefault(unchecked.reason, []).append(unchecked.name)
    if by_reason:
        reasons = (Text("{} ({:.150})", ", ".join(names), reason) for reason, names in by_reason.items())
        yield Field("not checked", Listed(reasons, 900, "; "))


def _brief(lead: Lead) -> Line:
    threads = lead.threads
    shown = threads if len(threads) <= _FEW_THREADS + 1 else threads[:1]
    return Joined(Cut(lead.summary, 100), Text(" in {}", Listed(map(Id, shown))) if shown else None)


def _minute(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%d %H:%M") if moment else None
