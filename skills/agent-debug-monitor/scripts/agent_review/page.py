"""The review's data as a page."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from _shared import times
from _shared.analysis.measures import in_unit
from _shared.checks.releases import TOUCH_WORDS
from _shared.display.pages import Html, Mark, page, tag, time_chart
from _shared.display.text import counted, cut

Data: TypeAlias = Mapping[str, Any]

_GRAVE = ("untrue", "broken")  # weights
_MOST_ITEMS = 200
_MOST_THREADS = 50
_FEW_THREADS = 3
_EVIDENCE = 2  # lines that are shown without a click


def render(data: Data) -> str:
    """`data` is the masked JSON report."""
    findings = data["findings"]
    found = counted(len(findings), "finding") if findings or data["threads"] else "Unknown, with nothing to read"
    period = f", {_minute(data['first_event'])} to {_minute(data['last_event'])}" if data["first_event"] else ""
    read = f" in {counted(data['threads'], 'thread')}{period}. Reviewed at {_minute(data['time'])}; times are UTC."
    dated = [release for release in data["releases"] if release["first_seen"]]
    releases = sorted(dated, key=lambda release: release["first_seen"])[1:]  # the first began before what was read
    body = [tag("p", tag("b", found), read)]
    body += [_item(number, finding, releases) for number, finding in enumerate(findings[:_MOST_ITEMS], 1)]
    body += _left_out(len(findings) - _MOST_ITEMS)
    body += _list("Rare or new, with nothing else against it", [_brief(lead) for lead in data["rare"]])
    body += _list("Background", [_brief(lead) for lead in data["background"]])
    body += _list("Not checked", [f"{each['name']}: {cut(each['reason'])}" for each in data["not_checked"]])
    return page("Agent review", data, body)


def _item(number: int, finding: Data, releases: Sequence[Data]) -> Html:
    facts = "; ".join(filter(None, (finding["usual"], finding["course"])))
    evidence = [tag("pre", line) for line in finding["evidence"]]
    more = evidence[_EVIDENCE:]
    own_first = sorted(releases, key=lambda release: release["name"] != finding["release"])
    return tag(
        "article",
        tag("h2", tag("span", f"#{number} ", kind="dim"), finding["summary"]),
        tag("p", facts),
        _chart(finding, own_first) if finding["chart"] else None,
        evidence[:_EVIDENCE],
        tag("details", tag("summary", counted(len(more), "more line")), more) if more else None,
        _commits(finding["changes"], finding["changes_heading"]),
        _also(finding, own_first),
        _threads(finding["threads"]),
        tag("pre", finding["command"], kind="dim") if finding["command"] else None,
        kind="card marked" if finding["weight"] in _GRAVE else "card",
        id=f"finding-{number}",
    )


def _also(finding: Data, releases: Sequence[Data]) -> Iterator[Html]:
    """Only an item's first chart is open: the others mostly show the same change."""
    has_chart = bool(finding["chart"])
    for lead in finding["also"]:
        line = [tag("span", "Also: ", kind="dim"), _brief(lead, with_example=False)]
        if lead["chart"]:
            yield tag("details", tag("summary", line), _chart(lead, releases), open=not has_chart)
            has_chart = True
        else:
            yield tag("p", line)


def _chart(lead: Data, releases: Sequence[Data]) -> Html:
    chart = lead["chart"]
    start: float = chart["start"]
    length: float = (chart["end"] - start) or 1
    unit: str = chart["unit"]

    def place_of(time: str) -> float:
        return (datetime.fromisoformat(time).timestamp() - start) / length

    def minute_at(place: float) -> str:
        return _minute(times.timestamp(times.from_epoch(start + place * length)))

    values = chart["values"]
    bars = [
        None if value is None else (value, f"from {minute_at(place / len(values))}: {in_unit(value, unit)}")
        for place, value in enumerate(values)
    ]
    changed_at = lead["changed_at"] or lead["first_seen"]
    change = Mark(place_of(changed_at), f"changed {_minute(changed_at)[5:]}") if changed_at else None
    marks = [Mark(place_of(release["first_seen"]), cut(release["name"], 16)) for release in releases]
    marks = [mark for mark in marks if 0 <= mark.place <= 1]
    top = max((value for value in values if value is not None), default=0)
    caption = f"{chart['measure']}, at most {in_unit(top, unit)}{'; dashed: releases' if marks else ''}"
    return time_chart(caption, bars, (minute_at(0), minute_at(1)), marks, change)


def _commits(changes: Data | None, heading: str | None) -> Iterator[Html]:
    if not changes or not changes["commits"]:
        return
    yield tag("p", f"{heading}:")
    lines = []
    for commit in changes["commits"]:
        touch = commit["touches"]
        touches = (
            tag("span", f" ({TOUCH_WORDS[touch['how']]} {cut(touch['name'], 60)})", kind="warn") if touch else None
        )
        lines.append(tag("li", tag("code", commit["hash"][:7]), " ", cut(commit["subject"], 200), touches))
    yield tag("ul", lines)


def _threads(threads: Sequence[str]) -> Html | None:
    names = [cut(name, 200) for name in threads[:_MOST_THREADS]]
    if len(threads) > _FEW_THREADS:
        summary = tag("summary", counted(len(threads), "thread"))
        return tag("details", summary, tag("pre", "\n".join(names)), _left_out(len(threads) - _MOST_THREADS))
    return tag("p", tag("span", "In: ", kind="dim"), tag("code", ", ".join(names))) if names else None


def _brief(lead: Data, *, with_example: bool = True) -> str:
    example = f", as in {cut(lead['threads'][0], 200)}" if with_example and lead["threads"] else ""
    return f"{lead['summary']} ({lead['usual'] or format(lead['count'], ',')}{example})"


def _list(title: str, lines: Sequence[str]) -> list[Html]:
    items = tag("ul", [tag("li", line) for line in lines[:_MOST_ITEMS]], kind="dim")
    return [tag("h2", title), items, *_left_out(len(lines) - _MOST_ITEMS)] if lines else []


def _left_out(count: int) -> list[Html]:
    return [tag("p", f"… {count:,} more; --json has them", kind="dim")] if count > 0 else []


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
