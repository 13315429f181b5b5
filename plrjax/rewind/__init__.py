"""Rewind: a curriculum over the states that the agent has visited."""
