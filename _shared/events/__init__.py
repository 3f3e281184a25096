"""One record of what an agent did, and one parser of its messages."""
