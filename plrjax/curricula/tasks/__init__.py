"""Curricula over a fixed set of tasks."""
