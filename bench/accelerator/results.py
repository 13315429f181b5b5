"""How a step of the check, which is a process of its own, hands its results to the driver."""

import contextlib
import json
import sys
import traceback

MARK = "RESULT "


def emit(name, status, **details):
    """``status`` is ``passed``, ``failed`` or, for a timing, ``measured``."""
    sys.__stdout__.write(f"\n{MARK}{json.dumps({'name': name, 'status': status, **details})}\n")
    sys.__stdout__.flush()


@contextlib.contextmanager
def failing_as(name):
    """Reports an exception as the failure of ``name``, and lets the step go on."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip()
        emit(name, "failed", cause=cause[:500], traceback=traceback.format_exc()[-4000:])
