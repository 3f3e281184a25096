"""The `agent-debug-skills` command and its installer."""
