"""Environments of other libraries, with one module for each suite."""
