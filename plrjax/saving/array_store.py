"""Reads and writes host arrays in orbax's format.

orbax's ``CheckpointManager`` has every fault that is worked around here, and restores a damaged
file without noticing. So rotation and checksums are in ``checkpoints``.
"""

import contextlib
import errno
import functools
import logging
import os
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

_OVERHEAD_BYTES = 2**18
_CHUNK_BYTES, _LARGE_BYTES = 2**23, 2**26


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes arrays into a new folder at ``path``. No array may be empty."""
    # If the disk fills midway, orbax's other writes print tracebacks as they fail.
    usage, size = shutil.disk_usage(path.parent), sum(x.nbytes for x in arrays.values())
    if usage.total and usage.free < size + _OVERHEAD_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    import orbax.checkpoint as ocp  # Loaded late, as it takes seconds.

    chunked = dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES))
    try:
        with _without_wildcards(path) as safe:
            _checkpointer(size < _LARGE_BYTES).save(safe, arrays, save_args=chunked)
    except ValueError as error:  # TensorStore reports a failed write as a long ValueError.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise OSError(errno.EIO, textwrap.shorten(str(error), 200)) from error
    (path / "commit_success.txt").write_bytes(b"")  # Its text has the path, and runs get shared.


def read(path: Path) -> dict[str, np.ndarray]:
    """Returns the arrays that ``write`` stored, by name."""
    with _without_wildcards(path) as safe:
        return _checkpointer().restore(safe)


@contextlib.contextmanager
def _without_wildcards(path: Path) -> Iterator[Path]:
    """Yields the path, through a link to its folder if that has a name such as ``run[1]``.

    orbax takes such a name for a pattern, and then loses data.
    """
    folder = path.parent.resolve()
    if not re.search(r"[][*?|\\]", folder.as_posix()):
        yield folder / path.name
        return
    with tempfile.TemporaryDirectory() as plain:
        link = Path(plain, "link")
        link.symlink_to(folder, target_is_directory=True)
        yield link / path.name


@functools.cache
def _checkpointer(in_few_files: bool = True) -> Any:
    """Returns an orbax checkpointer that works alone, whatever other processes there are.

    Args:
        in_few_files: Whether to pack the arrays into a few files. Packing is quicker for many small
            arrays, but holds a copy of them all in memory. Either kind of checkpointer reads both.
    """
    import orbax.checkpoint as ocp

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # orbax warns without one.
    )
    if not in_few_files:  # orbax then warns at each save that it has no files to merge.
        logging.getLogger("absl").addFilter(lambda record: "Skipping merge" not in str(record.msg))
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=in_few_files, multiprocessing_options=alone, type_handler_registry=registry
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
