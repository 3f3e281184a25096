"""Where a model or tool call leaves the application: LangChain's base classes, and HTTP for a provider's own SDK.

The private names of langchain-core that we replace are all here; the replay tests fail when one moves.
"""

import functools
import inspect
import json
import sys
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend.graphs import node_path
from ..backend.guard.state import guard
from ..backend_imports import load
from ..checkpoints.langgraph.deltas import revive
from ..display.values import as_text, fields_of, inert
from ..errors import WrongCall
from ..events.parser import read_message
from ..settings import Backend, Setting
from .flags import RunOptions
from .recording import Recording, Result, call_key, command_of, may_give_command

PLACEHOLDER = "[a model reply that the thread did not record]"


@dataclass(frozen=True)
class ModelRequest:
    node: str | None
    model: str
    messages: list[Any]  # inert
    tools: list[Any]
    is_summary: bool = False


@dataclass(frozen=True)
class Unrecorded:
    """A model call that the model itself was left to answer."""

    path: str
    model: str
    stops_before: int  # of the guard's


@dataclass(frozen=True)
class _Answer:
    value: Any  # which may be None


class Caught(BaseException):
    """Ends the run before a model is called. Not an Exception, so that no fallback or retry takes it for a failure."""


class ExternalCalls:
    """Notes each model and tool call, and answers it from the mocks or the recording where it can."""

    def __init__(self, backend: Backend, options: RunOptions) -> None:
        self.options = options
        self.mock_replies = deque(options.mocks.replies)
        self.recording = Recording()
        self.requests: list[ModelRequest] = []
        self.mocked: list[str] = []  # the calls that were answered from here
        self.unrecorded: list[Unrecorded] = []
        # When set, no model is ever called: this says whether to end the run at a request.
        self.catches: Callable[[ModelRequest], bool] | None = None
        self.graph: Any = None  # that is replayed
        for function, result in options.mocks.functions.items():
            _mock_function(backend, function, result, self.mocked)

    def install(self, graph: Any = None) -> None:
        self.graph = graph
        if "langchain_core" in sys.modules:
            self._at_langchain()
        for name in ("httpx", "httpx2", "requests"):
            for kind in ("Client", "AsyncClient", "Session"):
                if self.catches and hasattr(client := getattr(sys.modules.get(name), kind, None), "send"):
                    _before(client, "send", lambda _, request, *args, **options: self._http(request))

    def _at_langchain(self) -> None:
        from langchain_core.language_models import BaseChatModel
        from langchain_core.tools import BaseTool

        for name in ("_generate_with_cache", "_agenerate_with_cache"):
            _before(BaseChatModel, name, self._model)
        for name in ("_should_stream", "_should_use_protocol_streaming"):
            setattr(BaseChatModel, name, lambda *_, **__: False)  # so that streaming is answered in the same way
        for name in ("run", "arun"):
            _before(BaseTool, name, self._tool)

    def _model(
        self, model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> _Answer | None:
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        metadata = getattr(run_manager, "metadata", None) or {}
        path = "/".join(node_path(str(metadata.get("langgraph_checkpoint_ns", ""))))
        node = path.partition("/")[0] or None
        name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        tools = options.get("tools") or options.get("functions") or []
        is_summary = metadata.get("lc_source") == "summarization"
        request = ModelRequest(node, str(name), inert(messages), inert(list(tools)), is_summary)
        self.requests.append(request)
        if self.catches and self.catches(request):
            raise Caught
        if self.mock_replies:
            mock = self.mock_replies.popleft()
            reply = AIMessage(**{"content": "", **mock}) if isinstance(mock, dict) else AIMessage(str(mock))
            how = "--mock"
        elif (recorded := self._recorded_reply(path, is_summary, options)) is not None:
            reply = recorded
            how = "recorded"
        elif self.catches:
            reply = AIMessage(PLACEHOLDER)
            how = "a placeholder"
        else:  # an in-process model answers; any other meets the guard
            self.unrecorded.append(Unrecorded(path, str(name), len(guard.stopped)))
            return None
        self.mocked.append(f"model {name}{f' in {path}' if path else ''} ({how})")
        return _Answer(ChatResult(generations=[ChatGeneration(message=reply)]))

    def _recorded_reply(self, path: str, is_summary: bool, options: Mapping[str, Any]) -> Any:
        from langchain_core.messages import AIMessage

        if self.options.live:
            return None
        replies = _of_node(self.recording.replies, path)
        summaries = _of_node(self.recording.summaries, path)
        if summaries and (is_summary or not replies):
            return AIMessage(summaries.popleft())
        if replies and not is_summary and _fits(replies[0], options):
            stored = revive(replies.popleft())
            return stored if isinstance(stored, AIMessage) else AIMessage(stored.get("content") or "")
        return None

    def _tool(
        self, tool: Any, arguments: Any, *_: Any, tool_call_id: str | None = None, **options: Any
    ) -> _Answer | None:
        from langchain_core.messages import ToolMessage

        if tool.name in self.options.mocks.tools:
            mock = self.options.mocks.tools[tool.name]
            self.mocked.append(f"tool {tool.name} (--mock)")
            if not tool_call_id:
                return _Answer(mock)
            return _Answer(ToolMessage(as_text(mock), name=tool.name, tool_call_id=tool_call_id))
        if self.options.live or tool.name in self.options.real_tools:
            return None
        result = self._recorded_result(tool, arguments)
        stored = fields_of(result.message) or {}
        fields = {name: revive(stored[name]) for name in ("content", "artifact", "status") if name in stored}
        self.mocked.append(f"tool {tool.name} (recorded)")
        if not tool_call_id:
            return _Answer(fields.get("content"))
        message = ToolMessage(**fields, name=tool.name, tool_call_id=tool_call_id)
        if self.graph is None or not may_give_command(tool):
            return _Answer(message)
        namespace = (options.get("config") or {}).get("metadata", {}).get("langgraph_checkpoint_ns", "")
        return _Answer(command_of(result, message, self.graph, "/".join(node_path(namespace)) != result.path))

    def _recorded_result(self, tool: Any, arguments: Any) -> Result:
        # The runtime adds state and other arguments that the model never gave.
        injected = set(arguments) - set(tool.args) if isinstance(arguments, dict) and tool.args else set()
        injected |= set(getattr(tool, "_injected_args_keys", ()))
        given = {key: value for key, value in arguments.items() if key not in injected} if injected else arguments
        recorded = self.recording.results[call_key(tool.name, given)]
        if not recorded:
            raise guard.stop(f"tool {tool.name}", ", which has no recorded result; see --mock and --run-tool")
        return recorded.popleft()

    def _http(self, request: Any) -> None:
        try:
            body = json.loads(getattr(request, "body", None) or request.content)
            messages = next(body[name] for name in ("messages", "input", "contents") if name in body)
        except Exception:  # whatever it is, it is not a chat request, and the guard stops it
            return
        if "embed" not in str(request.url):
            system = [body[name] for name in ("system", "instructions", "systemInstruction") if body.get(name)]
            sent = with_system(system, messages)
            self.requests.append(ModelRequest(None, str(body.get("model", "unknown")), sent, body.get("tools") or []))
            raise Caught


def with_system(prompts: list[Any], messages: str | list[Any]) -> list[Any]:
    """A request that has its system prompts apart, as one list of messages."""
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return [*({"role": "system", "content": text} for text in prompts), *listed]


def _of_node(by_path: Mapping[str, deque[Any]], path: str) -> deque[Any]:
    """A subgraph that keeps no checkpoints leaves its replies with the node around it."""
    while path and not by_path.get(path):
        path = path.rpartition("/")[0]
    return by_path.get(path, deque())


def _fits(reply: Any, options: Mapping[str, Any]) -> bool:
    """A call for structured output cannot have given a reply in prose. That one is of a later call in the node."""
    message = read_message(reply)
    is_structured = options.get("response_format") or options.get("tool_choice") not in (None, "auto", "none")
    if message is None or not is_structured:
        return True
    offered = str(options.get("tools") or "")
    return any(call.name in offered for call in message.requests) or message.text.lstrip().startswith(("{", "["))


def _before(owner: Any, name: str, answer: Callable[..., _Answer | None]) -> None:
    """Ask `answer` first; the real method runs only if it gives None."""
    real = getattr(owner, name)

    def method(*args: Any, **options: Any) -> Any:
        found = answer(*args, **options)
        return real(*args, **options) if found is None else found.value

    async def async_method(*args: Any, **options: Any) -> Any:
        found = method(*args, **options)
        return await found if inspect.isawaitable(found) else found

    setattr(owner, name, async_method if inspect.iscoroutinefunction(real) else method)


def _mock_function(backend: Backend, function: str, result: Any, mocked: list[str]) -> None:
    where, _, attribute = function.rpartition(":")
    owner, _, name = attribute.rpartition(".")
    holder = load(backend, Setting(f"{where}:{owner}", "--mock", backend.root)) if owner else None
    original = getattr(holder, name, None) if owner else load(backend, Setting(function, "--mock", backend.root))
    if not callable(original):
        raise WrongCall(f"--mock: {function} is not a function", "name one as module:function=VALUE")

    @functools.wraps(original)
    def mock(*_: Any, **__: Any) -> Any:
        mocked.append(f"{function} (--mock)")
        return result

    @functools.wraps(original)
    async def async_mock(*_: Any, **__: Any) -> Any:
        return mock()

    stand_in = async_mock if inspect.iscoroutinefunction(original) else mock
    if owner:
        setattr(holder, name, stand_in)
    for module in list(sys.modules.values()):  # `from module import function` made copies of the name
        if isinstance(names := getattr(module, "__dict__", None), dict):
            names.update({alias: stand_in for alias, value in list(names.items()) if value is original})
