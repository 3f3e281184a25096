"""The model and tool calls of one replay: each is noted, and answered from the mocks or the recording."""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend.guard.state import guard
from ..backend_imports import load
from ..display.values import as_text, inert
from ..errors import WrongCall
from ..settings import Backend, Setting
from .flags import RunOptions
from .interception import Answer, Caught, ModelCall, ToolCall, intercept_http, intercept_langchain
from .recording import Recording, call_key, command_of, may_give_command, tool_message

PLACEHOLDER = "[a model reply that the thread did not record]"


@dataclass(frozen=True)
class ModelRequest:
    node: str | None
    model: str
    messages: list[Any]  # inert
    tools: list[Any]
    is_summary: bool = False
    path: str = ""  # of its node
    settings: frozenset[str] = frozenset()  # the names of those that the model or the call has


@dataclass(frozen=True)
class Unrecorded:
    """A model call that the model itself was left to answer."""

    path: str
    model: str
    stops_before: int  # of the guard's


class ExternalCalls:
    """Notes each model and tool call, and answers it from the mocks or the recording where it can."""

    def __init__(self, backend: Backend, options: RunOptions) -> None:
        self.options = options
        self.mock_replies = deque(options.mocks.replies)
        self.recording = Recording()
        self.requests: list[ModelRequest] = []
        self.mocked: list[str] = []  # the calls that were answered from here
        self.unrecorded: list[Unrecorded] = []
        self.stopped_tools: list[str] = []  # for want of a recorded result
        # When set, no model is ever called: this says whether to end the run at a request.
        self.catches: Callable[[ModelRequest], bool] | None = None
        self.graph: Any = None  # that is replayed
        # Is told each call of a mocked function, with its arguments by name.
        self.on_mocked_function: Callable[[str, Mapping[str, Any]], None] = self._note_mocked
        for function, result in options.mocks.functions.items():
            _mock_function(backend, function, result, self)

    def _note_mocked(self, function: str, _arguments: Mapping[str, Any]) -> None:
        self.mocked.append(f"{function} (--mock)")

    def install(self, graph: Any = None) -> None:
        self.graph = graph
        if "langchain_core" in sys.modules:
            intercept_langchain(self._model, self._tool)
        if self.catches:
            intercept_http(self._http)

    def _model(self, call: ModelCall) -> Any:
        from langchain_core.messages import AIMessage

        path = call.path
        node = path.partition("/")[0] or None
        sent = inert(call.messages), inert(call.tools)
        request = ModelRequest(node, call.model_name, *sent, call.is_summary, path, call.settings)
        self.requests.append(request)
        if self.catches and self.catches(request):
            raise Caught
        if self.mock_replies:
            mock = self.mock_replies.popleft()
            reply = AIMessage(**{"content": "", **mock}) if isinstance(mock, dict) else AIMessage(str(mock))
            how = "--mock"
        elif not self.options.live and (recorded := self.recording.reply_to(call)) is not None:
            reply = recorded
            how = "recorded"
        elif self.catches:
            reply = AIMessage(PLACEHOLDER)
            how = "a placeholder"
        else:  # an in-process model answers; any other meets the guard
            self.unrecorded.append(Unrecorded(path, call.model_name, len(guard.stopped)))
            return None
        self.mocked.append(f"model {call.model_name}{f' in {path}' if path else ''} ({how})")
        return reply

    def _tool(self, call: ToolCall) -> Answer | None:
        from langchain_core.messages import ToolMessage

        name = call.tool.name
        if name in self.options.mocks.tools:
            mock = self.options.mocks.tools[name]
            self.mocked.append(f"tool {name} (--mock)")
            return Answer(ToolMessage(as_text(mock), name=name, tool_call_id=call.id) if call.id else mock)
        if self.options.live or name in self.options.real_tools:
            return None
        recorded = self.recording.results[call_key(name, call.arguments)]
        if not recorded:
            self.stopped_tools.append(name)
            raise guard.stop(f"tool {name}", ", which has no recorded result; see --mock and --run-tool")
        result = recorded.popleft()
        self.mocked.append(f"tool {name} (recorded)")
        message = tool_message(result.message, call)
        if not call.id:
            return Answer(message.content)
        if self.graph is None or not may_give_command(call.tool):
            return Answer(message)
        return Answer(command_of(result, message, self.graph, call.path != result.path))

    def _http(self, body: dict[str, Any], messages: list[Any]) -> None:
        self.requests.append(ModelRequest(None, str(body.get("model", "unknown")), messages, body.get("tools") or []))
        raise Caught


def _mock_function(backend: Backend, function: str, result: Any, calls: ExternalCalls) -> None:
    where, _, attribute = function.rpartition(":")
    owner, _, name = attribute.rpartition(".")
    holder = load(backend, Setting(f"{where}:{owner}", "--mock", backend.root)) if owner else None
    original = getattr(holder, name, None) if owner else load(backend, Setting(function, "--mock", backend.root))
    if not callable(original):
        raise WrongCall(f"--mock: {function} is not a function", "name one as module:function=VALUE")

    @functools.wraps(original)
    def mock(*args: Any, **options: Any) -> Any:
        calls.on_mocked_function(function, _by_name(original, args, options))
        return result

    @functools.wraps(original)
    async def async_mock(*args: Any, **options: Any) -> Any:
        return mock(*args, **options)

    stand_in = async_mock if inspect.iscoroutinefunction(original) else mock
    if owner:
        setattr(holder, name, stand_in)
    for module in list(sys.modules.values()):  # `from module import function` made copies of the name
        if isinstance(names := getattr(module, "__dict__", None), dict):
            names.update({alias: stand_in for alias, value in list(names.items()) if value is original})


def _by_name(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    try:
        given = inspect.signature(function).bind(*args, **options).arguments
    except (TypeError, ValueError):  # a wrong call, or a function of C
        return {"args": args, **options}
    return {name: value for name, value in given.items() if name != "self"}
