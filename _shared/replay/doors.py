"""Where a model or tool call leaves the application: LangChain's base classes, and HTTP for a provider's own SDK.

The private names of langchain-core that we replace are all here; the replay tests fail when one moves.
"""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend.graphs import node_path
from ..backend.guard.state import guard
from ..checkpoints.langgraph.deltas import revive
from ..display.values import fields_of, inert
from ..events.parser import read_message
from .commands import command_of, may_give_command
from .recording import Recording, call_key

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


class Caught(BaseException):
    """Ends the run at a model's door. Not an Exception, so that no fallback or retry takes it for a failure."""


class Doors:
    def __init__(self, recording: Recording, *, live: bool) -> None:
        self.live = live
        self.recording = recording
        self.requests: list[ModelRequest] = []
        # When set, no model is ever called: this says whether to end the run at a request.
        self.catches: Callable[[ModelRequest], bool] | None = None
        self.real_tools: set[str] = set()
        self.unrecorded: list[Unrecorded] = []
        self.graph: Any = None  # that is replayed

    def install(self) -> None:
        if "langchain_core" in sys.modules:
            self._at_models()
            self._at_tools()
        for name in ("httpx", "httpx2", "requests"):
            for kind in ("Client", "AsyncClient", "Session"):
                if self.catches and hasattr(client := getattr(sys.modules.get(name), kind, None), "send"):
                    _before(client, "send", lambda _, request, *args, **options: self._http(request))

    def _at_models(self) -> None:
        from langchain_core.language_models import BaseChatModel

        for name in ("_generate_with_cache", "_agenerate_with_cache"):
            _before(BaseChatModel, name, self._model)
        for name in ("_should_stream", "_should_use_protocol_streaming"):  # so that streaming comes by the same door
            setattr(BaseChatModel, name, lambda *_, **__: False)

    def _at_tools(self) -> None:
        from langchain_core.tools import BaseTool

        for name in ("run", "arun"):
            _before(BaseTool, name, self._tool)

    def _model(self, model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        metadata = getattr(run_manager, "metadata", None) or {}
        path = "/".join(node_path(str(metadata.get("langgraph_checkpoint_ns", ""))))
        node = path.partition("/")[0] or None
        name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
        tools = options.get("tools") or options.get("functions") or []
        is_summary = metadata.get("lc_source") == "summarization"
        request = ModelRequest(node, str(name), inert(messages), inert(list(tools)), is_summary)
        self._note(request)
        recorded = self.recording.of_node(self.recording.replies, path)
        summaries = self.recording.of_node(self.recording.summaries, path)
        if self.recording.mock_replies:
            reply, how = self.recording.mock_replies.popleft(), "--mock"
            reply = AIMessage(**{"content": "", **reply}) if isinstance(reply, dict) else AIMessage(str(reply))
        elif summaries and (is_summary or not recorded) and not self.live:
            reply, how = AIMessage(summaries.popleft()), "recorded"
        elif recorded and not is_summary and not self.live and _fits(recorded[0], options):
            stored = revive(recorded.popleft())
            reply, how = stored if isinstance(stored, AIMessage) else AIMessage(stored.get("content") or ""), "recorded"
        elif self.catches:
            reply, how = AIMessage(PLACEHOLDER), "a placeholder"
        else:  # an in-process model answers; any other meets the guard
            self.unrecorded.append(Unrecorded(path, str(name), len(guard.stopped)))
            return None
        self.recording.mocked.append(f"model {name}{f' in {path}' if path else ''} ({how})")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _tool(self, tool: Any, arguments: Any, *_: Any, tool_call_id: str | None = None, **options: Any) -> Any:
        from langchain_core.messages import ToolMessage

        answer = None
        if tool.name in self.recording.mock_results:
            result, how = self.recording.mock_results[tool.name], "--mock"
            fields: Mapping[str, Any] = {"content": result if isinstance(result, str) else json.dumps(result)}
        elif self.live or tool.name in self.real_tools:
            return None
        else:
            # The runtime adds state and other arguments that the model never gave.
            injected = set(arguments) - set(tool.args) if isinstance(arguments, dict) and tool.args else set()
            injected |= set(getattr(tool, "_injected_args_keys", ()))
            given = {key: it for key, it in arguments.items() if key not in injected} if injected else arguments
            recorded = self.recording.results[call_key(tool.name, given)]
            if not recorded:
                raise guard.stop(f"tool {tool.name}", ", which has no recorded result; see --mock and --run-tool")
            answer = recorded.popleft()
            stored = fields_of(answer.message) or {}
            fields = {name: revive(stored[name]) for name in ("content", "artifact", "status") if name in stored}
            result, how = fields.get("content"), "recorded"
        self.recording.mocked.append(f"tool {tool.name} ({how})")
        if not tool_call_id:
            return _Answer(result)
        message = ToolMessage(**fields, name=tool.name, tool_call_id=tool_call_id)
        if answer is None or self.graph is None or not may_give_command(tool):
            return _Answer(message)
        namespace = (options.get("config") or {}).get("metadata", {}).get("langgraph_checkpoint_ns", "")
        return _Answer(command_of(answer, message, self.graph, "/".join(node_path(namespace)) != answer.path))

    def _http(self, request: Any) -> None:
        try:
            body = json.loads(getattr(request, "body", None) or request.content)
            messages = next(body[name] for name in ("messages", "input", "contents") if name in body)
        except Exception:  # whatever it is, it is not a chat request, and the guard stops it
            return
        if "embed" not in str(request.url):
            system = [body[name] for name in ("system", "instructions", "systemInstruction") if body.get(name)]
            messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
            sent = [*({"role": "system", "content": text} for text in system), *messages]
            self.requests.append(ModelRequest(None, str(body.get("model", "unknown")), sent, body.get("tools") or []))
            raise Caught

    def _note(self, request: ModelRequest) -> None:
        self.requests.append(request)
        if self.catches and self.catches(request):
            raise Caught


@dataclass(frozen=True)
class _Answer:
    value: Any  # which may be None


def _fits(reply: Any, options: Mapping[str, Any]) -> bool:
    """A call for structured output cannot have given a reply in prose. That one is of a later call in the node."""
    message = read_message(reply)
    if message is None or not (
        options.get("response_format") or options.get("tool_choice") not in (None, "auto", "none")
    ):
        return True
    offered = str(options.get("tools") or "")
    return any(call.name in offered for call in message.requests) or message.text.lstrip().startswith(("{", "["))


def _before(owner: Any, name: str, answer: Callable[..., Any]) -> None:
    """Ask `answer` first; the real method runs only if it gives None."""
    import inspect

    real = getattr(owner, name)

    def method(*args: Any, **options: Any) -> Any:
        found = answer(*args, **options)
        return real(*args, **options) if found is None else found.value if isinstance(found, _Answer) else found

    async def async_method(*args: Any, **options: Any) -> Any:
        found = method(*args, **options)
        return await found if inspect.isawaitable(found) else found

    setattr(owner, name, async_method if inspect.iscoroutinefunction(real) else method)
