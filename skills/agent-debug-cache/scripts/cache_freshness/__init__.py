"""The cache skill's readers and report."""
