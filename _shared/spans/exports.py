"""LangSmith's runs and Langfuse's observations, as the spans that each one's own exporter would have sent."""

from collections.abc import Mapping
from typing import Any

from ..files.json_stream import parsed
from .records import Span, nanoseconds

Json = Mapping[str, Any]


def langsmith_run(run: Json) -> Span:
    """From the SDK, or from the CLI, which renames a few fields and leaves out contents without `--full`."""
    metadata = run.get("custom_metadata") or (run.get("extra") or {}).get("metadata") or {}
    attributes = {f"langsmith.metadata.{key}": value for key, value in metadata.items()}
    attributes["langsmith.span.kind"] = run["run_type"]
    attributes["input.value"] = run.get("inputs")
    attributes["output.value"] = run.get("outputs")
    attributes["session.id"] = metadata.get("session_id") or metadata.get("conversation_id")
    attributes["gen_ai.tool.call.id"] = (run.get("extra") or {}).get("tool_call_id")
    tokens = run.get("token_usage") or run
    if run["run_type"] == "llm" and tokens.get("total_tokens"):  # other runs hold the sum of those below them
        details = run.get("prompt_token_details") or {}
        attributes["gen_ai.usage.input_tokens"] = tokens.get("prompt_tokens", 0)
        attributes["gen_ai.usage.output_tokens"] = tokens.get("completion_tokens", 0)
        attributes["gen_ai.usage.cache_read.input_tokens"] = details.get("cache_read")
        attributes["gen_ai.usage.cache_creation.input_tokens"] = details.get("cache_creation")
    run_id = str(run.get("run_id") or run["id"])
    return Span(
        trace_id=str(run.get("trace_id") or run_id),
        span_id=run_id,
        parent_id=str(run["parent_run_id"]) if run.get("parent_run_id") else None,
        name=str(run.get("name") or ""),
        start=nanoseconds(run["start_time"]) or 0,
        end=nanoseconds(run.get("end_time")),
        is_error=bool(run.get("error")) or run.get("status") == "error",
        status_message=str(run.get("error") or ""),
        attributes={key: value for key, value in attributes.items() if value is not None},
        scope="langsmith",
    )


def langfuse_observation(observation: Json, trace: Json) -> Span:
    metadata = _object(observation.get("metadata"))
    received = _object(metadata.pop("attributes", None))  # of the span that it was made from
    attributes = {
        **{key: received.get(key) for key in ("gen_ai.tool.name", "gen_ai.tool.call.id", "tool.name")},
        "metadata": {key: value for key, value in metadata.items() if key not in ("resourceAttributes", "scope")},
        "session.id": observation.get("sessionId") or trace.get("sessionId"),
        "user.id": observation.get("userId") or trace.get("userId"),
        "langfuse.observation.type": observation["type"],
        "langfuse.observation.model.name": observation.get("model") or observation.get("providedModelName"),
        "langfuse.observation.usage_details": observation.get("usageDetails") or None,
        "langfuse.observation.input": observation.get("input"),
        "langfuse.observation.output": observation.get("output"),
    }
    start = nanoseconds(observation["startTime"]) or 0
    return Span(
        trace_id=str(observation.get("traceId") or trace["id"]),
        span_id=str(observation["id"]),
        parent_id=observation.get("parentObservationId") or None,
        name=str(observation.get("name") or ""),
        start=start,
        end=start if observation["type"] == "EVENT" else nanoseconds(observation.get("endTime")),
        is_error=observation.get("level") == "ERROR",
        status_message=str(observation.get("statusMessage") or ""),
        attributes={key: value for key, value in attributes.items() if value is not None},
        scope="langfuse",
    )


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return dict(value) if isinstance(value, dict) else {}
