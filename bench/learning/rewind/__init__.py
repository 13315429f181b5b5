"""Rewind against uniform starts and an exploration bonus, on tasks with sparse rewards."""
