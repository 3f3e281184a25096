"""Finding the backend's database, and reading it without changing it."""

from .discovery import connect_postgres

__all__ = ["connect_postgres"]
