"""Teachers over a box of continuous parameters."""
