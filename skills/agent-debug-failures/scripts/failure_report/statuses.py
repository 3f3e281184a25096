"""The `status` of results that were taken as good. Whether "declined" is a failure, only the reader can tell."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from _shared.analysis.facts import Facts, Table
from _shared.analysis.rules import Rules
from _shared.events.records import OK
from _shared.events.threads import Thread

_STATUS = re.compile(r'\{(?:[^{\[]{0,300},)?\s*"status":\s*"([A-Za-z_ -]{1,30})"')
_MOST_STATUSES = 20


class ResultStatus(NamedTuple):
    tool: str
    status: str


def _statuses_in(thread: Thread, _rules: Rules) -> Iterator[ResultStatus]:
    for call in thread.tool_calls:
        if call.outcome == OK and (status := _status_of(call.result)):
            yield ResultStatus(call.name or "", status)


STATUSES = Table("statuses", ResultStatus, _statuses_in)


def varying_statuses(facts: Facts) -> dict[str, dict[str, int]]:
    """Counted, for each tool that has several."""
    tools: dict[str, dict[str, int]] = defaultdict(dict)
    for tool, status, count in facts.rows("SELECT tool, status, count(*) FROM statuses GROUP BY 1, 2 ORDER BY 3 DESC"):
        tools[tool][status] = count
    return {tool: counts for tool, counts in tools.items() if 1 < len(counts) <= _MOST_STATUSES}


def _status_of(result: object) -> str | None:
    if isinstance(result, dict):
        return result["status"][:30] if isinstance(result.get("status"), str) else None
    match = _STATUS.match(result) if isinstance(result, str) else None
    return match[1] if match else None
