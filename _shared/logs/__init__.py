"""Log files and tables, read as events."""
