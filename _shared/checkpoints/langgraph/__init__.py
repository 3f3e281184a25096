"""LangGraph's checkpoints."""
