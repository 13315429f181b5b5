"""Checkpoints: a state as host arrays, the config that it belongs to, and both on disk."""
