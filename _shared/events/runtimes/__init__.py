"""What each runtime stores in fixed words as an ordinary result, reply or prompt: one table for each."""
