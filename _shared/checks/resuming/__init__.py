"""Whether a LangGraph thread can go on under today's code."""
