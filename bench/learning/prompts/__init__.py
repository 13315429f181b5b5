"""Prompt curricula under TRL's GRPO, with a tiny model."""
