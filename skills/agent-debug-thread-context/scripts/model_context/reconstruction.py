"""Getting the request that the model is given, by running the code that builds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from _shared.backend.guard.state import guard
from _shared.backend_imports import load, running, wait_for
from _shared.checkpoints.records import Checkpoint
from _shared.display.values import fields_of, inert
from _shared.display.wording import Line
from _shared.errors import Unreadable, WrongCall
from _shared.events.histories import messages_keys, value_at
from _shared.events.parser import read_message
from _shared.replay.external_calls import ModelRequest
from _shared.replay.flags import RunOptions, ThreadChoice
from _shared.replay.interception import with_system
from _shared.replay.recording import Recording, new_messages
from _shared.replay.request_sizes import Misfit, SizeCheck
from _shared.replay.runs import Replay, Run
from _shared.replay.starts import start_from
from _shared.replay.subject import Subject, open_subject
from _shared.settings import Backend

_SEARCH_DEPTH = 200


@dataclass(frozen=True)
class WantedCall:
    thread: ThreadChoice
    from_end: int  # 1 is the last call
    node: str | None
    needs_graph: bool  # the user named one, so the stored messages alone will not do
    options: RunOptions


@dataclass(frozen=True)
class Reconstruction:
    origin: Mapping[str, Any]
    stored: list[Any]
    request: ModelRequest | None
    about: str  # which call this is, or why there is none
    mocked: list[str] | None = None  # None: nothing was replayed
    later: list[Any] = field(default_factory=list)  # stored after the call
    notes: list[Line] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)


def reconstruct(backend: Backend, wanted: WantedCall) -> Reconstruction:
    if setting := backend.settings.get("thread_fetcher"):
        # The fetcher has to reach the chat service, so the network is closed only after it.
        fetch = load(backend, setting)
        with running(backend, setting.value):
            fetched = wait_for(fetch(wanted.thread.thread_id))
            fetched = fetched if isinstance(fetched, list | Mapping) else list(fetched or ())
        origin = {"source": f"{setting.value} ({setting.origin})", "warnings": backend.warnings}
        return _own_context(backend, wanted.options, origin, fetched)
    with open_subject(backend, wanted.thread, wanted.options) as subject:
        thread = subject.thread
        if not thread.has_graph:
            state = thread.live(subject.start_id)
            key = _messages_key(backend, thread.checkpoint(subject.start_id))
            values = state if isinstance(state, Mapping) else vars(state)
            return _own_context(backend, wanted.options, subject.origin(), list(values.get(key) or ()))
        replay = Replay(backend, wanted.options)
        if thread.graph is None and not wanted.needs_graph:
            stored = _stored(backend, thread.checkpoint(subject.start_id))
            about = "without the graph, these are only the stored messages, not what the model gets"
            return Reconstruction(subject.origin(), stored, None, about)
        return _from_graph(replay, subject, wanted)


def _from_graph(replay: Replay, subject: Subject, wanted: WantedCall) -> Reconstruction:
    calls = replay.calls
    is_next = wanted.options.input is not None
    newest = subject.thread.checkpoint(subject.thread.ids[0])
    calls.catches = lambda request: is_next and _is_wanted(request, wanted.node)
    calls.install(subject.graph())
    to_skip = wanted.from_end - 1
    why = f"no model call was found in the last {_SEARCH_DEPTH} steps"
    for checkpoint in _candidates(subject, wanted.node, is_next=is_next):
        stops_before = len(guard.stopped)
        run, misfits = _run_again(replay, subject, checkpoint)
        of_node = [request for request in calls.requests if not wanted.node or request.node in (wanted.node, None)]
        requests = [request for request in of_node if _is_wanted(request, wanted.node)] or of_node
        if to_skip < len(requests):
            request = requests[-1 - to_skip]
            stored = _stored(replay.backend, checkpoint)
            node = request.node or ", ".join(dict.fromkeys(step.node for step in run.steps if step.output is None))
            which = "the next call, with the given input" if is_next else f"call {wanted.from_end} from the end"
            about = f"{which}: {request.model} in {node}, from checkpoint {checkpoint.id} (step {checkpoint.step})"
            if others := len(calls.requests) - 1:
                run.notes.append(f"this run made {others} other model calls; see --call and --node")
            later = _added_since(stored, _stored(replay.backend, newest))
            misfits = [misfit for misfit in misfits if f"{request.path}/".startswith(f"{misfit.node}/")]
            warnings = [misfit.warning(replay.backend) for misfit in misfits]
            origin = subject.origin()
            origin["warnings"] = [*warnings, *origin["warnings"]]
            return Reconstruction(origin, stored, request, about, calls.mocked, later, run.notes, misfits)
        to_skip -= len(requests)
        failure = _failure(run, guard.stopped[stops_before:])
        if failure and not requests and (is_next or subject.chosen_id or _has_reply(checkpoint, wanted.node)):
            why = f"the run ended before the model: {failure}; see --config, --context and --mock"
            break
    return Reconstruction(subject.origin(), _stored(replay.backend, newest), None, why, calls.mocked)


def _run_again(replay: Replay, subject: Subject, checkpoint: Checkpoint) -> tuple[Run, list[Misfit]]:
    """The one step from this checkpoint; with an input, the turn that it starts."""
    calls = replay.calls
    calls.requests.clear()
    calls.mocked.clear()
    calls.graph = subject.graph(checkpoint.id)
    start = start_from(subject, checkpoint)
    if replay.options.input is not None:
        return replay.run(calls.graph, start, replay.options.input, None), []
    calls.recording = Recording()
    calls.recording.add(subject, checkpoint)
    sizes = SizeCheck(replay, start)
    run = replay.run(calls.graph, start, None, "*")
    return run, list(sizes.misfits(run))


def _added_since(stored: list[Any], now: list[Any]) -> list[Any]:
    known = {message.id for message in map(read_message, stored) if message}
    if not any(known):
        return now[len(stored) :]
    return [item for item in now if (message := read_message(item)) and message.id not in known]


def _failure(run: Run, stopped: list[str]) -> str | None:
    if run.ended:
        return run.ended
    for step in run.steps:
        if step.error:
            return f"{step.node} raised {step.error}"
    # A node that survives a stopped connection may have been calling its model by a client that we do not know.
    return f"the guard stopped a {stopped[0]}" if stopped else None


def _candidates(subject: Subject, node: str | None, *, is_next: bool) -> Iterator[Checkpoint]:
    """Checkpoints from which a model may have been called, newest first. A call that failed left no reply."""
    if is_next or subject.chosen_id:
        yield subject.thread.checkpoint(subject.start_id)
        return
    for id_ in subject.thread.ancestry(subject.start_id)[:_SEARCH_DEPTH]:
        checkpoint = subject.thread.checkpoint(id_)
        tasks = [task for task in checkpoint.tasks or () if node in (None, task.node)]
        if _has_reply(checkpoint, node) or any(task.error or node for task in tasks):
            yield checkpoint


def _has_reply(checkpoint: Checkpoint, wanted: str | None) -> bool:
    tasks = [task for task in checkpoint.tasks or () if wanted in (None, task.node)]
    return any(message.role == "assistant" for task in tasks for _, message in new_messages(checkpoint, task))


def _is_wanted(request: ModelRequest, node: str | None) -> bool:
    """A call on the conversation, and not a summary or a one-off prompt: messages from the state have ids."""
    if node or request.is_summary:
        return request.node == node and not request.is_summary
    return bool(request.tools) or any(message and message.id for message in map(read_message, request.messages))


def _messages_key(backend: Backend, checkpoint: Checkpoint) -> str:
    found = messages_keys({key: field.value for key, field in checkpoint.fields.items()}, backend.get("messages_key"))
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


def _own_context(backend: Backend, options: RunOptions, origin: Mapping[str, Any], thread: Any) -> Reconstruction:
    setting = backend.settings.get("context_builder")
    stored = inert(thread["messages"] if isinstance(thread, Mapping) else thread)
    if setting is None:
        about = "without a `context_builder` setting, these are only the stored messages"
        return Reconstruction(origin, stored, None, about)
    calls = Replay(backend, options).calls
    build = load(backend, setting)
    if options.input is not None and isinstance(thread, list):
        thread = [*thread, *options.input.get("messages", [options.input])]
    with running(backend, setting.value):
        built = inert(wait_for(build(thread)))
    parts = fields_of(built) or {"messages": built}
    system = [parts["system"]] if parts.get("system") else []
    request = ModelRequest(None, "unknown", with_system(system, parts.get("messages") or []), parts.get("tools") or [])
    about = f"what {setting.value} builds from the thread as it is now"
    return Reconstruction(origin, stored, request, about, calls.mocked)
