"""From a question and a source to a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from _shared.checkpoints.records import Checkpoint, Source, Storage, StoredThread, ThreadFilter
from _shared.checkpoints.selection import ambiguity, select_checkpoint, select_namespace, select_thread
from _shared.display.report import Form, Report
from _shared.display.text import shell_word
from _shared.display.values import Secret
from _shared.display.wording import Id, Text
from _shared.errors import WrongCall
from _shared.events.records import Status
from _shared.settings import Backend
from _shared.times import timestamp

from . import differences, key_paths, render
from .blocks import Summariser
from .results import AboutThread, Checkpoints, Diff, History, KeyValue, KeyValues, NotFound, Result, Threads

_DEFAULT_CHECKPOINTS = 3
_HISTORY_LINES = 100  # more than a summary has room for
_SUBGRAPHS_LISTED = 10
_DAMAGED = (Storage.MISSING, Storage.UNDECODABLE)


@dataclass(frozen=True)
class Question:
    """What is asked of one thread."""

    thread_id: str  # or its start
    subgraph: str | None
    checkpoint_id: str | None
    history: bool
    diff: Sequence[str] | None  # two checkpoints
    key: str | None
    expect: Sequence[str]


def list_threads(
    source: Source, backend: Backend, wanted: ThreadFilter, key: str | None, form: Form, command: str
) -> Report:
    if form.check and not (wanted.statuses or wanted.with_errors):
        # A check must not pass only because the failed thread is beyond the limit.
        wanted = replace(wanted, statuses=frozenset([Status.FAILED]))
    found = source.threads(wanted)
    if found is None:
        raise WrongCall(
            "the backend's reader cannot list threads",
            "give it list_threads(limit), returning rows with .thread_id and .created_at; or use --table",
        )
    values = []
    if key:
        for summary in found.threads:
            thread = source.thread(summary.thread_id, depth=1)
            values.append(_key_value(thread.checkpoint(thread.ids[0]), key, form))
    statuses = sorted(wanted.statuses)
    result = Threads(found.threads, found.total, found.has_more, _in_words(wanted), statuses, values, command)
    return _report(result, source, backend.warnings)


def show_thread(source: Source, backend: Backend, question: Question, form: Form, command: str) -> Report:
    thread_id = select_thread(source, question.thread_id)
    namespace = select_namespace(source, thread_id, question.subgraph)
    limit = _limit(question, form)
    thread = source.thread(thread_id, namespace, None if question.checkpoint_id or question.diff else limit)
    if not thread.ids:
        absent = _not_found(source, thread_id, command)
        report = _report(absent, source, [*backend.warnings, *thread.warnings(), *ambiguity(source, thread_id)])
        return replace(report, headline=Text("No checkpoint rows for thread_id={}", Id(thread_id)))
    thread_command = f"{command} --thread-id{'=' if thread_id.startswith('-') else ' '}{shell_word(thread_id)}"
    command = f"{thread_command} --subgraph {shell_word(namespace)}" if namespace else thread_command
    about = AboutThread(thread_id, namespace, len(thread.ids), thread.complete, command, thread_command)
    start = thread.ids.index(select_checkpoint(thread, question.checkpoint_id)) if question.checkpoint_id else 0
    result = _Reading(source, backend, thread, about, thread.ids[start:][:limit], form).answer(question)
    return _report(result, source, [*backend.warnings, *thread.warnings()])


def _report(result: Result, source: Source, warnings: Sequence[str]) -> Report:
    origin = {**source.origin(), "warnings": warnings}
    return Report(result, render.parts(result), origin, check_code=_check_code(result))


def _limit(question: Question, form: Form) -> int | None:
    if question.history:
        return form.most_rows(_HISTORY_LINES, in_json=None)
    return form.limit or (1 if question.checkpoint_id or question.key else _DEFAULT_CHECKPOINTS)


def _in_words(wanted: ThreadFilter) -> str | None:
    filters = []
    if wanted.statuses:
        filters.append(f"status {' or '.join(sorted(wanted.statuses))}")
    if wanted.since:
        filters.append(f"last active since {timestamp(wanted.since)}")
    if wanted.until:
        filters.append(f"last active before {timestamp(wanted.until)}")
    if wanted.with_errors:
        filters.append("with errors at any step")
    return ", ".join(filters) or None


def _not_found(source: Source, thread_id: str, command: str) -> NotFound:
    newest = source.threads(ThreadFilter(5))
    calls = source.subgraphs(thread_id, source.namespaces(thread_id)[:_SUBGRAPHS_LISTED])
    return NotFound(thread_id, source.elsewhere(thread_id), newest.threads if newest else None, calls, command)


def _key_value(checkpoint: Checkpoint, path: str, form: Form) -> KeyValue:
    found = key_paths.look_up(checkpoint, path, show_secrets=form.show_secrets)
    value = found.value.value if form.show_secrets and isinstance(found.value, Secret) else found.value
    return KeyValue(checkpoint.id, checkpoint.step, checkpoint.time, found.storage, found.found, value, found.note)


@dataclass(frozen=True)
class _Reading:
    source: Source
    backend: Backend
    thread: StoredThread
    about: AboutThread
    ids: Sequence[str]
    form: Form

    def answer(self, question: Question) -> Result:
        if question.history:
            return self._history()
        if question.diff:
            return self._diff(question.diff, question.key)
        if question.key:
            return self._key(question.key)
        return self._checkpoints(question.expect)

    def _checkpoints(self, expect: Sequence[str]) -> Checkpoints:
        read = [self.thread.checkpoint(id_) for id_ in self.ids]
        failed = self.thread.failed_ids()
        earlier = [id_ for id_ in failed or () if id_ < self.ids[-1]]
        expected = self._expected(expect)
        step_key = self.backend.get("step_key")
        summariser = Summariser(expected.keys, step_key, self.backend.get("messages_key"), self.form.show_secrets)
        inside = f"{self.about.namespace}|" if self.about.namespace else ""
        calls = [name for name in self.source.namespaces(self.about.thread_id) if name.startswith(inside)]
        listed = calls if self.form.json or self.form.raw_json else calls[:_SUBGRAPHS_LISTED]
        return Checkpoints(
            **vars(self.about),
            step_key=step_key,
            expected_from=expected.origin,
            expected_are_declared=expected.are_declared,
            checkpoints=[summariser.block(checkpoint, raw=self.form.raw_json) for checkpoint in read],
            subgraphs=self.source.subgraphs(self.about.thread_id, listed),
            subgraph_count=len(calls),
            missing_nodes=self.thread.missing_nodes() if expected.are_declared or self.form.check else [],
            earlier_failures=None if failed is None else len(earlier),
            latest_earlier_failure=next(self.thread.history(earlier[:1]), None),
        )

    def _history(self) -> History:
        older = len(self.thread.ids) - self.thread.ids.index(self.ids[-1]) - 1
        return History(**vars(self.about), history=list(self.thread.history(self.ids)), older=older)

    def _key(self, path: str) -> KeyValues:
        values = [_key_value(self.thread.checkpoint(id_), path, self.form) for id_ in self.ids]
        return KeyValues(**vars(self.about), key=path, checkpoints=values)

    def _diff(self, between: Sequence[str], only: str | None) -> Diff:
        before, after = (self.thread.checkpoint(select_checkpoint(self.thread, wanted)) for wanted in between)
        keys = sorted({*before.fields, *after.fields})
        if not keys and (before.problem or after.problem):
            keys = ["state"]
        paths = [only] if only else [key_paths.spell([key]) for key in keys]
        by_path = {
            path: differences.between(before, after, path, show_secrets=self.form.show_secrets) for path in paths
        }
        changes = [change for found in by_path.values() for change in found]
        if only and not changes:
            lookup = key_paths.look_up(after, only, show_secrets=False)
            if not lookup.found:
                raise WrongCall(f"neither checkpoint has {only}: {lookup.note}", "correct --key")
        return Diff(
            **vars(self.about),
            before_id=before.id,
            after_id=after.id,
            before_step=before.step,
            after_step=after.step,
            changes=changes[: self.form.limit],
            change_count=len(changes),
            unchanged=[path for path, found in by_path.items() if not found],
        )

    def _expected(self, expect: Sequence[str]) -> "_Expected":
        if expect:
            return _Expected([key.strip() for given in expect for key in given.split(",") if key.strip()], "--expect")
        setting = self.backend.settings.get("expected_fields")
        # The setting describes the main graph's state; a subgraph has its own.
        if setting and not self.about.namespace:
            return _Expected([str(key) for key in setting.value], setting.origin)
        declared = self.thread.declared_keys()
        return _Expected([], None) if declared is None else _Expected(declared, "the graph", are_declared=True)


@dataclass(frozen=True)
class _Expected:
    keys: Sequence[str]
    origin: str | None
    are_declared: bool = False


def _check_code(result: Result) -> int:
    match result:
        case Threads(threads=[]):
            return 0 if result.total else 3
        case Threads():
            return 1
        case Checkpoints(checkpoints=[newest, *_]):
            is_damaged = newest.problem or any(field.storage in _DAMAGED for field in newest.fields)
            # A graph may declare keys that only some runs write.
            lacks_keys = not result.expected_are_declared and not all(key.present for key in newest.expected)
            is_stuck = newest.misplaced_results or result.missing_nodes
            return 1 if newest.status is Status.FAILED or is_damaged or lacks_keys or is_stuck else 0
        case History():
            return 1 if any(line.errors for line in result.history) else 0
        case KeyValues():
            return 0 if result.checkpoints[0].found else 1
        case Diff():
            return 1 if result.change_count else 0
    return 3
