"""Defers Python's signal handlers while a state is being replaced."""

import _signal  # type: ignore[import-not-found]
import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_NUMBERS = tuple(map(int, signal.valid_signals()))


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds back every signal that arrives within the context, and runs its handler at the end.

    A signal mask would not do: any other thread can take the signal, and Python then calls the
    handler. ``_signal`` is used because the functions of ``signal`` turn their results into enums,
    which would take 100 µs in all.
    """
    if threading.current_thread() is not threading.main_thread():  # Handlers run on that alone.
        yield
        return
    handlers = {x: handler for x in _NUMBERS if callable(handler := _signal.getsignal(x))}
    received: list[tuple[int, Any]] = []
    is_over = False

    def note(number: int, frame: Any) -> None:
        if is_over:  # A handler has raised before this one could be put back.
            handlers[number](number, frame)
        else:
            received.append((number, frame))

    try:
        for number in handlers:
            _signal.signal(number, note)
        yield
    finally:
        try:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
        finally:
            is_over = True
            if received:
                with contextlib.ExitStack() as stack:  # One that raises does not stop the others.
                    for number, frame in reversed(received):
                        stack.callback(handlers[number], number, frame)
