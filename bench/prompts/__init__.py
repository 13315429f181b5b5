"""Prompt curricula under TRL's GRPO, with a tiny model: `python -m bench.prompts`."""
