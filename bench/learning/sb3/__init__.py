"""Stable-Baselines3 with and without plrjax, on MiniGrid's DoorKey."""
