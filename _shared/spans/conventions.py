"""Where each instrumentation keeps each fact. Supporting another is mostly adding its keys here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ..events.messages import first
from ..events.releases import RELEASE, names_for
from ..files.json_stream import parsed
from .cut_values import start_of
from .records import Span

# LangChain's run metadata: a JSON string (OpenInference), or flattened by Phoenix, OpenLLMetry and LangSmith.
_METADATA = (
    "metadata.",
    "traceloop.association.properties.",
    "langsmith.metadata.",
    "langfuse.observation.metadata.",
    "langfuse.trace.metadata.",
    "ai.telemetry.metadata.",
)
_FRAMEWORK_METADATA = ("langgraph_", "checkpoint_", "ls_", "lc_", "__", "thread_id", "usage_metadata", "LANGSMITH_")
_SESSION_KEYS = ("session.id", "gen_ai.conversation.id")
_RELEASE_KEYS = (
    *("langfuse.release", "release", "sentry.release", "app.version", "service.version", "langfuse.version"),
    *("vcs.ref.head.revision", "vcs.repository.ref.revision", "git.commit.sha"),
)
_SERVICE_KEYS = ("service.name", "deployment.environment.name", "deployment.environment")
_KIND_KEYS = (
    "openinference.span.kind",
    "langsmith.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
    "langfuse.observation.type",
)
_MODEL_KINDS = {
    "generation",
    "llm",
    "chat",
    "completion",
    "text_completion",
    "generate_content",
    "embedding",
    "embeddings",
}
# What holds calls, or is the application's own work.
OTHER_KINDS = {
    *("", "unknown", "span", "event", "chain", "task", "workflow", "agent", "prompt", "parser", "guardrail"),
    *("evaluator", "retriever", "retrieval", "retrieve", "rerank", "reranker", "tool", "execute_tool", "execute_task"),
    *("create_agent", "invoke_agent", "invoke_workflow", "invoke_graph", "invoke_swarm", "execute_event_loop_cycle"),
    *("vector_db_retrieve", "goto"),  # OpenLLMetry's
    *(f"memory.{operation}" for operation in ("search", "add", "inject", "extract")),
}
_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "embedding.model_name",
    "langfuse.observation.model.name",
)
_TOOL_NAME = ("gen_ai.tool.name", "ai.toolCall.name")
_MERGED = "(merged tools)"  # ADK's span for the results of parallel calls, each of which has its own
_SEVERAL_HANDOFFS = "Multiple handoffs requested"  # OpenAI Agents says so on the span of the one that it made
_EMITTERS = (  # a part of the scope's name, or else the start of an attribute's
    ("OpenAI Agents", "openai_agents", "graph.node."),
    ("pydantic-ai", "pydantic", "pydantic_ai."),
    ("OpenInference", "openinference", "openinference."),
    ("LangSmith", "langsmith", "langsmith."),
    ("OpenLLMetry", "opentelemetry.instrumentation.langchain", "traceloop."),
    ("Langfuse", "langfuse", "langfuse."),
    ("Vercel AI SDK", "vercel", "ai.operationId"),
    ("OTel GenAI", "genai", "gen_ai."),
)
# LangGraph steers by raising these. Two emitters mark the span as an error, and one as fine.
_SIGNALS = {"GraphInterrupt": "interrupted", "NodeInterrupt": "interrupted", "ParentCommand": "ok"}
_SIGNALS |= dict.fromkeys(("CancelledError", "GeneratorExit", "KeyboardInterrupt", "GraphDrained"), "unfinished")
_TRACEBACK = re.compile(r"\s*Traceback \(most recent call last\).*", re.DOTALL)
_REPR = re.compile(r"([A-Z]\w*)\((.*)\)|([A-Z]\w*(?:Error|Exception|Interrupt|Command)): (.*)", re.DOTALL)


class Kind(StrEnum):
    MODEL = "model"
    TOOL = "tool"
    HANDOFF = "handoff"
    OTHER = "other"


class Outcome(StrEnum):
    OK = "ok"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    UNFINISHED = "unfinished"


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: Outcome
    cause: str | None = None


FINE = Ending(Outcome.OK)
RUNS_A_TOOL = (Kind.TOOL, Kind.HANDOFF)
_OTHER_STATUSES = {
    "interrupted": Ending(Outcome.INTERRUPTED),
    "cancelled": Ending(Outcome.UNFINISHED, "it was cancelled"),
    "pending": Ending(Outcome.UNFINISHED, "it is pending"),
}


def thread_keys(own: str | None) -> tuple[str, ...]:
    """The attributes that a server can be searched by."""
    return (own,) if own else (*_SESSION_KEYS, *(f"{prefix}thread_id" for prefix in _METADATA))


def threads_of(span: Span, own_key: str | None) -> list[str]:
    """LangGraph's thread first. An application may give its sessions other ids, and either finds the run."""
    found = [span.attributes.get(own_key or ""), metadata(span, "thread_id"), *map(span.attributes.get, _SESSION_KEYS)]
    return [str(name) for name in found if name is not None and name != ""]


def metadata(span: Span, name: str) -> Any:
    attributes = span.attributes
    if "metadata" in attributes:
        packed = attributes["metadata"]
        if isinstance(packed, str):
            packed = parsed(packed)
            if isinstance(packed, str):
                packed = start_of(packed, with_last_text=False)
            else:
                attributes["metadata"] = packed  # kept, to parse it once
        if isinstance(packed, dict) and name in packed:
            return packed[name]
    for prefix in _METADATA:
        if prefix + name in attributes:
            return attributes[prefix + name]
    return None


def run_metadata(span: Span) -> dict[str, Any]:
    """What the application passed with its run, without what frameworks add."""
    metadata(span, "thread_id")  # which parses the packed form
    packed = span.attributes.get("metadata")
    found = dict(packed) if isinstance(packed, dict) else {}
    for key, value in span.attributes.items():
        if key.startswith(_METADATA):
            found[key.removeprefix(next(filter(key.startswith, _METADATA)))] = value
        elif key in ("user.id", "enduser.id"):
            found.setdefault("user_id", value)
    if not names_for(RELEASE, found) and (release := first(span.attributes, *_RELEASE_KEYS)):
        found[RELEASE] = release
    return {name: value for name, value in found.items() if not name.startswith(_FRAMEWORK_METADATA)}


def of_resource(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those attributes of a resource that each of its spans gets."""
    return {key: attributes[key] for key in (*_SERVICE_KEYS, *_RELEASE_KEYS) if attributes.get(key)}


def service_of(span: Span) -> str:
    """With its environment."""
    return " ".join([str(span.attributes[key]) for key in _SERVICE_KEYS if key in span.attributes])


def namespace_of(span: Span) -> str | None:
    """`research:<task>|draft:<task>`. Everything that runs inside a node carries the node's."""
    found = metadata(span, "langgraph_checkpoint_ns")
    if not found and (node := metadata(span, "langgraph_node")):  # an application that passes on only these two
        return f"{node}:step {metadata(span, 'langgraph_step')}"
    return str(found) if found else None


def is_named_for_its_node(span: Span) -> bool:
    return span.name.removeprefix("execute_task ").removesuffix(".task") == str(metadata(span, "langgraph_node"))


def run_id(span: Span) -> str | None:
    """Where the runtime names its invocations: LangGraph's server, or ADK."""
    found = metadata(span, "run_id") or span.attributes.get("gcp.vertex.agent.invocation_id")
    return str(found) if found else None


def agent_of(span: Span) -> str | None:
    """The name of the agent or task that this span is a run of, in frameworks that have no namespaces."""
    attributes = span.attributes
    name = attributes.get("graph.node.id")
    if attributes.get("gen_ai.provider.name") == "langgraph" or attributes.get("traceloop.span.kind") == "workflow":
        return None
    if attributes.get("gen_ai.operation.name") == "invoke_agent" or span.name == "agent run":
        name = name or first(attributes, "gen_ai.agent.name", "agent_name")
    elif attributes.get("openinference.span.kind") == "AGENT":
        name = name or attributes.get("agent.name")
    elif attributes.get("traceloop.span.kind") in ("task", "agent"):
        name = name or attributes.get("traceloop.entity.name")
    return str(name) if name and namespace_of(span) is None else None


def kinds_of(span: Span) -> set[str]:
    """As its instrumentations name them."""
    attributes = span.attributes
    return {str(attributes[key]).lower() for key in _KIND_KEYS if key in attributes}


def kind_of(span: Span) -> Kind:
    attributes = span.attributes
    kinds = kinds_of(span)
    if kinds & {"tool", "execute_tool"} or (kinds <= {"span"} and first(attributes, *_TOOL_NAME)):
        if tool_name(span) == _MERGED:
            return Kind.OTHER
        return Kind.HANDOFF if span.name.startswith("handoff") and tool_name(span) == span.name else Kind.TOOL
    if kinds & _MODEL_KINDS or (not kinds and "gen_ai.request.model" in attributes):
        return Kind.MODEL
    return Kind.OTHER


def may_be_a_tool(span: Span) -> bool:
    """Langfuse's older integrations, and its JavaScript one, record a tool as a plain span."""
    return str(span.attributes.get("langfuse.observation.type")).lower() == "span"


def tool_name(span: Span) -> str:
    return str(first(span.attributes, *_TOOL_NAME, "tool.name", "traceloop.entity.name") or span.name)


def call_id(span: Span) -> str | None:
    found = first(span.attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    found = found or metadata(span, "lc_tool_call_id")
    return str(found) if found else None


def model_name(span: Span) -> str | None:
    names = (*map(span.attributes.get, _MODEL), metadata(span, "ls_model_name"))
    return next((str(name) for name in names if name and name != "unknown"), None)


def emitter_of(span: Span) -> str | None:
    for name, scope, _ in _EMITTERS:
        if scope in span.scope:
            return name
    return next((name for name, _, key in _EMITTERS if any(own.startswith(key) for own in span.attributes)), None)


def has_unknown_status(span: Span) -> bool:
    return bool(span.other_status) and span.other_status not in _OTHER_STATUSES


def ending_of(span: Span) -> Ending:
    """How the span itself ended, with pauses and handoffs told from failures."""
    if deferral := span.attributes.get("pydantic_ai.tool.deferral.name"):
        return Ending(Outcome.INTERRUPTED, str(deferral))
    if span.status_message.startswith(_SEVERAL_HANDOFFS):
        return FINE
    raised: Mapping[str, Any] = {}
    for event in span.events:
        if event.name == "exception":
            raised = event.attributes
    if span.is_error or raised:
        kind = str(raised.get("exception.type") or span.attributes.get("error.type") or "").rpartition(".")[2]
        message = _TRACEBACK.sub("", str(raised.get("exception.message") or span.status_message))
        if kind in ("", "Exception") and (spelled := _REPR.fullmatch(message)):  # LangSmith's type is always that
            kind = spelled[1] or spelled[3]
            message = spelled[2] or spelled[4] or ""
            message = message if kind == "KeyError" else re.sub(r"^'([^']*)'$", r"\1", message)  # as str() gives it
        cause = ": ".join(filter(None, (kind, message))) or None
        if kind in _SIGNALS:
            return Ending(Outcome(_SIGNALS[kind]), cause)
        if span.other_status in ("interrupted", "cancelled"):
            return Ending(_OTHER_STATUSES[span.other_status].outcome, cause)
        if span.is_error or str(raised.get("exception.escaped")).lower() == "true":
            return Ending(Outcome.ERROR, cause)
    if span.other_status:
        return _OTHER_STATUSES.get(span.other_status) or Ending(Outcome.UNFINISHED, "its status is not known")
    if cancellation := span.attributes.get("strands.cancellation.type"):
        return Ending(Outcome.UNFINISHED, str(cancellation))
    return Ending(Outcome.UNFINISHED, "the span has no end") if span.end is None else FINE
