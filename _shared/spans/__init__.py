"""Trace files and servers -> Span records -> node runs, model calls and tool calls. Start at `sources`."""
