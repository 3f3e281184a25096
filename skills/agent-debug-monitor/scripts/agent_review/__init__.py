"""The review: every detector over one reading of the threads, and one ranked list of what they found."""
