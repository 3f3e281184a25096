"""The fixed texts of agent frameworks and coding agents, from their source. One table for each."""

import re
from typing import Any

from ..records import DECLINED, UNANSWERED, UNKNOWN, WITHDRAWN
from .rows import Prompt, Reply, Result, Row

# LangChain's `create_agent`, its middleware and its tools. A result that is only a flagged error needs no row.
LANGCHAIN: tuple[Row, ...] = (
    Reply("ModelRetryMiddleware", r"Model call failed after \d+ attempts? with (?P<error>[\w.]+): (?P<message>.*)"),
    Reply("ModelCallLimitMiddleware", r"Model call limits exceeded: (?:thread|run) ", "ModelCallLimitExceededError"),
    Reply(
        "ToolCallLimitMiddleware, end",
        r"(?:'[^'\n]+' tool|Tool) call limit reached: (?:thread|run) limit exceeded",
        "ToolCallLimitExceededError",
    ),
    Result("ToolCallLimitMiddleware", r"Tool call limit exceeded\. Do not ", never_ran=True),
    Result("ToolCallLimitMiddleware, batch", r"Execution stopped before this tool call could run", never_ran=True),
    Result("ToolRetryMiddleware", r"Tool '[^'\n]+' failed after \d+ attempts? with "),
    Result("HumanInTheLoopMiddleware, reject", r"User rejected the tool call", DECLINED),
    Result("HumanInTheLoopMiddleware, edit", r"Note: a human reviewer replaced this tool call", DECLINED),
    Result("AutoModeMiddleware", r"The tool call `[^`\n]+` was blocked because it was classified", never_ran=True),
    Result("TodoListMiddleware", r"Error: The `write_todos` tool should never be called multiple", never_ran=True),
    Result("FilesystemFileSearchMiddleware", r"Invalid (?:regex pattern: |include pattern$)"),
    Result("invalid_tool_calls", r"Tool call \S+ with id \S+ could not be executed - arguments", never_ran=True),
    Result("BaseTool, handle_validation_error", r"Tool input validation error$", never_ran=True),
    Result("BaseTool, handle_tool_error", r"Tool execution error$"),
)

# LangGraph's prebuilt agent and nodes.
LANGGRAPH: tuple[Row, ...] = (
    Reply("create_react_agent", r"Sorry, need more steps to process this request\.$", "GraphRecursionError"),
    Result("ToolNode, unknown name", r"Error: \S+ is not a valid tool, try one of \[", is_unknown_tool=True),
    Result("ToolNode, arguments", r"Error invoking tool '[^'\n]+' with kwargs ", never_ran=True),
    Result("ValidationNode", r"\d+ validation errors? for .*\n\nRespond after fixing all validation errors\.$"),
)

# The middleware of deepagents. What it adds as a user's message has a flag: see `shapes/langchain.py`.
DEEPAGENTS: tuple[Row, ...] = (
    # Its second wording is that of older releases.
    Result("PatchToolCallsMiddleware", r"Tool call \S+ with id \S+ (?:did not complete|was cancelled) - ", UNANSWERED),
    Result("task, unknown type", r"We cannot invoke subagent .{1,200} because it does not exist"),
    Result("task, in a fork", r"You are a subagent and cannot delegate to another subagent\."),
    Result("start_async_task", r"Unknown async subagent type `"),
    Result("check_async_task", r"No tracked task found for task_id: "),
    Result("execute, offloaded", r"Tool result too large, .{1,2000}?\[Command failed with exit code "),
    Result("excluded tool", r"Error: \S+ is not available\.$", is_unknown_tool=True),
    Reply(
        "step budget",
        r"I could not complete this reliably within the harness step budget|Using the tool results gathered so far:\n",
    ),
)

# The OpenAI Agents SDK. What it marks by a field, and not by words, is in sessions/openai_items.py.
# The tool ran. What it gave is not stored, and the run raised.
WITHHELD = Result("output guardrail", r"Output withheld by an output guardrail\.$", UNKNOWN)
HISTORY = Prompt(
    "nest_handoff_history",
    r"For context, here is the conversation so far(?: between the user and the previous agent)?:\n",
)
OPENAI_AGENTS: tuple[Row, ...] = (
    # Earlier releases have the second wording for arguments that are not JSON.
    Result("default_tool_error_function", r"An error occurred while (?:running the tool|parsing tool arguments)"),
    Result("timeout", r"Tool '[^'\n]+' timed out after [\d.e+-]+ seconds\.$"),
    Result("rejected", r"Tool execution was not approved\.$", DECLINED),
    Result("tool_not_found_behavior", r"Tool '[^'\n]+' not found\.$", never_ran=True),
    Result("second handoff", r"Multiple handoffs detected, ignoring this one\.$", never_ran=True),
    WITHHELD,
    HISTORY,
)

# Google's ADK. What it marks by a field, and not by words, is in sessions/adk_events.py.
_INVOKING = r"Invoking `[^`\n]+\(\)` failed"
# ADK 1 has "For context:" as a part of its own, and no marks around what it quotes.
_CONTEXT = r"For context:(?:$|\s*\[\w+\] (?:said:|thought:|called tool `|`)| below is a transcript of what another)"
_QUOTED = r"\[\w+\] [^\n]+:\n<<<BEGIN_QUOTED_AGENT_CONTENT>>>"
ADK: tuple[Row, ...] = (
    Result("unknown tool", rf"{_INVOKING} as no tool with that name", never_ran=True, is_unknown_tool=True),
    Result("FunctionTool: missing argument", rf"{_INVOKING} as the following mandatory input", never_ran=True),
    Result("invalid argument", rf"{_INVOKING} due to (?:argument )?validation errors", never_ran=True),
    Result("FunctionTool: rejected", r"This tool call is rejected\.$", DECLINED),
    Result("set_model_response", r"Validation Error found:\n"),
    Result("AgentTool: paused", r"Error: agent '\w+' stopped waiting on unresolved long-running"),
    Result("AgentTool: raised", r"Error running sub-agent: "),
    Result("AgentTool: empty reply", r"The model returned no (?:actionable )?content \(finish_reason=STOP"),
    Prompt("another agent's events", f"{_CONTEXT}|{_QUOTED}"),
    Prompt("instruction", r"The text between <<<\w+>>> and <<<\w+>>> below is your own system instruction"),
    Prompt("SaveFilesAsArtifactsPlugin: saved", r'\[Uploaded Artifact: "[^\n]*"\]$'),
    Prompt("SaveFilesAsArtifactsPlugin: too large", r"\[Upload Error: File [^\n]* exceeds the maximum supported size"),
    Prompt("save_input_blobs_as_artifacts", r"Uploaded file: artifact_\S+\. It is saved into artifacts$"),
)

# Pydantic AI. Its store flags most of these too, but a trace, a log and an older release have only the words.
PYDANTIC_AI: tuple[Row, ...] = (
    Result("ToolDenied", r"The tool call was denied", DECLINED),
    Result("INTERRUPTED_TOOL_RETURN_CONTENT", r"The tool call was interrupted before a result was produced\."),
    Result("TOOL_SKIPPED", r"Tool not executed - a final result was already processed\.", never_ran=True),
    Result("DEFERRED_CALL", r"Tool call deferred - the run ended on a final result before its result was collected\."),
    Result("OUTPUT_SKIPPED", r"Output tool not used - a final result was already processed\.", WITHDRAWN),
    Result("RETRY_WINS", r"Output not used as the final result - ", WITHDRAWN),
    Result("OUTPUT_VALIDATION_FAILED", r"Output tool not used - output failed validation\."),
    Result("OUTPUT_EXECUTION_FAILED", r"Output tool not used - output function execution failed\."),
    Result("timeout", r"Timed out after [\d.]+ seconds\.(?:$|\n\nFix the errors)"),
    Result("cancelled_sub_agent_return", r"The sub-agent run was cancelled: "),
)

# Agno. It flags only a tool that raised and its limit of calls: the rest is stored as a good result.
_TASK = r"Task \[\w+\]"
AGNO: tuple[Row, ...] = (
    Result("unknown tool", r"Error: The requested tool does not exist", is_unknown_tool=True),
    Result("arguments that are not JSON", r"Error while (?:decoding|parsing) function arguments: ", never_ran=True),
    Result("arguments that are no object", r"Function arguments are not a valid JSON object\.", never_ran=True),
    Result("tool_call_limit", r"Tool call limit reached\. Tool call \S+ not executed\.", never_ran=True),
    Result("reject_tool_call", r"Function call was rejected by the user$", DECLINED),
    Result("search_knowledge_base", r"Error (?:searching|adding to) knowledge base: "),
    Result("unknown member", r"Member with ID [^\n]{0,200} not found(?: in the team|\. Available)", never_ran=True),
    Result("silent member", r"No response from the member agent\.$"),
    Result("unknown task", r"Task with ID '[^\n]{0,200}' not found\.$"),
    Result("task that is not due", rf"{_TASK} is \w+(?: and cannot be executed|, cannot execute)\.$", never_ran=True),
    Result("task with no member", rf"{_TASK} has no assignee\. Assign a member_id first\.$", never_ran=True),
    Result("task that failed", rf"{_TASK} failed(?: unexpectedly| due to member execution error)?: "),
    Result("update_task_status", r"Invalid status '[^\n]{0,200}'\. Must be one of: pending, in_progress, "),
    Prompt("media of a tool", r"The tool call above generated the attached media\.$"),
    Prompt("tasks mode", r"<current_task_state>\n"),
)

# Strands Agents. Its texts that are too common to be rows, such as `DENIED: `, are in the reader of its sessions.
STRANDS: tuple[Row, ...] = (
    Result("cancel_tool", r"Tool cancelled by hook$|tool cancelled by user$", WITHDRAWN),
    Result("Agent.cancel", r"Tool execution cancelled$", never_ran=True),
    Result("generate_missing_tool_result_content", r"Tool was interrupted\.$"),
    Result("Confirm", r"CONFIRMATION_FAILED: ", DECLINED),
    Result("HumanInTheLoop", r'DENIED: Tool "[^"\n]+" denied: the human rejected the call\.$', DECLINED),
    Result("steering: Interrupt", r"Manual approval denied: ", DECLINED),
    Result("steering: Guide", r"Tool call cancelled\. .*You MUST follow this guidance immediately\.$", never_ran=True),
    Result("delegation", r"This tool call was not executed\. A delegation tool must be the only", never_ran=True),
    Result("StructuredOutputTool", r"Validation failed for \S+\. Please fix the following errors:\n"),
    Reply("BeforeInvocationEvent.cancel", r"invocation denied by hook$"),
    Reply("BeforeModelCallEvent.cancel", r"model call denied by hook$"),
    Reply("_REFUSED_OUTPUT_PLACEHOLDER", r"\[This response was stopped by a safety filter \(stop reason: "),
    Prompt("DEFAULT_STRUCTURED_OUTPUT_PROMPT", r"You must format the previous response as structured output\.$"),
    Prompt("GoalLoop", r"Your previous attempt did not satisfy the goal\.", rejects_reply=True),
    Prompt("direct tool call", r"agent\.tool\.\S+ direct tool call\.\nInput parameters: "),
)

# n8n's tool nodes.
N8N: tuple[Row, ...] = (Result("ToolCode", r"There was an error: \""),)

_UNTRUSTED = r"(?:<untrusted_context>\n)?"

CODING_AGENTS: tuple[Row, ...] = (
    Result("Claude Code: failed", r"<tool_use_error>"),
    Result("Claude Code: refused", r"The user doesn't want to|\[Request interrupted by user", DECLINED),
    Result("Claude Code: skipped", r"\[Tool call (?:skipped: the turn|not completed: an approval) ", never_ran=True),
    Prompt("Claude Code: interrupted", r"\[Request interrupted(?: by user(?: for tool use)?|: the session [^\]]*)\]\Z"),
    Prompt("Claude Code: hook", r"(?:Stop|SubagentStop|TeammateIdle|TaskCreated|TaskCompleted) hook feedback:\n"),
    Prompt("Claude Code: caveat", r"Caveat: The messages below were generated by the user while running local"),
    Prompt("Claude Code: compacted", r"This session is being continued from a previous conversation that ran out"),
    Result("Codex: unknown tool", r"unsupported call:", is_unknown_tool=True),
    Result("Codex: refused", r"(?:exec command |patch )?rejected by user|aborted by user", DECLINED),
    Result("Codex: bad patch", r"apply_patch verification failed: "),
    Result("Codex: bad arguments", r"failed to parse function arguments: ", never_ran=True),
    Prompt("Codex: AGENTS.md", r"# AGENTS\.md instructions[^\n]*\n\s*<INSTRUCTIONS>"),
    Prompt("Codex: skill", r"<skill>\n<name>"),
    Prompt("Codex: compacted", r"Another language model started to solve this problem and produced a summary"),
    Prompt("Codex: patch by shell", r"Warning: apply_patch was requested via "),
    Prompt("Codex: processes", r"Warning: The maximum number of unified exec processes you can keep open "),
    Result("Gemini CLI: timed out", rf"{_UNTRUSTED}Command was automatically cancelled because it exceeded"),
    Result("Gemini CLI: cancelled", rf"{_UNTRUSTED}Command was cancelled by user before it could ", DECLINED),
    Result("Gemini CLI: refused", r"\[Operation Cancelled\] ", DECLINED),
    Prompt("Gemini CLI: context", r"This is the Gemini CLI\. We are setting up the context for our chat\."),
    Prompt("Gemini CLI: nudge", r"\[System: You (?:previously|successfully executed a tool) "),
    Prompt("Gemini CLI: loop", r"System: Potential loop detected\. Details: |System: Please continue\.\Z"),
    Prompt("Gemini CLI: truncated", r"### \[System Note: Conversation History Truncated\]"),
    Prompt("Gemini CLI: interrupted", r"\[The previous response was interrupted before it completed\.\]\Z"),
    Prompt("Gemini CLI: shell", r"I ran the following shell command:\n```sh\n"),
    Prompt("Gemini CLI: plan mode", r"User has manually exited Plan Mode\. Switching to "),
    Prompt("Gemini CLI: init", r"\s*You are an AI agent that brings the power of Gemini directly into the terminal\."),
    Prompt("OpenHands: filtered", r"Your previous response was blocked by the model's content filter\. Please"),
    Prompt("OpenHands: critic", r"The task appears incomplete \(iteration \d+, predicted success likelihood"),
    Prompt(
        "OpenHands: malformed call",
        r"Parameter '[^'\n]*' is (?:not allowed for function '|expected to be (?:an integer\.|an array\.|one of \[))"
        r"|Missing required parameters for function '[^'\n]*': \{|Function '[^'\n]*' not found in available tools: \[",
    ),
    Prompt("Terminus: handoff", r"Here are the answers the other agent provided\."),
)

# The tags around what these programs add to a user's message, or send in the user's name.
TAGS = frozenset(
    {
        # Claude Code
        *("command-name", "command-message", "command-args", "command-contents", "skill-format"),
        *("local-command-stdout", "local-command-stderr", "local-command-caveat"),
        *("bash-input", "bash-stdout", "bash-stderr", "bash-exit-code", "user-memory-input"),
        *("system-reminder", "user-prompt-submit-hook", "post-tool-use-hook", "session-start-hook"),
        *("task-notification", "teammate-message", "agent-message", "cross-session-message", "coordinator-relay"),
        *("ide_selection", "ide_opened_file", "fork-boilerplate", "mcp-resource-update", "mcp-polling-update"),
        # Codex
        *("environment_context", "user_instructions", "user_shell_command", "user_action", "turn_aborted"),
        *("subagent_notification", "hook_prompt", "codex_internal_context", "recommended_plugins"),
        # Gemini CLI
        *("session_context", "hook_context", "state_snapshot"),
    }
)
IDE_CONTEXT = re.compile(r"# Context from my IDE setup:\n.*?## My request for Codex:\n", re.DOTALL)

_SHELL_ENDING = re.compile(
    r"(?:\nExit Code: (?:(-?\d{1,9})|\(none\)))?(?:\nSignal: (?:(\w+)|\(none\)))?(?:\nBackground PIDs: .*)?"
    r"(?:\nProcess Group PGID: .*)?(?:\n</untrusted_context>)?\Z"
)
_AFTER_OUTPUT = re.compile(r"\n\n(?:<hook_context>|\[System\] Tool input parameters)")
ROWS = (*LANGCHAIN, *LANGGRAPH, *DEEPAGENTS, *OPENAI_AGENTS, *ADK, *PYDANTIC_AI, *AGNO, *STRANDS, *N8N, *CODING_AGENTS)


def shell_ending(tool: str | None, result: Any) -> tuple[int | None, bool]:
    """The exit code of Gemini CLI's shell, and whether it failed. Its own status is "success" if it started."""
    if tool != "run_shell_command" or not isinstance(result, str):
        return None, False
    found = _SHELL_ENDING.search(_AFTER_OUTPUT.split(result)[0][-500:])
    code = int(found[1]) if found and found[1] else None
    return code, bool(code or (found and found[2] not in (None, "0")))
