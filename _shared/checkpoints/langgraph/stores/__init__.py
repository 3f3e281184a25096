"""The places where LangGraph keeps its checkpoints."""
