"""The stores in which runtimes other than LangGraph keep their conversations."""
