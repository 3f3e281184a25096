"""Where a model or tool call leaves the application: LangChain's base classes, and HTTP for a provider's own SDK.

The private names of langchain-core that we replace are all here; the replay tests fail when one moves.
"""

import contextlib
import importlib
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend.graphs import node_path


class Caught(BaseException):
    """Ends the run before a call is made. Not an Exception, so that no fallback or retry takes it for a failure."""

    # In an async call, LangChain first reads these from whatever is no Exception, as if it were a result.
    generations = ()
    llm_output = None


@dataclass(frozen=True)
class Answer:
    value: Any  # which may be None


@dataclass(frozen=True)
class ModelCall:
    model: Any
    messages: list[Any]
    options: Mapping[str, Any]  # those that were bound or given, tools among them
    metadata: Mapping[str, Any]

    @property
    def path(self) -> str:
        return _path_in(self.metadata)

    @property
    def model_name(self) -> str:
        model = self.model
        return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)

    @property
    def tools(self) -> list[Any]:
        return list(self.options.get("tools") or self.options.get("functions") or [])

    @property
    def settings(self) -> frozenset[str]:
        settings = {**vars(self.model), **(getattr(self.model, "model_kwargs", None) or {}), **self.options}
        return frozenset(name for name, value in settings.items() if value is not None and value is not False)

    @property
    def is_summary(self) -> bool:
        return self.metadata.get("lc_source") == "summarization"


@dataclass(frozen=True)
class ToolCall:
    tool: Any
    arguments: Any  # as the model gave them
    id: str | None  # None where the application called the tool itself
    path: str


def intercept_langchain(reply_to: Callable[[ModelCall], Any], result_of: Callable[[ToolCall], Answer | None]) -> None:
    """Where these give None, the model or the tool itself answers."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import BaseTool

    def at_model(model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Answer | None:
        metadata = getattr(run_manager, "metadata", None) or {}
        reply = reply_to(ModelCall(model, messages, {**options, "stop": stop} if stop else options, metadata))
        return None if reply is None else Answer(ChatResult(generations=[ChatGeneration(message=reply)]))

    def at_tool(tool: Any, arguments: Any, *_: Any, tool_call_id: str | None = None, **options: Any) -> Answer | None:
        path = _path_in((options.get("config") or {}).get("metadata", {}))
        return result_of(ToolCall(tool, _without_injected(tool, arguments), tool_call_id, path))

    for name in ("_generate_with_cache", "_agenerate_with_cache"):
        before(BaseChatModel, name, at_model)
    for name in ("_should_stream", "_should_use_protocol_streaming"):
        setattr(BaseChatModel, name, lambda *_, **__: False)  # so that streaming is answered in the same way
    for name in ("run", "arun"):
        before(BaseTool, name, at_tool)


def intercept_http(on_request: Callable[[dict[str, Any], list[Any]], None]) -> None:
    """It is given a chat request's body, and the messages in that."""

    def at_send(_client: Any, request: Any, *_: Any, **__: Any) -> None:
        try:
            body = json.loads(getattr(request, "body", None) or request.content)
            messages = next(body.pop(name) for name in ("messages", "input", "contents") if name in body)
        except Exception:  # whatever it is, it is not a chat request, and the guard stops it
            return
        if "embed" not in str(request.url):
            system = [body.pop(name) for name in ("system", "instructions", "systemInstruction") if body.get(name)]
            on_request(body, with_system(system, messages))

    for name in ("httpx", "httpx2", "requests"):
        with contextlib.suppress(ImportError):
            library = importlib.import_module(name)  # a node may import its SDK only when it runs
            for kind in ("Client", "AsyncClient", "Session"):
                if hasattr(library, kind):
                    before(getattr(library, kind), "send", at_send)


def with_system(prompts: list[Any], messages: str | list[Any]) -> list[Any]:
    """A request that has its system prompts apart, as one list of messages."""
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return [*({"role": "system", "content": text} for text in prompts), *listed]


def before(owner: Any, name: str, answer: Callable[..., Answer | None]) -> None:
    """Ask `answer` first; the real method runs only if it gives None."""
    real = getattr(owner, name)

    def method(*args: Any, **options: Any) -> Any:
        found = answer(*args, **options)
        return real(*args, **options) if found is None else found.value

    async def async_method(*args: Any, **options: Any) -> Any:
        found = method(*args, **options)
        return await found if inspect.isawaitable(found) else found

    setattr(owner, name, async_method if inspect.iscoroutinefunction(real) else method)


def _path_in(metadata: Mapping[str, Any]) -> str:
    return "/".join(node_path(str(metadata.get("langgraph_checkpoint_ns", ""))))


def _without_injected(tool: Any, arguments: Any) -> Any:
    """The runtime adds state and other arguments that the model never gave."""
    if not isinstance(arguments, dict):
        return arguments
    declared = tool.args
    injected = set(arguments) - set(declared) if declared else set()
    injected |= set(getattr(tool, "_injected_args_keys", ()))
    return {key: value for key, value in arguments.items() if key not in injected}
