"""The application's own log: its entries, its tracebacks, and the thread of each. Start at `files`."""
