"""Where an agent's activity is: flags, then the `activity` settings, then its checkpoints, then its traces."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from .. import cli, times
from ..backend.guard.account import guard_data
from ..display import Display, output
from ..display.text import listed
from ..errors import Unreadable, WrongCall, did_you_mean
from ..events.records import Notes, Record
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped, find_files
from ..logs.columns import check_mapping
from ..logs.dates import Dates
from ..logs.files import LogFiles, holds_spans
from ..logs.rows import Rows
from ..settings import Backend, Setting, checked_table
from ..spans.events import SpanRecords
from ..spans.files import TraceFiles
from ..spans.mapping import find_mapper
from ..spans.selection import by_thread
from ..spans.sources import SpanSource, find_spans

SETTINGS: dict[str, Any] = {"files": (str, list), "columns": dict}
SETTINGS |= dict.fromkeys(("table", "source", "timezone", "date_order"), str)
_RECENT = timedelta(hours=24)
_FORMS = "traces, OpenAI or Anthropic messages, a Claude Code or Codex log, or CSV or JSON rows with a `tool` column"


class Activity:
    """Read `records()` once; after that, the rest says what was read."""

    def __init__(self, backend: Backend, args: argparse.Namespace, setting: Setting | None = None) -> None:
        self.backend, self.args = backend, args
        self.setting = setting or backend.settings.get("activity") or Setting({}, "", backend.root)
        self.options = options = checked_table(self.setting, SETTINGS)
        self.notes = Notes()
        self.label = ""
        self.is_checkpoints = False
        self.is_backends_own = not args.file
        self.db_is_source = bool(args.db)  # not so for a skill that needs the database for other things
        self.since: datetime | None = args.since
        zone = args.timezone or options.get("timezone")
        dates = Dates(self.notes, times.zone(zone) if zone else None, args.date_order or options.get("date_order"))
        mapping = {**options.get("columns", {}), **cli.pairs(args.column, "--column")}
        self.rows = Rows(self.notes, dates, check_mapping(mapping))

    def records(self, *, whole_threads: bool = False, replies: bool = True, outcomes: bool = True) -> Iterator[Record]:
        """With `whole_threads`, what is older than `since` comes too where it was read anyway.

        Without `replies` or `outcomes`, a source may save itself the model calls, or the judging of results.
        """
        self.rows.with_replies, self.rows.with_outcomes = replies, outcomes
        records = self._chosen()
        if self.args.thread_id is not None:
            records = self._of_run(records, self.args.thread_id)
        if self.args.since is None or whole_threads:
            return records
        start = self.args.since.timestamp()
        return (record for record in records if record.time is None or record.time >= start)

    def about(self) -> dict[str, Any]:
        notes = self.notes
        forms = f" ({', '.join(sorted(notes.forms - {''}))})" if notes.forms else ""
        since = f", since {times.timestamp(self.args.since)}" if self.args.since else ""
        return {
            "source": f"{self.label}{forms}{since}",
            "skipped": notes.skipped.lines(),
            "warnings": self.backend.warnings,
            "notes": list(notes.remarks),
            "cannot_tell": [f"{what}: {count:,}" for what, count in notes.lacks.items()],
        }

    def print(self, data: Mapping[str, Any], lines: Sequence[str], how_to_get_more: str) -> None:
        display, about = Display(self.args.show_secrets), self.about()
        if self.args.json or self.args.raw_json:
            output.print_json(display.record({**about, **data}) | guard_data(display))
            return
        head = cli.head_lines(display, about["source"], about["skipped"], about["warnings"])
        head += [f"note: {display.text(note)}" for note in about["notes"][:6]]
        output.print_text(
            [*head, f"not in the source: {listed(about['cannot_tell'], separator='; ')}", *lines], how_to_get_more
        )

    def _chosen(self) -> Iterator[Record]:
        args, options = self.args, self.options
        max_mb = args.max_mb or MAX_RECORD_MB
        if sum(map(bool, (args.file or args.url, args.log_table, args.source))) > 1:
            raise WrongCall("more than one source is named", "give one of --file, --url, --table and --source")
        if args.file:
            return self._files(find_files(args.file, Path.cwd(), max_mb))
        source = "traces" if args.url else args.source
        if args.log_table or (not source and "table" in options):
            return self._table(args.log_table or options["table"])
        if not source and "files" in options and not self.db_is_source:
            return self._files(find_files(Setting(options["files"], "", Path()).values, self.setting.base, max_mb))
        source = source or options.get("source")
        if source == "traces":
            if (spans := find_spans(self.backend, args)) is None:
                raise WrongCall("no traces are named", "give --file or --url, or set `traces`")
            return self._spans(spans)
        return self._checkpoints(or_traces=source is None)

    def _files(self, files: Sequence[InputFile]) -> Iterator[Record]:
        self.label = listed([file.name for file in files], 200)
        logs, traces = LogFiles(self.rows), []

        def parts() -> Iterator[Iterator[Record]]:
            for file in files:
                with file.open(skipped := Skipped()) as stream:
                    if holds_spans(stream.peek(1)[:65536] or b" "):
                        traces.append(file)
                        continue
                    yield logs.read(file, stream)
                self.notes.skipped.update(skipped)
            yield itertools.chain(logs.finish(), self.rows.finish())
            if traces:
                label = self.label
                yield self._spans(source := TraceFiles(traces, ""))
                self.label, self.notes.forms = label, self.notes.forms | source.forms
            if not self.notes.forms:
                why = (
                    listed(self.notes.skipped.lines(), 600, "; ")
                    if self.notes.skipped.found
                    else "it is empty, or has only bookkeeping"
                )
                raise Unreadable(
                    f"no calls in {self.label}: {why}", f"give {_FORMS}; --column tool=NAME maps another name"
                )

        return itertools.chain.from_iterable(parts())

    def _spans(self, source: SpanSource) -> Iterator[Record]:
        own_key, thread_id = self.backend.get("thread_attribute"), self.args.thread_id
        spans = source.everything(self.since) if thread_id is None else None
        if spans is None:
            try:
                spans = iter(by_thread(source, thread_id, own_key).spans)
            except WrongCall:  # a trace without a thread is a run under its own id
                if not (found := source.of_traces([thread_id])):
                    raise
                spans = iter(found)
        yield from SpanRecords(self.notes, own_key, find_mapper(self.backend), thread_id).read(spans)
        self.label = source.label
        self.notes.skipped.update(source.skipped)

    def _table(self, name: str) -> Iterator[Record]:
        from ..databases import connect_postgres
        from ..logs.table import read_table

        with contextlib.ExitStack() as exits:
            database = connect_postgres(self.backend, exits)
            self.label = f"{name} in {database.label}"
            yield from read_table(database, name, self.rows, self.args.thread_id, self.since)
        yield from self.rows.finish()

    def _checkpoints(self, or_traces: bool) -> Iterator[Record]:
        from ..checkpoints.langgraph.events import read_checkpoints
        from ..checkpoints.sources import open_source
        from ..databases.discovery import find_database

        backend, thread_id = self.backend, self.args.thread_id
        if or_traces and not backend.settings.keys() & {"reader", "saver"} and find_database(backend) is None:
            if spans := find_spans(backend, self.args):
                yield from self._spans(spans)
                return
            if "graph" not in backend.settings and not backend.langgraph_json:
                raise WrongCall(
                    f"no log is named, and no database was found for {backend.root}",
                    "give --file, --url or --db, or --backend the folder of your application",
                )
        since = self.since or datetime.now(UTC) - _RECENT
        with open_source(backend) as source:
            yield from read_checkpoints(source, self.notes, backend.get("messages_key"), thread_id, since)
            origin = source.origin()
        window = (
            "" if thread_id is not None or self.since else ", threads active in the last 24h (--since goes further)"
        )
        self.is_checkpoints = True
        self.label = f"checkpoints in {origin['source']}{window}"
        if origin.get("decoder", "").startswith("best-effort"):
            self.notes.remarks[f"decoder: {origin['decoder']}"] = None

    def _of_run(self, records: Iterator[Record], run: str) -> Iterator[Record]:
        """A subagent's run is named `session/agent`, and belongs to the session."""
        others: dict[str, None] = {}
        is_found, prefix = False, f"{run}/"
        for record in records:
            if record.run == run or record.run.startswith(prefix):
                is_found = True
                yield record
            elif len(others) < 1000:
                others[record.run] = None
        if others and not is_found:
            raise WrongCall(
                f"{self.label} has no run {run!r}{did_you_mean(run, others)}", f"it has {listed([*map(repr, others)])}"
            )
