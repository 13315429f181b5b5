"""Keeps the processes of a ``jax.distributed`` run in step. The first does all file work.

Every process must make the same calls to this module, in the same order. In a run with one process,
the calls cost nothing.
"""

import pickle
import signal
import socket
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from plrjax._core import checks

Result = TypeVar("Result")

_CHUNK_WORDS = 2**22


def connect(
    *, coordinator: str = "", num_processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins the other processes. If no argument is given, JAX asks Slurm, MPI or the TPUs.

    Args:
        coordinator: The first process's address, as HOST:PORT, if JAX cannot find it.
        num_processes: How many processes there are. It goes with the coordinator.
        process_id: This process's number, from 0. It goes with the coordinator.
    """
    handler = signal.getsignal(signal.SIGTERM)
    if not coordinator and num_processes is None and process_id is None:
        jax.distributed.initialize()
    else:
        _meet_at(coordinator, num_processes, process_id)
    if handler is not None:  # JAX has installed its own handler, which stops nothing.
        signal.signal(signal.SIGTERM, handler)


def _meet_at(coordinator: str, num_processes: int | None, process_id: int | None) -> None:
    if not coordinator or num_processes is None or process_id is None:
        raise ValueError("coordinator, num_processes and process_id must be given together")
    checks.size("num_processes", num_processes)
    checks.size("process_id", process_id, minimum=0, maximum=num_processes - 1)
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"coordinator must be HOST:PORT, got {coordinator!r}")
    is_local = host in ("localhost", "127.0.0.1", "[::1]")
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_local else None,  # Else it is every interface.
    )


def is_leader() -> bool:
    return jax.process_index() == 0


def from_leader(work: Callable[[], Result]) -> Result:
    """Calls ``work`` in the first process, and gives its result or its error to all processes."""
    if jax.process_count() == 1:
        return work()
    result, error = None, None
    if is_leader():
        try:
            result = work()
        except Exception as raised:
            error = raised
    message = _broadcast(pickle.dumps((result, error)) if is_leader() else b"")
    if not is_leader():
        result, error = pickle.loads(message)
    if error is not None:
        raise error
    return result  # type: ignore[return-value]


def highest(numbers: Sequence[int]) -> list[int]:
    """Returns each number's maximum over the processes."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()


def most_on_one_machine() -> int:
    """Returns the most processes of this run that share a machine, the same in every process."""
    if jax.process_count() == 1:
        return 1
    own = np.uint32(zlib.crc32(socket.gethostname().encode()))
    return int(np.unique_counts(multihost_utils.process_allgather(own)).counts.max())


def _broadcast(message: bytes) -> bytes:
    """Sends the first process's pickle to all, in chunks, as each passes through every device.

    The result is padded with zeros, which pickle ignores.
    """
    (num_words,) = highest([len(message) // 4 + 1])
    size = min(_CHUNK_WORDS, 2 ** max(num_words.bit_length(), 10))
    padded = message.ljust(4 * size * -(-num_words // size), b"\0")
    chunks = np.frombuffer(padded, np.int32).reshape(-1, size)
    received = (multihost_utils.broadcast_one_to_all(chunk) for chunk in chunks)
    return b"".join(np.asarray(chunk, np.int32).tobytes() for chunk in received)
