"""Benchmarks against peers. `make bench` installs the peers and runs them."""
