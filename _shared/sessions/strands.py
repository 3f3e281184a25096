"""Strands' sessions: a file for each message, or one snapshot, for each agent of a session."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..events.conversations import Location
from ..events.coverage import Ability
from ..events.messages import Fields
from ..events.parser import read_message
from ..events.records import Note, Status
from .session import Decoder, Session, add_known, doubt
from .strands_messages import add_message, usage_in

RUNTIME = "Strands"
CAN_TELL = frozenset({Ability.INTERRUPTS, Ability.DUE_STEPS})
CANNOT_TELL = "no model, raised errors or inner agents are stored; a snapshot has no times"
_FILE = re.compile(
    r"/session_([^/]+)/(?:session\.json|agents/agent_[^/]+/(?:agent|messages/message_\d+)\.json|multi_agents/.*)$"
    r"|/([^/]+)/scopes/[^/]+/[^/]+/snapshots/.*\.json$"
)
_ENDINGS = {
    "completed": Status.FINISHED,
    "failed": Status.FAILED,
    "interrupted": Status.INTERRUPTED,
    "executing": Status.NO_OUTCOME,
    "pending": Status.NO_OUTCOME,
}


def new_decoder() -> Decoder:
    return Decoder("strands-agents", "strands.types.session:SessionMessage", _decode)


def sessions_of(path: Path) -> list[str]:
    """The id of the session that a file belongs to, if any, by the folders above it."""
    found = _FILE.search(path.absolute().as_posix())
    return [found[1] or found[2]] if found else []


def add_files(session: Session, documents: Sequence[tuple[Path, Any]], decoder: Decoder) -> None:
    agents: dict[str, list[Any]] = {}
    states: dict[str, Mapping[str, Any]] = {}
    for path, document in documents:
        if path.name.startswith("message_"):
            agents.setdefault(path.parts[-3].removeprefix("agent_"), []).append(decoder(document))
        elif path.name == "agent.json":
            states[path.parts[-2].removeprefix("agent_")] = {**document, **document.get("_internal_state", {})}
        elif path.name == "multi_agent.json":
            _add_graph(session, document, None)
        elif path.name == "snapshot_latest.json" and document.get("scope") == "multiAgent":
            _add_graph(session, document["data"]["state"], document.get("created_at"))
        elif path.name == "snapshot_latest.json":
            states[path.parts[-3]] = {**document["data"], "updated_at": document.get("created_at")}
            listed = enumerate(document["data"].get("messages") or ())
            agents[path.parts[-3]] = [{"message": message, "message_id": number} for number, message in listed]
    for agent in sorted({*agents, *states}):
        session.conversation.agent = agent
        session.conversation.lane = agent if len(agents) > 1 else ""
        state = states.get(agent, {})
        summary = (state.get("conversation_manager_state") or {}).get("summary_message")
        for stored in sorted(agents.get(agent, ()), key=lambda stored: stored["message_id"]):
            add_message(session, stored, summary)
        _add_state(session, state)


def _decode(kind: Any, data: Any) -> Any:
    return {**data, "message": kind.from_dict(data).to_message()}


def _add_graph(session: Session, state: Mapping[str, Any], time: Any) -> None:
    _add_graph_state(session, state, time)
    _add_state(session, {**state.get("_internal_state", {}), "updated_at": time})


def _add_state(session: Session, state: Mapping[str, Any]) -> None:
    """A pause repeats the last reply and its usage, which are left out."""
    session.state |= state.get("state") or {}
    if removed := (state.get("conversation_manager_state") or {}).get("removed_message_count"):
        session.coverage.remark("the model no longer sees the oldest messages of some sessions")
        if "messages" in state:
            session.coverage.skipped.add(
                "messages that a snapshot's window has dropped", repr(session.thread_id), removed
            )
    pause = state.get("interrupt_state") or {}
    for question in pause.get("interrupts", {}).values() if pause.get("activated") else ():
        if question.get("response") is None:
            session.ask(question.get("name"), question.get("reason"), session.at(state.get("updated_at")))


def _add_graph_state(session: Session, state: Fields, time: Any) -> None:
    """Of a graph or a swarm. Of each node it has only the last reply, and the sum of its tokens."""
    session.coverage.skipped.add("graphs and swarms, whose nodes' calls are not stored", repr(session.thread_id))
    add_known(session, read_message({"role": "user", "content": state.get("current_task")}), session.at(time))
    has_error = _add_nodes(session, state["node_results"], "", time)
    session.conversation.path = None
    ending = _ENDINGS.get(state["status"])
    if ending is None:
        doubt(session, "statuses of runs", state["status"])
    elif ending is Status.FAILED and not has_error:
        session.fail(None, f"the {state.get('type')} failed, as at a limit; the cause is not stored", session.at(time))
    elif ending is Status.NO_OUTCOME:
        session.stop(next(iter(state.get("next_nodes_to_execute") or ()), None))
    session.ending = ending or Status.NO_OUTCOME


def _add_nodes(session: Session, nodes: Mapping[str, Fields], outer: str, time: Any) -> bool:
    """Whether one of them raised. A node that is a graph has the sum of its own nodes' tokens."""
    has_error = False
    for name, node in nodes.items():
        result = node["result"]
        path = f"{outer}/{name}".lstrip("/")
        session.conversation.agent = name
        session.conversation.path = session.conversation.lane = path
        at = session.at(time)
        if result.get("type") == "multiagent_result":
            has_error = _add_nodes(session, result["results"], path, time) or has_error
        elif result.get("type") == "exception":
            session.fail(None, result.get("message") or "the node raised", at)
            has_error = True
        elif result.get("type") == "agent_result":
            _add_reply(session, node, at)
        else:
            doubt(session, "kinds of result", result.get("type"))
    return has_error


def _add_reply(session: Session, node: Fields, at: Location) -> None:
    if message := read_message(node["result"]["message"]):
        message.role = "assistant"
        message.usage = usage_in(node.get("accumulated_usage"))
        message.stop_reason = node["result"].get("stop_reason")
        message.results = []
    if reply := add_known(session, message, at):
        reply.note(Note.TURN_TOKENS)
