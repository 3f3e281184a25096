"""Keeps the backend's code from changing anything. It is made against accidents, and is not a sandbox.

The kernel refuses what it can (`kernel`), and audit hooks refuse and name the same for Python code (`files`,
`network`, `programs`). Neither depends on a patched function. The patches only let harmless things succeed:
a log file (`stand_ins`), and a read from Postgres (`postgres_drivers`).
"""
