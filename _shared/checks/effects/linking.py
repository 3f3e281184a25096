"""A backend's tables, linked to its agent's calls. Start here."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...databases.lookups import Lookups, business_tables
from ...databases.postgres import Postgres
from ...databases.tables import Table
from ...display.text import counted
from ...errors import SkillError, Unreadable
from ...settings import Backend
from ...times import Period
from ..audit.discovery import open_logs
from ..audit.log import AuditLog
from ..claims.records import Checked, Status
from .audited import Audited, read_audited
from .calls import Call
from .choosing import best_links, without_lesser
from .claiming import claims_of_calls, judged_by
from .links import Effect, Link
from .matches import Evidence, Matches
from .names import only_reads, share_a_word
from .places import PlaceFinder, spread
from .timing import Rivals
from .unexplained import UnexplainedRow, unexplained_rows

_FIRST_TRY = 60  # calls


class LinkedTables:
    """A table that cannot be read costs one line of `doubts`."""

    def __init__(self, backend: Backend, database: Postgres, *, may_scan: bool = False) -> None:
        self.lookups = Lookups(database, may_scan=may_scan)
        self.doubts: list[str] = []
        self.tables: list[Table] = []
        self.logs: list[AuditLog] = []
        self.calls: Sequence[Call] = ()
        self.audited = Audited()
        self.links: list[Link] = []
        with self._or_doubt("the backend's tables"):
            self.tables = business_tables(backend, self.lookups)
        with self._or_doubt("the audit log"):
            self.logs = open_logs(backend, database, may_scan=may_scan) if self.tables else []
            self.tables = [table for table in self.tables if all(table.oid != log.table.oid for log in self.logs)]

    def link(self, calls: Iterable[Call], tools: Container[str]) -> None:
        """Those of these tools. The others' calls may explain a change, or a row that is gone."""
        self.calls = sorted(calls, key=lambda call: call.time or 0)
        self.audited = read_audited(self.logs, self.tables, self.calls, self.lookups.may_scan)
        by_tool = defaultdict(list)
        for call in self.calls:
            if call.tool in tools:
                by_tool[call.tool].append(call)
        self.links = without_lesser(self._best_links(by_tool))

    def sources(self) -> list[str]:
        logs = dict.fromkeys(log.name for log, _ in self.audited.logs.values())
        return [counted(len(self.tables), "table"), *logs]

    @property
    def writing(self) -> list[Link]:
        return [link for link in self.links if link.effect is not Effect.READS]

    def notes(self) -> list[str]:
        """A large table is mentioned where it could hold the rows of a tool that has no link."""
        linked = {link.place.tool for link in self.writing}
        unlinked = any(call.succeeded and call.tool not in linked and not only_reads(call.tool) for call in self.calls)
        is_left_out = any(not self.lookups.may_read_all(link.table) for link in self.writing)
        return [*self.audited.notes, *(self.lookups.notes() if unlinked or is_left_out else ())]

    def claims(self) -> dict[Call, list[Checked]]:
        by_links = []
        for link in self.writing:
            with self._or_doubt(link.table.name):
                by_links.append(judged_by(link))
        checked = claims_of_calls(by_links, self.audited, self.calls)
        try:
            self.lookups.database.require_current()
        except Unreadable as error:
            return {call: [_in_doubt(one, error.cause) for one in own] for call, own in checked.items()}
        return checked

    def unexplained(self, known: Period, *, is_all_known: bool) -> dict[str, list[UnexplainedRow]]:
        """For each table that is the agent's."""
        by_table = defaultdict(list)
        for link in self.writing:
            by_table[link.table.name].append(link)
        found = {}
        for name, links in by_table.items():
            tools = {link.place.tool for link in links}
            running = [call for call in self.calls if call.is_running and call.tool in tools]
            with self._or_doubt(name):
                if (rows := unexplained_rows(links, known, running, is_all_known=is_all_known)) is not None:
                    found[name] = rows
        return found

    def _best_links(self, by_tool: Mapping[str, Sequence[Call]]) -> list[Link]:
        """Each is tried on a sample of its tool's calls, before all of them are looked up."""
        finder = PlaceFinder(self.lookups, by_tool)
        readable: list[Table] = []
        evidence = Evidence(self.lookups, readable, self.audited, Rivals(self.calls))
        samples = {tool: spread(calls, _FIRST_TRY) for tool, calls in by_tool.items()}
        links = []
        for table in self._likeliest_first(by_tool):
            with self._or_doubt(table.name):
                tried = (Link(Matches(place, samples[place.tool], evidence)) for place in finder.places_in(table))
                places = [link.place for link in best_links(tried)]
                links += best_links(Link(Matches(place, by_tool[place.tool], evidence)) for place in places)
                readable.append(table)
        return links

    def _likeliest_first(self, tools: Collection[str]) -> list[Table]:
        """Only so many are scanned: those that are named like a tool, and then the smallest."""
        ranked = []
        for table in self.tables:
            with self._or_doubt(table.name):
                is_named = any(share_a_word(tool, table.relation) for tool in tools)
                ranked.append(((not is_named, self.lookups.size(table)), table))
        return [table for _, table in sorted(ranked, key=lambda pair: pair[0])]

    @contextlib.contextmanager
    def _or_doubt(self, what: str) -> Iterator[None]:
        try:
            yield
        except SkillError as error:
            self.lookups.database.release()
            self.doubts.append(f"{what} could not be compared with the calls: {error.cause}")


def _in_doubt(checked: Checked, why: str) -> Checked:
    return (
        replace(checked, status=Status.UNVERIFIABLE, evidence=why) if checked.status is Status.CONTRADICTED else checked
    )
