"""Whether a user can reach a path, and what blocks them. Start at `verdicts`."""
