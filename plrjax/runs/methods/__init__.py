"""The curricula, agents and scores that options can name."""
