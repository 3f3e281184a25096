"""Agno's sessions. Agno 3 has a row for each run, and Agno 2 a list of them in the session's row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from ..events.coverage import Ability, Coverage
from .agno_runs import Reader
from .session import Decoder, Listing, Session, loaded
from .tables import Table, TableStore, beside, moment_of, newest_first

_FORK_MARK = "forked_from_session_id"


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    for table in tables:
        if table.has("session_id", "session_type", "session_data", "created_at", "updated_at"):
            yield Store(table, beside(table, tables, "session_id", "run_data", "run_index"))


class Store(TableStore):
    runtime = "Agno"
    can_tell = frozenset({Ability.INTERRUPTS, Ability.RAISED_ERRORS, Ability.DUE_STEPS})
    cannot_tell = "times are whole seconds, and an agent that a tool runs by itself has a session of its own"

    def __init__(self, table: Table, runs: Table | None) -> None:
        super().__init__(table)
        self.runs = runs
        self.decoder = Decoder(
            "agno", "agno.models.message:Message", lambda kind, data: kind.from_dict(dict(data)).to_dict()
        )

    def threads(self) -> Listing:
        rows = self.table.rows(["session_id", "updated_at", "created_at"])
        return newest_first([(name, moment_of(updated or created)) for name, updated, created in rows])

    def versions(self, thread_ids: Sequence[str]) -> dict[str, object]:
        of_runs = self.runs.versions("session_id", thread_ids) if self.runs else {}
        sources = self._sources_of_forks(thread_ids)
        return {
            name: [token, of_runs.get(name), sorted(sources.get(name, ()))]
            for name, token in self.table.versions("session_id", thread_ids).items()
        }

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        own_rows = self.runs.of_threads("session_id", thread_ids, ["run_data"], ["run_index"]) if self.runs else None
        columns = ["session_data", *map(self.table.first, ("user_id", "metadata", "runs"))]
        for thread_id, rows in self.table.of_threads("session_id", thread_ids, columns):
            stored = [loaded(data) for (data,) in next(own_rows)[1]] if own_rows else []
            for data, user_id, metadata, listed in rows[:1]:  # the id is the table's key
                session = Session(thread_id, coverage)
                with session.being_read():
                    session.state = (loaded(data) or {}).get("session_state") or {}
                    about = {**({"user_id": user_id} if user_id else {}), **(loaded(metadata) or {})}
                    reader = Reader(session, self.decoder, has_session=lambda name: name in self._ids)
                    reader.add_runs([*(loaded(listed) or ()), *stored], about)
                yield session

    def _sources_of_forks(self, thread_ids: Sequence[str]) -> dict[str, set[str]]:
        """Those that still exist. Once one is deleted, the runs that were copied from it are read in its fork."""
        sources = defaultdict(set)
        for table, column in ((self.table, self.table.first("runs")), (self.runs, "run_data")):
            if table and column:
                for name, stored in table.holding(_FORK_MARK, "session_id", thread_ids, column):
                    runs = loaded(stored)
                    for run in runs if isinstance(runs, list) else [runs]:
                        if isinstance(run, dict) and (source := str(run.get(_FORK_MARK))) in self._ids:
                            sources[name].add(source)
        return sources

    @cached_property
    def _ids(self) -> set[str]:
        return {name for (name,) in self.table.rows(["session_id"])}
