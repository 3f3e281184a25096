"""Measurements over records, shared by a skill and the monitor."""
