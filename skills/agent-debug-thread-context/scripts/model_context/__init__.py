"""The thread-context skill's reconstruction and report."""
