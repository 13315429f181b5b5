"""Scoring: turns what an agent did into a measure of how much each episode could teach it."""
