"""The two ways in which a run ends other than by finishing."""

import contextlib
from collections.abc import Iterator


class ConfigError(ValueError):
    """An option, a folder or a file cannot be used. Nothing was trained."""


class RunStopped(RuntimeError):
    """A run stopped for SIGTERM, a NaN or a failed write. Its last good checkpoint is kept."""


@contextlib.contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """Turns the errors of argument checks into a ``ConfigError``."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{prefix}{error}") from error
