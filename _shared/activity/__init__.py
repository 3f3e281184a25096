"""Checkpoints, spans, logs and tables -> ToolCall and ModelCall records. Start at `sources`."""
