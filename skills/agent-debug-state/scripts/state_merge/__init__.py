"""The state skill's reports."""
