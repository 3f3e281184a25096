"""The db-writes skill."""
