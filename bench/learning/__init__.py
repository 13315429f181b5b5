"""Do the curricula teach? `python -m bench.learning` measures that."""
