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
    """SIGTERM as an exception, which like ``KeyboardInterrupt`` passes ``except Exception``."""


class Signals:
    """A run's handler of Ctrl-C and SIGTERM.

    Several processes must stop together. So in a run that has several, a signal is only noted, and
    ``check`` acts on it.

    Attributes:
        received: The number of the last signal, or 0.
    """

    def __init__(self) -> None:
        self.received, self._waits = 0, jax.process_count() > 1

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """Handles both signals within the block. ``jax.distributed`` would swallow SIGTERM."""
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
        """Only notes a signal in ``received`` within the block. A second Ctrl-C still raises."""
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
    """Raises ``KeyboardInterrupt`` for SIGINT, or ``RunStopped`` for SIGTERM."""
    message = f"stopped by {signal.Signals(number).name}" + (f"; {outcome}" if outcome else "")
    if number == signal.SIGINT:
        raise KeyboardInterrupt(message)
    raise RunStopped(message, "sigterm") from None
