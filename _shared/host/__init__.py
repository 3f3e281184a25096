"""Processes and debug adapters on this machine."""
