"""From the flags and a source to a report."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from _shared.checkpoints.records import Checkpoint, Source, Storage, Thread, ThreadFilter
from _shared.checkpoints.selection import ambiguity, select_checkpoint, select_namespace, select_thread
from _shared.display import Display
from _shared.display.text import shell_word
from _shared.errors import WrongCall
from _shared.events.records import Status
from _shared.settings import Backend
from _shared.times import timestamp

from . import differences, key_paths
from .blocks import Summariser
from .reports import AboutThread, Body, Checkpoints, Diff, History, KeyValue, KeyValues, NotFound, Report, Threads

DEFAULT_CHECKPOINTS = 3
DEFAULT_THREADS = 20
_HISTORY_LINES = 100  # more than a summary has room for
_SUBGRAPHS_LISTED = 10
_DAMAGED = (Storage.MISSING, Storage.UNDECODABLE)


def report(source: Source, backend: Backend, args: argparse.Namespace, display: Display, command: str) -> Report:
    if args.threads:
        body: Body = _threads(source, args, command)
        return Report(source.origin(), backend.warnings, body, _check_code(body))
    args.thread_id = select_thread(source, args.thread_id)
    namespace = select_namespace(source, args.thread_id, args.subgraph)
    limit = _limit(args)
    thread = source.thread(args.thread_id, namespace, None if args.checkpoint_id or args.diff else limit)
    if thread.ids:
        command += f" --thread-id{'=' if args.thread_id.startswith('-') else ' '}{shell_word(args.thread_id)}"
        command += f" --subgraph {shell_word(namespace)}" if namespace else ""
        about = AboutThread(args.thread_id, namespace, len(thread.ids), thread.complete, command)
        start = thread.ids.index(select_checkpoint(thread, args.checkpoint_id)) if args.checkpoint_id else 0
        reading = _Reading(source, backend, thread, about, thread.ids[start:][:limit], args, display)
        view = reading.history if args.history else reading.diff if args.diff else reading.key if args.key else None
        body = view() if view else reading.checkpoints()
    else:
        newest = source.threads(ThreadFilter(5))
        calls = source.subgraphs(args.thread_id, source.namespaces(args.thread_id)[:_SUBGRAPHS_LISTED])
        body = NotFound(
            args.thread_id, source.elsewhere(args.thread_id), newest.threads if newest else None, calls, command
        )
    warnings = [*backend.warnings, *thread.warnings(), *([] if thread.ids else ambiguity(source, args.thread_id))]
    return Report(source.origin(), warnings, body, _check_code(body))


def _limit(args: argparse.Namespace) -> int | None:
    if args.limit:
        return int(args.limit)
    if args.history:
        return None if args.json or args.raw_json else _HISTORY_LINES
    return 1 if args.checkpoint_id or args.key else DEFAULT_CHECKPOINTS


def _threads(source: Source, args: argparse.Namespace, command: str) -> Threads:
    # A check must not pass only because the failed thread is beyond the limit.
    statuses = frozenset(map(Status, args.status or ([Status.FAILED] if args.check and not args.with_errors else [])))
    wanted = ThreadFilter(args.limit or DEFAULT_THREADS, statuses, args.since, args.older_than, args.with_errors)
    found = source.threads(wanted)
    if found is None:
        raise WrongCall(
            "the backend's reader cannot list threads",
            "give it list_threads(limit), returning rows with .thread_id and .created_at; or use --table",
        )
    filters = [f"status {' or '.join(sorted(wanted.statuses))}"] if wanted.statuses else []
    filters += [f"last active since {timestamp(wanted.since)}"] if wanted.since else []
    filters += [f"last active before {timestamp(wanted.until)}"] if wanted.until else []
    filters += ["with errors at any step"] if wanted.with_errors else []
    newest = (source.thread(summary.thread_id, depth=1) for summary in found.threads if args.key)
    values = [_key_value(thread.checkpoint(thread.ids[0]), args) for thread in newest]
    return Threads(found.threads, found.total, found.has_more, ", ".join(filters) or None, values, command)


def _key_value(checkpoint: Checkpoint, args: argparse.Namespace) -> KeyValue:
    found = key_paths.look_up(checkpoint, args.key, show_secrets=args.show_secrets)
    return KeyValue(checkpoint.id, checkpoint.step, checkpoint.time, **vars(found))


@dataclass(frozen=True)
class _Reading:
    source: Source
    backend: Backend
    thread: Thread
    about: AboutThread
    ids: Sequence[str]
    args: argparse.Namespace
    display: Display

    def checkpoints(self) -> Checkpoints:
        read = [self.thread.checkpoint(id_) for id_ in self.ids]
        failed = self.thread.failed_ids()
        earlier = [id_ for id_ in failed or () if id_ < self.ids[-1]]
        expected, expected_from = self._expected()
        step_key = self.backend.get("step_key")
        summariser = Summariser(self.display, expected, step_key, self.backend.get("messages_key"))
        inside = f"{self.about.namespace}|" if self.about.namespace else ""
        calls = [
            namespace for namespace in self.source.namespaces(self.about.thread_id) if namespace.startswith(inside)
        ]
        listed = calls if self.args.json or self.args.raw_json else calls[:_SUBGRAPHS_LISTED]
        return Checkpoints(
            **vars(self.about),
            step_key=step_key,
            expected_from=expected_from,
            checkpoints=[summariser.block(checkpoint, raw=self.args.raw_json) for checkpoint in read],
            subgraphs=self.source.subgraphs(self.about.thread_id, listed),
            subgraph_count=len(calls),
            missing_nodes=self.thread.missing_nodes() if expected_from == "the graph" or self.args.check else [],
            earlier_failures=None if failed is None else len(earlier),
            latest_earlier_failure=next(self.thread.history(earlier[:1]), None),
        )

    def history(self) -> History:
        older = len(self.thread.ids) - self.thread.ids.index(self.ids[-1]) - 1
        return History(**vars(self.about), history=list(self.thread.history(self.ids)), older=older)

    def key(self) -> KeyValues:
        values = [_key_value(self.thread.checkpoint(id_), self.args) for id_ in self.ids]
        return KeyValues(**vars(self.about), key=self.args.key, checkpoints=values)

    def diff(self) -> Diff:
        before, after = (self.thread.checkpoint(select_checkpoint(self.thread, wanted)) for wanted in self.args.diff)
        keys = sorted({*before.fields, *after.fields}) or (["state"] if before.problem or after.problem else [])
        paths = [self.args.key] if self.args.key else [key_paths.spell([key]) for key in keys]
        by_path = {
            path: differences.between(before, after, path, show_secrets=self.display.show_secrets) for path in paths
        }
        changes = [change for found in by_path.values() for change in found]
        if (
            self.args.key
            and not changes
            and not (found := key_paths.look_up(after, self.args.key, show_secrets=False)).found
        ):
            raise WrongCall(f"neither checkpoint has {self.args.key}: {found.note}", "correct --key")
        return Diff(
            **vars(self.about),
            before_id=before.id,
            after_id=after.id,
            before_step=before.step,
            after_step=after.step,
            changes=changes[: self.args.limit],
            change_count=len(changes),
            unchanged=[path for path, found in by_path.items() if not found],
        )

    def _expected(self) -> tuple[list[str], str | None]:
        if self.args.expect:
            return [key.strip() for given in self.args.expect for key in given.split(",") if key.strip()], "--expect"
        setting = self.backend.settings.get("expected_fields")
        # The setting describes the main graph's state; a subgraph has its own.
        if setting and not self.about.namespace:
            return [str(key) for key in setting.value], setting.origin
        declared = self.thread.declared_keys()
        return ([], None) if declared is None else (declared, "the graph")


def _check_code(body: Body) -> int:
    match body:
        case Threads():
            return 1 if body.threads else 0 if body.total else 3
        case Checkpoints(checkpoints=[newest, *_]):
            is_damaged = newest.problem or any(field.storage in _DAMAGED for field in newest.fields)
            # A graph may declare keys that only some runs write.
            lacks_keys = body.expected_from != "the graph" and not all(key.present for key in newest.expected)
            is_stuck = newest.misplaced_results or body.missing_nodes
            return int(bool(newest.status is Status.FAILED or is_damaged or lacks_keys or is_stuck))
        case History():
            return int(any(line.errors for line in body.history))
        case KeyValues():
            return int(not body.checkpoints[0].found)
        case Diff():
            return int(bool(body.change_count))
    return 3
