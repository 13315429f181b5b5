"""Stable-Baselines3 with and without plrjax: `python -m bench.sb3`, and `bench.sb3.cost`."""
