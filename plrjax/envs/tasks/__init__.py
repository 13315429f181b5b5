"""Small tasks, on which a curriculum or an agent shows its worth in seconds."""
