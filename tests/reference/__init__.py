"""Slow, obvious NumPy twins of the fast routines."""
