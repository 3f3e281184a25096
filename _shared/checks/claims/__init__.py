"""What an agent says that it did, checked against the world. Start at `checking`."""
