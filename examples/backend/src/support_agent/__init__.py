"""A small customer-support agent on LangGraph and Postgres. Its model is scripted, so it needs no API key."""
