"""The two ways in which a run ends other than by finishing."""

import contextlib
from collections.abc import Iterator


class ConfigError(ValueError):
    """The error for an option, a folder or a file that cannot be used. Nothing was trained."""


class RunStopped(RuntimeError):
    """The error of a run that stopped early. The run's last good checkpoint is kept.

    Attributes:
        reason: ``"sigterm"``, ``"nan"``, or ``"files"`` for a failed write or a damaged log.
    """

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


@contextlib.contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """Turns the errors of argument checks into a ``ConfigError``."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{prefix}{error}") from error


@contextlib.contextmanager
def blaming(option: str, name: str) -> Iterator[None]:
    """Turns any error from the user's code into a ``ConfigError`` that names the option."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{option} {name}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Adds the command that installs an extra to the error of a failed optional import."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}; install plrjax with its extra: pip install 'plrjax[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
