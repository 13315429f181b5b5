"""Writes a run's logs and checkpoints while it trains."""

import contextlib
import shlex
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from plrjax._core.errors import RunStopped
from plrjax.runs.engine import processes, trackers
from plrjax.runs.options.config import RunConfig
from plrjax.runs.storage import folder, logs
from plrjax.runs.storage.logs import Row
from plrjax.saving import checkpoints, files
from plrjax.saving.checkpoints import Checkpoint


class Recorder:
    """The writer of a run's files. Only the first process writes, and not after a failed write.

    A failure is kept until ``finish``, since the other processes must stop at the same update.

    Args:
        stored: The options that the folder has now.
        saved: The update of its last checkpoint, if it has one.
        home: The folder to resume: ``path``, or that of the sweep that this run is a part of.
    """

    def __init__(self, path: Path, stored: RunConfig, saved: int | None, home: Path) -> None:
        self.path, self._stored, self._saved, self._home = path, stored, saved, home
        self._failure: OSError | None = None
        self._saving: Future[None] | None = None
        self._trackers: list[trackers.TensorBoard | trackers.WandB] = []
        self._thread = ThreadPoolExecutor(1)

    @contextlib.contextmanager
    def opened(self, config: RunConfig) -> Iterator[None]:
        """Takes the folder back to the checkpoint that the run starts from."""
        with contextlib.ExitStack() as stack:
            processes.from_leader(lambda: self._open(config, stack))
            with self._thread:
                yield

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def log(self, rows: dict[str, list[Row]]) -> None:
        if processes.is_leader() and not self.has_failed:
            with self._keeping_failure():
                for name, own in rows.items():
                    logs.append(self.path / name, own)
                for tracker in self._trackers:
                    tracker.log(rows[logs.METRICS])

    def save(self, checkpoint: Checkpoint) -> None:
        """Saves in the background. Call ``wait`` first, so that one copy at most is held."""
        if processes.is_leader() and not self.has_failed:
            self._saving = self._thread.submit(self._save, checkpoint)

    def wait(self) -> None:
        if self._saving is not None:
            self._saving.result()

    def finish(self) -> int | None:
        """Waits, and returns the update of the last checkpoint. Raises if a write has failed."""

        def outcome() -> int | None:
            self.wait()
            if self._failure is not None:
                cause = f"cannot write to {self.path}: {self._failure.strerror}"
                message = f"{cause}; {self.how_to_go_on(self._saved)}"
                raise RunStopped(message, "files") from self._failure
            return self._saved

        return processes.from_leader(outcome)

    def how_to_go_on(self, saved: int | None) -> str:
        command = f"plrjax train --resume {shlex.quote(str(self._home))}"
        if saved is not None:
            return f"the checkpoint of update {saved:,} is kept: {command}"
        in_sweep = self._home != self.path
        return (
            "there is no checkpoint"
            + f" of this run; to go on with the sweep: {command}" * in_sweep
        )

    def _open(self, config: RunConfig, stack: contextlib.ExitStack) -> None:
        update = -1 if self._saved is None else self._saved
        with self._keeping_failure():
            if self._stored != config:
                folder.write_config(self.path, config)
            (self.path / folder.SUMMARY).unlink(missing_ok=True)
            checkpoints.set_aside(self.path / folder.CHECKPOINTS, after=update)
            ends = {name: logs.rewind(self.path / name, update) for name in logs.ALL}
            if ends[logs.METRICS] < update:
                message = f"{self.path / logs.METRICS} has lost rows from before update {update}"
                warnings.warn(message, stacklevel=1)
            self._trackers = stack.enter_context(trackers.opened(config, self.path))

    def _save(self, checkpoint: Checkpoint) -> None:
        with self._keeping_failure():
            for path in (self.path / name for name in logs.ALL):
                if path.exists():
                    files.sync(path)  # A checkpoint must never be ahead of the logs.
            checkpoints.write(self.path / folder.CHECKPOINTS, checkpoint)
            self._saved = checkpoint.number

    @contextlib.contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = error
