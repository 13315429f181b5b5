"""The tests. Without this file, an installed package named `tests` would hide this folder."""
