"""The calls that leave a step: to a model, a tool or a sub-agent. Each is noted, and answered from the record."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from langchain_core.language_models import BaseChatModel
from langchain_core.utils.function_calling import convert_to_openai_tool

from _shared.checkpoints.langgraph.entries import START, Write
from _shared.display.values import as_text
from _shared.events.messages import Message
from _shared.events.parser import read_message
from _shared.replay.interception import Answer, Caught, ModelCall, ToolCall
from _shared.replay.recording import Recording, Result, command_of, may_give_command, tool_message, written_messages

from .outcomes import FUNCTION, MODEL, SUB_AGENT, TOOL, Cut, Reason, Request
from .plain import as_sent, plain
from .recorded import RecordedCall, RecordedStep
from .states import States, revived

_OFFERED = "_agent_debug_tools"
_NO_PARAMETERS = {*BaseChatModel.model_fields, "model", "model_name", "tools", "functions"}
_NO_PARAMETERS |= {"ls_structured_output_format"}  # repeats the format, for a tracer


@dataclass(frozen=True)
class Invocation:
    """How a node called its sub-agent, whose own steps are then replayed in the same way."""

    call: RecordedCall
    graph: Any
    configurable: Mapping[str, Any]
    context: Any


class OutgoingCalls:
    """For one run of one step. `around` is the step in which its graph ran."""

    def __init__(
        self, step: RecordedStep, around: RecordedStep | None, graph: Any, states: States, real_tools: Collection[str]
    ) -> None:
        self.step = step
        self.around = around
        self.graph = graph
        self.states = states
        self.real_tools = real_tools
        self.requests: list[Request] = []
        self.invocations: list[Invocation] = []
        self.cut: Cut | None = None  # the node may catch even a BaseException
        self.failed_tool: str | None = None

    def reply_to(self, call: ModelCall) -> Any:
        tools = call.tools or vars(call.model).get(_OFFERED, [])
        fields = {name: vars(call.model).get(name) for name in type(call.model).model_fields}
        parameters = {name: value for name, value in fields.items() if _is_setting(value)} | {**call.options}
        self._note_request(call.model_name, parameters, tools, [as_sent(message) for message in call.messages])
        reply = self._recording.reply_to(call)
        return self._stop(Reason.NO_REPLY) if reply is None else reply

    def on_http(self, body: dict[str, Any], messages: list[Any]) -> None:
        self._note_request(str(body.get("model")), body, body.get("tools") or [], plain(messages))
        self._stop(Reason.NO_REPLY)

    def result_of(self, call: ToolCall) -> Answer | None:
        name = call.tool.name
        self.requests.append({TOOL: name, "arguments": plain(call.arguments)})
        result = self._results.get(call.id or "")
        if name in self.real_tools or (call.id and self._leads_to_a_sub_agent(result)):
            return None
        if result is None:
            self._stop(Reason.NO_RESULT, name)
        message = tool_message(result.message, call)
        if message.status == "error":
            self.failed_tool = name
        if not may_give_command(call.tool):
            return Answer(message)
        rest = [(channel, revived(value).value) for channel, value in result.rest]
        whole = Result(result.message, rest, self.step.node, result.is_from_inside)
        answer = command_of(whole, message, self.graph, result.is_from_inside)
        has_handed_over = answer is not message and (answer.goto or answer.graph)
        return None if has_handed_over else Answer(answer)  # then it is a router, and runs as one

    def on_mocked_function(self, function: str, arguments: Mapping[str, Any]) -> None:
        self.requests.append({FUNCTION: function, "arguments": plain(dict(arguments))})

    def output_of(
        self, graph: Any, given: Any, config: Any, options: Mapping[str, Any], *, is_stream: bool
    ) -> Answer | None:
        """What the sub-agent ended with. None for a graph that left no checkpoints, which runs as part of the step."""
        call = self._call_of(graph, given)
        if call is None:
            return None
        self.requests.append({SUB_AGENT: plain(given)})
        self.invocations.append(Invocation(call, graph, _own_configurable(config), options.get("context")))
        has_another_form = options.get("stream_mode", "values") != "values" or options.get("version", "v1") != "v1"
        if is_stream or has_another_form or not call.has_ended:
            self._stop(Reason.INNER_UNFINISHED)
        return Answer(self.states.output(call.last, graph))

    def _leads_to_a_sub_agent(self, result: Result | None) -> bool:
        """Among several tools of one step, it is known by giving what a sub-agent said last."""
        calls = self.step.calls
        if not calls or self.step.send is not None or len(self._results) == len(calls):
            return bool(calls)
        message = read_message(result.message) if result else None
        ends = (self.states.stored(call.last).get("messages") for call in calls)
        last_words = [as_text(getattr(messages[-1], "content", "")) for messages in ends if messages]
        return message is not None and any(words and words in as_text(message.content) for words in last_words)

    def _call_of(self, graph: Any, given: Any) -> RecordedCall | None:
        if graph.checkpointer is False:
            return None
        taken = [invocation.call for invocation in self.invocations]
        left = [call for call in self.step.calls if not any(call is other for other in taken) and call.fits(graph)]
        if len(left) > 1:  # parallel calls were numbered in no fixed order
            left.sort(key=lambda call: plain(self.states.stored(call.first).get(START)) != plain(given))
        return left[0] if left else None

    def _note_request(self, model: str, parameters: Mapping[str, Any], tools: list[Any], messages: list[Any]) -> None:
        content = {
            MODEL: model,
            "parameters": {name: plain(value) for name, value in parameters.items() if name not in _NO_PARAMETERS},
            "tools": dict(map(_definition, tools)),
            "messages": messages,
        }
        self.requests.append(content)

    def _stop(self, reason: Reason, detail: str = "") -> NoReturn:
        self.cut = self.cut or Cut(reason, detail)
        raise Caught

    @functools.cached_property
    def _recording(self) -> Recording:
        recording = Recording()
        for item, message in self._new_messages(self.step):
            recording.add_if_reply(item, message, "")
        return recording

    @functools.cached_property
    def _results(self) -> dict[str, Result]:
        """By the id of the call. A tool that handed over to the parent graph left its result with the step there."""
        writer = self.step if self.step.is_finished else self.around or self.step
        rest = _pairs(writer.writes)
        results = {}
        for item, message in self._new_messages(writer):
            if message.results:
                results[str(message.answers[0])] = Result(item, rest, "", is_from_inside=writer is not self.step)
        return results

    def _new_messages(self, step: RecordedStep) -> list[tuple[Any, Message]]:
        links = [self.step.link, *(call.last for call in self.step.calls if call.has_ended)]
        known = {id_ for link in links for id_ in _ids_in(self.states.stored(link))}
        return written_messages(_pairs(step.writes), known)


def keep_bound_tools() -> None:
    """A backend with no key often runs on a stand-in model whose `bind_tools` drops them. Call it before the import."""

    def keeping(bind_tools: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(bind_tools)
        def bind(model: Any, tools: Any, *args: Any, **options: Any) -> Any:
            bound = bind_tools(model, tools, *args, **options)
            if bound is model:
                bound = model.model_copy()
                vars(bound)[_OFFERED] = list(tools)
            return bound

        return bind

    def on_subclass(kind: Any, /, **_: Any) -> None:
        if "bind_tools" in vars(kind):
            kind.bind_tools = keeping(kind.bind_tools)

    BaseChatModel.__pydantic_init_subclass__ = classmethod(on_subclass)  # type: ignore[assignment]


def _own_configurable(config: Any) -> dict[str, Any]:
    """Without the runtime's entries, which tie a call to the run around it."""
    given = (config or {}).get("configurable", {})
    return {key: value for key, value in given.items() if not key.startswith(("__", "checkpoint_"))}


def _is_setting(value: Any) -> bool:
    """Unlike a client, a key or a callback."""
    if isinstance(value, dict):
        return bool(value) and all(item is None or _is_setting(item) for item in value.values())
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_setting, value))
    return isinstance(value, str | int | float)


def _definition(tool: Any) -> tuple[str, Any]:
    """By its name, in any provider's form."""
    definition = plain(tool if isinstance(tool, dict) else convert_to_openai_tool(tool))
    definition = definition.get("function") or definition.get("toolSpec") or definition
    return str(definition.get("name") or definition.get("type") or next(iter(definition), "")), definition


def _pairs(writes: Collection[Write]) -> list[tuple[str, Any]]:
    return [(write.channel, write.value) for write in writes]


def _ids_in(values: Mapping[str, Any]) -> Iterator[str]:
    for items in values.values():
        for item in items if isinstance(items, list) else [items]:
            id_ = item.get("id") if isinstance(item, dict) else getattr(item, "id", None)
            if isinstance(id_, str):
                yield id_
