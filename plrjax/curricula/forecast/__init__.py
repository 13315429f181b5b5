"""Forecast: a model of the agent's outcomes, the proposer that uses it, and the curriculum."""
