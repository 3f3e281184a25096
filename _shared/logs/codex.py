"""Codex rollouts. Usage is a running total that events repeat, and a fork replays its parent's history."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..events.conversations import Conversation, Location
from ..events.coverage import Ability
from ..events.drafts import Draft
from ..events.messages import Fields, Message, ToolResult, as_id, first, plain
from ..events.parser import read_message
from ..events.records import DECLINED, ERROR, OK, SUMMARY, TOOL, Status
from ..events.shapes.openai_responses import BOOKKEEPING
from ..events.speakers import words_of
from ..events.usage import Usage, count, usage_of
from . import bookkeeping
from .log import FormatReader, Line, Log, object_in

_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record")
_ENVELOPE = {"timestamp", "ordinal", "type", "payload"}  # of kinds that later releases add
_ENDINGS = ("task_complete", "turn_complete", "turn_aborted", "error")
_SILENT_ITEMS = bookkeeping.CODEX_ITEMS.union(BOOKKEEPING)


class _Execution(NamedTuple):
    """From an event for a tool that has run. It says whether that failed, which the model's result may not.

    What a script of the model's calls has only these.
    """

    tool: str
    arguments: Any
    result: ToolResult


def _execution(event: Fields, tool: Any, arguments: Any, content: Any, failed: Any) -> _Execution:
    status = event.get("status")
    code = event.get("exit_code")
    result = ToolResult(
        as_id(first(event, "call_id", "id")),
        plain(content),
        bool(failed) or event.get("success") is False or status == "failed",
        outcome=DECLINED if status == "declined" else None,
        exit_code=code if isinstance(code, int) else None,
    )
    return _Execution(str(tool), arguments, result)


def _command(event: Fields) -> _Execution:
    output = first(event, "aggregated_output", "stdout")
    return _execution(event, _COMMAND, {"command": event.get("command")}, output, event.get("exit_code"))


def _patch(event: Fields) -> _Execution:
    return _execution(event, "apply_patch", event.get("changes"), event.get("stderr") or event.get("stdout"), False)


def _mcp_call(event: Fields) -> _Execution:
    asked = object_in(event, "invocation") or event
    ended = object_in(event, "result")
    result = object_in(ended, "Ok") or ended
    error = ended.get("Err") or event.get("error")
    tool = f"mcp__{asked.get('server')}__{asked.get('tool')}"
    return _execution(
        event, tool, asked.get("arguments"), error or result.get("content"), error or result.get("isError")
    )


def _dynamic_call(event: Fields) -> _Execution:
    error = event.get("error")
    return _execution(event, event.get("tool"), event.get("arguments"), error or event.get("content_items"), error)


_COMMAND = "exec_command"
# By the type of the event, or of the item that later releases write in its place.
_EXECUTIONS: dict[str, Callable[[Fields], _Execution]] = {
    **dict.fromkeys(("exec_command_end", "CommandExecution"), _command),
    **dict.fromkeys(("patch_apply_end", "FileChange"), _patch),
    **dict.fromkeys(("mcp_tool_call_end", "McpToolCall"), _mcp_call),
    **dict.fromkeys(("dynamic_tool_call_response", "DynamicToolCall"), _dynamic_call),
}


@dataclass
class _Rollout:
    conversation: Conversation
    family: str  # the session that it was forked from, or its own id
    is_fork: bool = False
    has_id: bool = False
    model: str | None = None
    total: Usage | None = None
    reply: Draft | None = None  # its usage comes after its items
    is_answered: bool = False
    is_counted: bool = False  # by a record, so the next total says nothing new
    met: Counter[int] = field(default_factory=Counter)
    calls: set[int] = field(default_factory=set)  # the ids of those that the model asked for
    failed: set[str | None] = field(default_factory=set)  # of those, by their events
    inner_calls: dict[str | None, tuple[_Execution, Location]] = field(default_factory=dict)


class Codex(FormatReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.rollouts: dict[str, _Rollout] = {}
        self.families: dict[str, str] = {}
        self.parents: dict[str, str] = {}  # of each fork
        self.seen: set[int] = set()

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict) or not isinstance(document.get("payload"), dict):
            return False
        kind = str(document.get("type"))
        if kind not in _KINDS and document.keys() != _ENVELOPE and line.file not in self.rollouts:
            return False
        if line.file not in self.rollouts:
            self.rollouts = {line.file: _Rollout(Conversation(line.file), line.file)}
            self.log.coverage.can_tell |= {Ability.RAISED_ERRORS}
        rollout = self.rollouts[line.file]
        payload = document["payload"]
        if payload.get("turn_id") and (kind == "turn_context" or payload.get("type") == "task_started"):
            rollout.conversation.run_id = str(payload["turn_id"])
        at = Location(self.log.dates.seconds(document.get("timestamp"), line.file), f"{line.file}:", line.number)
        if kind == "session_meta" and payload.get("id"):
            self._start(line.file, payload)
        elif kind == "turn_context" and payload.get("model"):
            rollout.model = str(payload["model"])
        elif kind == "response_item":
            self._add_item(rollout, payload, at)
        elif kind == "event_msg":
            self._add_event(rollout, payload, at)
        elif kind == "token_usage_record" and (usage := usage_of(payload.get("usage"))):
            rollout.is_counted = True
            if not self._is_replay(rollout, hash((str(payload.get("response_id")), usage))):
                self._used(rollout, usage, at)
        elif kind not in bookkeeping.CODEX_LINES and not self._is_replay(rollout, hash(str(payload))):
            self._add_other(rollout, kind, payload, at)
        return True

    def end_file(self) -> None:
        for rollout in self.rollouts.values():
            self._add_inner_calls(rollout)

    def finish(self) -> None:
        for fork, parent in self.parents.items():
            if parent not in self.families:
                reason = "sessions forked from one that was not read, whose replayed calls and tokens count as theirs"
                self.log.coverage.skipped.add(
                    reason, f"{fork}, whose forked_from_id is {parent}; give --file that log too"
                )

    def _doubt(self, rollout: _Rollout, what: str, kind: Any, at: Location) -> None:
        self.log.doubt_kind(rollout.conversation.thread_id, f"Codex {what}", kind, at.where)

    def _add_other(self, rollout: _Rollout, kind: str, payload: Fields, at: Location) -> None:
        if kind == "compacted":
            self.ledger.event(rollout.conversation, SUMMARY, at).text = str(payload.get("message") or "")
        elif kind in ("inter_agent_communication", "agent_message"):
            said = read_message({"role": "system", "content": payload.get("content")}) or Message("system")
            self.ledger.prompt(rollout.conversation, f"{payload.get('author')}: {said.text}", at)
            rollout.is_answered = True
        else:
            self._doubt(rollout, "records", kind, at)

    def _add_item(self, rollout: _Rollout, item: Fields, at: Location) -> None:
        kind = str(item.get("type"))
        if message := read_message(item):
            rollout.calls.update(hash(request.id) for request in message.requests)
            if not self._is_replay(rollout, message.fingerprint):
                self._add_message(rollout, item, message, at)
        elif kind not in _SILENT_ITEMS and not self._is_replay(rollout, hash(str(item))):
            self._add_other(rollout, kind, item, at)

    def _add_event(self, rollout: _Rollout, event: Fields, at: Location) -> None:
        kind = str(event.get("type"))
        known = bookkeeping.CODEX_EVENTS
        if kind == "item_completed":
            event = object_in(event, "item")
            kind = str(event.get("type"))
            known = bookkeeping.CODEX_TURN_ITEMS
        if kind == "token_count" and (info := object_in(event, "info")):
            self._count(rollout, usage_of(info.get("total_token_usage")), usage_of(info.get("last_token_usage")), at)
        elif kind in known or self._is_replay(rollout, hash(str(event))):
            return
        elif kind in _EXECUTIONS:
            if event.get("source") != "user_shell":  # which the model is told of in a message
                self._add_execution(rollout, _EXECUTIONS[kind](event), at)
        elif kind in _ENDINGS:
            self._add_ending(rollout, event, at)
        elif kind == "stream_error":
            self.ledger.fail_for_now(
                rollout.conversation, kind, as_id(first(event, "additional_details", "message")), at
            )
        elif kind == "thread_rolled_back":
            self.log.trees[rollout.conversation.thread_id].go_back(count(event.get("num_turns")) or 0)
        else:
            self._doubt(rollout, "events", kind, at)

    def _add_ending(self, rollout: _Rollout, event: Fields, at: Location) -> None:
        conversation = rollout.conversation
        self._add_inner_calls(rollout)
        error = event if event["type"] == "error" else object_in(event, "error")
        if error and conversation.ending != Status.FAILED:  # an `error` event may have told it already
            name = first(error, "codex_error_info", "type")
            name = next(iter(name), None) if isinstance(name, dict) else name
            self.ledger.fail(conversation, as_id(name), as_id(error.get("message")), at)
        elif event["type"] == "turn_aborted":
            told = self.ledger.prompt(conversation, f"the turn was aborted: {event.get('reason')}", at)
            conversation.end(told, conversation.ending or Status.NO_OUTCOME)
        rollout.is_answered = True

    def _add_execution(self, rollout: _Rollout, execution: _Execution, at: Location) -> None:
        result = execution.result
        if hash(result.id) not in rollout.calls:
            rollout.inner_calls[result.id] = execution, at
        elif not result.failed or execution.tool == _COMMAND:
            return  # a command's exit code is in a result, perhaps a later one
        elif result.id in rollout.conversation.open:
            rollout.failed.add(result.id)
        elif call := next((held for held in reversed(self.ledger.held) if held.call_id == result.id), None):
            call.outcome = ERROR if call.outcome == OK else call.outcome

    def _add_inner_calls(self, rollout: _Rollout) -> None:
        """What ran with no request of its own, which the script that is running must have called."""
        scripts = [call for call in rollout.conversation.open if call.turn == rollout.conversation.turn]
        for execution, at in rollout.inner_calls.values():
            if hash(execution.result.id) in rollout.calls:
                self._add_execution(rollout, execution, at)
                continue
            call = self.ledger.event(rollout.conversation, TOOL, at, execution.tool)
            call.call_id = execution.result.id
            call.arguments = execution.arguments
            call.parent = scripts[0] if len(scripts) == 1 else None
            self.ledger.settle(rollout.conversation, call, execution.result, at)
        rollout.inner_calls.clear()

    def _add_message(self, rollout: _Rollout, item: Fields, message: Message, at: Location) -> None:
        if message.role == "assistant":
            self._add_reply(rollout, message, at)
            return
        conversation = rollout.conversation
        if rollout.inner_calls:
            self._add_inner_calls(rollout)
        rollout.is_answered = True
        message.results = [
            result._replace(failed=True) if result.id in rollout.failed else result for result in message.results
        ]
        message.is_from_runtime = _is_from_the_runtime(item, message)
        if message.role == "user" and (message.attachments or words_of(message).users):
            self.log.trees[conversation.thread_id].add(f"turn at {at.position}", conversation.seq)
        self.ledger.add(conversation, message, at)

    def _add_reply(self, rollout: _Rollout, message: Message, at: Location) -> None:
        if rollout.reply is None or rollout.is_answered:
            rollout.reply = self.ledger.reply(rollout.conversation, at, rollout.model, None)
        rollout.is_answered = False
        self.ledger.extend(rollout.conversation, rollout.reply, message, at)

    def _start(self, name: str, meta: Fields) -> None:
        rollout = self.rollouts[name]
        own = str(meta["id"])
        parent = meta.get("forked_from_id")
        if rollout.has_id and not rollout.met:  # a fork replays this line of its parent's too
            parent = parent or own
            own = rollout.conversation.thread_id
        if parent and str(parent) != own:
            self.parents.setdefault(own, str(parent))
        family = self.families[own] = self.families.get(str(parent or own), str(parent or own))
        self.log.sessions.add(own)
        self.rollouts[name] = _Rollout(self.log.conversation(own), family, is_fork=bool(parent), has_id=True)

    def _count(self, rollout: _Rollout, total: Usage | None, last: Usage | None, at: Location) -> None:
        before = rollout.total
        rollout.total = total or before
        if total and total == before:
            return
        is_counted = rollout.is_counted
        rollout.is_counted = False
        if (total and self._is_replay(rollout, hash((total, last)))) or is_counted:
            return
        if last is None and total and before and total.spent >= before.spent:
            last = total.less(before)
        elif last is None and (before or not rollout.is_fork):  # a fork opens on its parent's total
            last = total
        if last:
            self._used(rollout, last, at)

    def _used(self, rollout: _Rollout, usage: Usage, at: Location) -> None:
        reply = rollout.reply or self.ledger.reply(rollout.conversation, at, rollout.model, None)
        reply.usage = usage
        rollout.reply = None

    def _is_replay(self, rollout: _Rollout, fingerprint: int) -> bool:
        """Only within a family: two ticks of one cron job may have the same counts."""
        rollout.met[fingerprint] += 1
        known = len(self.seen)
        self.seen.add(hash((rollout.family, fingerprint, rollout.met[fingerprint])))
        return len(self.seen) == known


def _is_from_the_runtime(item: Fields, message: Message) -> bool:
    """Later releases say of each part who wrote it, as `user.text` or `environments.environment_context`."""
    named = object_in(item, "internal_chat_message_metadata_passthrough").get("content_item_kinds")
    writers = {str(kind).partition(".")[0] for kind in named} if isinstance(named, list) else set()
    is_named_so = message.role == "user" and bool(writers) and writers.isdisjoint(("user", "unknown"))
    return is_named_so or message.role == "system"
