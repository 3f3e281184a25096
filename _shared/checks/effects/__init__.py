"""The rows that an agent's calls wrote, by links that are learned from the data. Start at `linking`."""
