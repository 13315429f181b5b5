"""What is on disk: run folders, their logs, and checkpoints."""
