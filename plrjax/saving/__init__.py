"""Checkpoints: a state as host arrays, the config that it belongs to, migrations, and the disk."""
