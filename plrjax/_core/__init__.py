"""Private helpers that every layer shares: configs, argument checks, array routines."""
