"""Ctrl-C and SIGTERM during a run: they stop it at once, or after the update that is under way."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import jax

from plrjax._core.errors import RunStopped
from plrjax.runs.engine import processes


class _Terminated(BaseException):
    """Like ``KeyboardInterrupt``, it gets past any ``except Exception``."""


class Signals:
    """Several processes must stop together, so there a signal is always only noted.

    Attributes:
        received: The number of the last signal, or 0.
    """

    def __init__(self) -> None:
        self.received, self._waits = 0, jax.process_count() > 1

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """This also takes SIGTERM back from ``jax.distributed``, which would swallow it."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except _Terminated:
            stop(signal.SIGTERM)
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """Within this, the caller looks at ``received``. A second Ctrl-C does not wait."""
        before, self._waits = self._waits, True
        try:
            yield
        finally:
            self._waits = before

    def check(self) -> None:
        """Stops all processes, if any has had a signal."""
        if received := processes.highest([self.received])[0]:
            stop(received)

    def _note(self, number: int, frame: Any) -> None:
        is_second, self.received = self.received == number == signal.SIGINT, number
        if is_second or not self._waits:
            raise KeyboardInterrupt if number == signal.SIGINT else _Terminated


def stop(number: int, outcome: str = "") -> NoReturn:
    """Raises what a run raises for this signal."""
    message = f"stopped by {signal.Signals(number).name}" + (f"; {outcome}" if outcome else "")
    if number == signal.SIGINT:
        raise KeyboardInterrupt(message)
    raise RunStopped(message, "sigterm") from None
