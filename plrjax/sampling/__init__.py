"""The parts that every store draws with: segment trees, ranks, transforms and staleness."""
