"""A state as host arrays, the config that it belongs to, and migrations of older formats."""
