"""Curricula: the methods that decide which level the agent trains on next."""
