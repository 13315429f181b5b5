"""Curricula over an endless supply of levels, and the buffer that they keep the best in."""
