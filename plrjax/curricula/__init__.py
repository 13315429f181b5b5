"""Curricula: what decides the next level."""
