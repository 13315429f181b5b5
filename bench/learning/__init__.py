"""Whether the curricula and the replay buffers help an agent to learn."""
