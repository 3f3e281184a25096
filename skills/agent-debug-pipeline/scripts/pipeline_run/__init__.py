"""The pipeline skill's runs and report."""
