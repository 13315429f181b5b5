"""Runs contenders on the plrjax of an earlier commit, so that a gain is a ratio within one run."""

import contextlib
import io
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_made = {}  # In the other process: the contenders that `make` last returned.


@contextlib.contextmanager
def on(revision):
    """Starts a process that imports that commit's plrjax, and today's benchmarks.

    Yields:
        A function ``(make, *arguments)``. It calls ``make``, which returns contenders by name, in
        that process. Its result has a function for each name that calls the contender there.
    """
    command = ["git", "-C", Path(__file__).parents[1], "archive", revision, "plrjax"]
    archive = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with (
        tempfile.TemporaryDirectory() as folder,
        pool,
        tarfile.open(None, "r", io.BytesIO(archive)) as tar,
    ):
        tar.extractall(folder, filter="data")
        sys.path.insert(0, folder)  # A new process starts with this one's path.
        found = pool.submit(_where).result()
        sys.path.remove(folder)
        assert Path(found).is_relative_to(folder), found

        def contenders(make, *arguments):
            names = pool.submit(_make, make, *arguments).result()
            return {x: lambda x=x: pool.submit(_call, x).result() for x in names}

        yield contenders


def _where():
    import plrjax

    return plrjax.__file__


def _make(make, *arguments):
    _made.clear()
    _made.update(make(*arguments))
    return list(_made)


def _call(name):
    return _made[name]()
