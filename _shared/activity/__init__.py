"""Choosing the source of an agent's events, once for all skills."""
