"""The state of a ``TaskSampler``."""

import dataclasses

from jaxtyping import Array, Bool, Float, Int, UInt32

from plrjax._core.nodes import Node
from plrjax._core.types import Private, PyTree
from plrjax.curricula.tracker import EpisodeTrackerState
from plrjax.sampling.ranks import Ranks
from plrjax.sampling.staleness import Clock


class TaskSamplerState(Node):
    """The state of a ``TaskSampler``, which takes about 21 bytes a task and 27 an actor.

    A field that the sampler has no use for is ``None``.

    Attributes:
        scores: [N] each task's score, which is 0 while the task is unseen.
        unseen: [N] whether each task has yet to get a score.
        best_return: [N] each task's highest return, for ``max_mc`` or a ``Scorer``. It is -inf
            until an episode on the task has finished.
        successes: [N] each task's count of successes, for ``learnability``.
        trials: [N] each task's count of trials, for ``learnability``.
        last_score: The score of the latest accepted episode or row.
        num_rejected: The episodes and rows that were skipped for a bad value or a task out of
            range.
        memory: [N] what a ``Scorer`` remembers of each task.
    """

    scores: Float[Array, "N"]
    unseen: Bool[Array, "N"]
    best_return: Float[Array, "N"] | None
    successes: Float[Array, "N"] | None
    trials: Float[Array, "N"] | None
    last_score: Float[Array, ""]
    num_rejected: UInt32[Array, ""]
    tracker: Private[EpisodeTrackerState]
    clock: Private[Clock]
    ranks: Private[Ranks | None]
    next_task: Private[Int[Array, ""]]
    grading: Private[Float[Array, "N"] | None] = dataclasses.field(default=None, kw_only=True)
    memory: PyTree = dataclasses.field(default=None, kw_only=True)

    @property
    def staleness(self) -> Float[Array, "N"]:
        """The number of draws since each task was last drawn, or since ``init``."""
        return self.clock.staleness

    @property
    def partial_scores(self) -> Float[Array, "B"]:
        """The mean signal of each actor's open episode."""
        return self.tracker.ongoing.mean

    @property
    def partial_steps(self) -> Int[Array, "B"]:
        """The length of each actor's open episode."""
        return self.tracker.ongoing.steps
