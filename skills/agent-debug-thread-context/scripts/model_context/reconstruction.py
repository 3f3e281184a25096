"""Getting the request that the model is given, by running the code that builds it."""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from _shared.backend.guard.state import guard
from _shared.backend_imports import load, running, wait_for
from _shared.checkpoints.records import Checkpoint
from _shared.display.values import fields_of, inert
from _shared.errors import Unreadable, WrongCall
from _shared.events.histories import messages_keys, value_at
from _shared.events.parser import read_message
from _shared.replay.doors import Doors, ModelRequest
from _shared.replay.recording import new_messages
from _shared.replay.runs import run_graph
from _shared.replay.setting_up import Replay, start_from
from _shared.replay.subject import Subject, open_subject
from _shared.settings import Backend

_SEARCH_DEPTH = 200


@dataclass
class Reconstruction:
    origin: Mapping[str, Any]
    stored: list[Any]
    request: ModelRequest | None
    about: str  # which call this is, or why there is none
    mocked: list[str] | None = None  # None: nothing was replayed
    later: list[Any] = field(default_factory=list)  # stored after the call
    notes: list[str] = field(default_factory=list)


def reconstruct(backend: Backend, args: argparse.Namespace) -> Reconstruction:
    replay = Replay(backend, args)
    if setting := backend.settings.get("thread_fetcher"):
        # The fetcher has to reach the chat service, so the network is closed only after it.
        fetch = load(backend, setting)
        with running(backend, setting.value):
            fetched = wait_for(fetch(args.thread_id))
            fetched = fetched if isinstance(fetched, list | Mapping) else list(fetched or ())
        return _own_context(
            replay, {"source": f"{setting.value} ({setting.origin})", "warnings": backend.warnings}, fetched
        )
    with open_subject(backend, args) as subject:
        thread = subject.thread
        if thread.runtime_name == "own":
            state, key = thread.live(subject.start_id), _messages_key(backend, thread.checkpoint(subject.start_id))
            state = state if isinstance(state, Mapping) else vars(state)
            return _own_context(replay, subject.origin(), list(state.get(key) or ()))
        doors = replay.guard()
        if thread.graph is None and not args.graph:
            stored = _stored(backend, thread.checkpoint(subject.start_id))
            about = "without the graph, these are only the stored messages, not what the model gets"
            return Reconstruction(subject.origin(), stored, None, about)
        return _from_graph(replay, doors, subject, args)


def _from_graph(replay: Replay, doors: Doors, subject: Subject, args: argparse.Namespace) -> Reconstruction:
    graph, backend, is_next = subject.graph(), subject.backend, replay.input is not None
    newest = subject.thread.checkpoint(subject.thread.ids[0])
    doors.catches = lambda request: is_next and _is_wanted(request, args.node)
    doors.graph = graph
    doors.install()
    skip, why = args.call - 1, f"no model call was found in the last {_SEARCH_DEPTH} steps"
    for checkpoint in _candidates(subject, args, is_next=is_next):
        stops_before = len(guard.stopped)
        doors.requests.clear()
        doors.recording.mocked.clear()
        doors.recording.replies.clear()
        doors.recording.summaries.clear()
        if not is_next:
            doors.recording.add(subject, [checkpoint])
        run = run_graph(
            backend, graph, start_from(subject, checkpoint), replay.input, replay.settings, None if is_next else "*"
        )
        requests = [it for it in doors.requests if not args.node or it.node in (args.node, None)]
        requests = [it for it in requests if _is_wanted(it, args.node)] or requests
        if skip < len(requests):
            request, stored = requests[-1 - skip], _stored(backend, checkpoint)
            node = request.node or ", ".join(dict.fromkeys(step.node for step in run.steps if step.output is None))
            which = "the next call, with the given input" if is_next else f"call {args.call} from the end"
            about = f"{which}: {request.model} in {node}, from checkpoint {checkpoint.id} (step {checkpoint.step})"
            known = {message.id for message in map(read_message, stored) if message}
            now = _stored(backend, newest)
            later = (
                [it for it in now if (message := read_message(it)) and message.id not in known]
                if any(known)
                else now[len(stored) :]
            )
            others = len(doors.requests) - 1
            notes = list(run.notes)
            if others:
                notes.append(f"this run made {others} other model calls; see --call and --node")
            return Reconstruction(subject.origin(), stored, request, about, doors.recording.mocked, later, notes)
        skip -= len(requests)
        failure = run.ended or next((f"{step.node} raised {step.error}" for step in run.steps if step.error), None)
        # A node that survives a stopped connection may have been calling its model by a door that we do not know.
        failure = failure or next((f"the guard stopped a {it}" for it in guard.stopped[stops_before:]), None)
        if failure and not requests and (is_next or subject.chosen_id or _has_reply(checkpoint, args.node)):
            why = f"the run ended before the model: {failure}; see --config, --context and --mock"
            break
    return Reconstruction(subject.origin(), _stored(backend, newest), None, why, doors.recording.mocked)


def _candidates(subject: Subject, args: argparse.Namespace, *, is_next: bool) -> Iterator[Checkpoint]:
    """Checkpoints from which a model may have been called, newest first. A call that failed left no reply."""
    if is_next or subject.chosen_id:
        yield subject.thread.checkpoint(subject.start_id)
        return
    for id_ in subject.line(subject.start_id)[:_SEARCH_DEPTH]:
        checkpoint = subject.thread.checkpoint(id_)
        tasks = [task for task in checkpoint.tasks or () if args.node in (None, task.node)]
        if _has_reply(checkpoint, args.node) or any(task.error or args.node for task in tasks):
            yield checkpoint


def _has_reply(checkpoint: Checkpoint, wanted: str | None) -> bool:
    replies = [node for node, item in new_messages(checkpoint) if (it := read_message(item)) and it.role == "assistant"]
    return any(node != "__start__" and wanted in (None, node) for node in replies)


def _is_wanted(request: ModelRequest, node: str | None) -> bool:
    """A call on the conversation, and not a summary or a one-off prompt: messages from the state have ids."""
    if node or request.is_summary:
        return request.node == node and not request.is_summary
    return bool(request.tools) or any(message and message.id for message in map(read_message, request.messages))


def _messages_key(backend: Backend, checkpoint: Checkpoint) -> str:
    found = messages_keys({key: it.value for key, it in checkpoint.fields.items()}, backend.get("messages_key"))
    if len(found) > 1:
        raise WrongCall(f"several keys hold messages: {', '.join(found)}", "name one in the `messages_key` setting")
    return found[0] if found else "messages"


def _stored(backend: Backend, checkpoint: Checkpoint) -> list[Any]:
    key = _messages_key(backend, checkpoint)
    found = checkpoint.fields.get(key) or checkpoint.fields.get(key.partition(".")[0])
    if checkpoint.problem or (found and not found.known):
        cause = checkpoint.problem or (found and f"{found.storage}: {found.note}")
        raise Unreadable(f"the stored messages cannot be read: {cause}", "choose another --checkpoint-id")
    messages = value_at({name: field.value for name, field in checkpoint.fields.items()}, key)
    return messages if isinstance(messages, list) else []


def _own_context(replay: Replay, origin: Mapping[str, Any], thread: Any) -> Reconstruction:
    backend, setting = replay.backend, replay.backend.settings.get("context_builder")
    stored = inert(thread["messages"] if isinstance(thread, Mapping) else thread)
    if setting is None:
        return Reconstruction(
            origin, stored, None, "without a `context_builder` setting, these are only the stored messages"
        )
    doors = replay.guard()
    build = load(backend, setting)
    if replay.input is not None and isinstance(thread, list):
        thread = [*thread, *replay.input.get("messages", [replay.input])]
    with running(backend, setting.value):
        built = inert(wait_for(build(thread)))
    parts = fields_of(built) or {"messages": built}
    messages = parts.get("messages") or []
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    system = [{"role": "system", "content": parts["system"]}] if parts.get("system") else []
    request = ModelRequest(None, "unknown", [*system, *messages], parts.get("tools") or [])
    return Reconstruction(
        origin, stored, request, f"what {setting.value} builds from the thread as it is now", doors.recording.mocked
    )
