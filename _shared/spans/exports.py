"""LangSmith's runs and Langfuse's observations, as the spans that each one's own exporter would have sent."""

import re
from collections.abc import Mapping
from typing import Any

from ..events.usage import UNKNOWN, usage_of
from ..files.json_stream import parsed
from .conventions import of_resource
from .records import Span, nanoseconds

Json = Mapping[str, Any]


def langsmith_run(run: Json) -> Span:
    """From either API of the SDK, or from the CLI, which renames a few fields and has contents only with `--full`."""
    extra = run.get("extra") or {}
    metadata = {**(extra.get("metadata") or {}), **(run.get("custom_metadata") or run.get("metadata") or {})}
    kind = str(run["run_type"] or "").lower()
    attributes = {f"langsmith.metadata.{key}": value for key, value in metadata.items()}
    attributes["langsmith.span.kind"] = kind
    attributes["input.value"] = run.get("inputs")
    attributes["output.value"] = run.get("outputs")
    attributes["session.id"] = metadata.get("session_id") or metadata.get("conversation_id") or run.get("thread_id")
    attributes["gen_ai.tool.call.id"] = extra.get("tool_call_id")
    if kind in ("llm", "embedding"):  # other runs hold the sum of those below them
        attributes |= _langsmith_tokens(run)
    run_id = str(run.get("run_id") or run["id"])
    ancestors = run.get("parent_run_ids") or [None]  # from the root down
    parent_id = run.get("parent_run_id") or ancestors[-1]
    error = run.get("error") or run.get("error_preview")
    status = str(run.get("status") or "success").lower()
    return Span(
        trace_id=str(run.get("trace_id") or ancestors[0] or run_id),
        span_id=run_id,
        parent_id=str(parent_id) if parent_id else None,
        name=str(run.get("name") or ""),
        start=nanoseconds(run["start_time"]) or 0,
        end=nanoseconds(run.get("end_time")),
        is_error=bool(error) or status == "error",
        status_message=str(error or ""),
        attributes={key: value for key, value in attributes.items() if value is not None},
        scope="langsmith",
        other_status="" if status in ("success", "error") else status,
    )


def _langsmith_tokens(run: Json) -> dict[str, int | None]:
    tokens = run.get("token_usage") or run
    if not any(map(tokens.get, ("total_tokens", "prompt_tokens", "completion_tokens"))):
        return {}
    details = run.get("prompt_token_details") or {}
    counts = {"input_tokens": tokens.get("prompt_tokens"), "output_tokens": tokens.get("completion_tokens")}
    usage = usage_of({**counts, "input_token_details": details.get("raw", details)}) or UNKNOWN
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
        "gen_ai.usage.details.ephemeral_1h_input_tokens": usage.cache_write_1h,
    }


def langfuse_observation(observation: Json, trace: Json) -> Span:
    """Its API has names in camel case. Its SDK's classes and its exports to storage have underscores."""
    observation = {re.sub(r"_(\w)", lambda letter: letter[1].upper(), key): value for key, value in observation.items()}
    level = str(observation.get("level") or "default").lower()
    metadata = _object(observation.get("metadata"))
    received = _object(metadata.pop("attributes", None))  # of the span that it was made from
    attributes = {
        **of_resource(_object(metadata.get("resourceAttributes"))),
        "langfuse.release": observation.get("release") or trace.get("release"),
        "langfuse.version": observation.get("version") or trace.get("version"),
        **{key: received.get(key) for key in ("gen_ai.tool.name", "gen_ai.tool.call.id", "tool.name")},
        "metadata": {key: value for key, value in metadata.items() if key not in ("resourceAttributes", "scope")},
        "session.id": observation.get("sessionId") or trace.get("sessionId") or trace.get("session_id"),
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
        is_error=level == "error",
        status_message=str(observation.get("statusMessage") or ""),
        attributes={key: value for key, value in attributes.items() if value is not None},
        scope="langfuse",
        other_status="" if level in ("debug", "default", "warning", "error") else level,
    )


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return dict(value) if isinstance(value, dict) else {}
