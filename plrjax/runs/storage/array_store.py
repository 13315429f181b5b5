"""Host arrays in orbax's format."""

import contextlib
import errno
import functools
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


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Makes the folder ``path``. No array may be empty."""
    # If the disk fills midway, orbax's other writes print tracebacks as they fail.
    usage = shutil.disk_usage(path.parent)
    if usage.total and usage.free < sum(x.nbytes for x in arrays.values()) + _OVERHEAD_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        with _plainly_named(path.parent) as parent:
            _checkpointer().save(parent / path.name, arrays)
    except ValueError as error:  # TensorStore reports a failed write so, and at length.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise OSError(errno.EIO, textwrap.shorten(str(error), 200)) from error
    (path / "commit_success.txt").write_bytes(b"")  # Run folders are shared, and it names the path.


def read(path: Path) -> dict[str, np.ndarray]:
    with _plainly_named(path.parent) as parent:
        return _checkpointer().restore(parent / path.name)


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it. Orbax takes ``run[1]`` for a pattern, and then loses data."""
    folder = folder.resolve()
    if not re.search(r"[][*?|\\]", folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as plain:
        link = Path(plain, "link")
        link.symlink_to(folder, target_is_directory=True)
        yield link


@functools.cache
def _checkpointer() -> Any:
    """One that works alone, whatever other processes there are."""
    import orbax.checkpoint as ocp  # It takes seconds to load.

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
