"""Run folders: their options, logs, summary and last state."""
