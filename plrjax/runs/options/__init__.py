"""The options of a run: their types, flags, TOML files, presets and sweeps."""
