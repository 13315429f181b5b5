"""What passes between a loop and a curriculum that restarts actors from visited states."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from plrjax._core import checks
from plrjax._core.config import static
from plrjax._core.description import Described
from plrjax._core.nodes import Node
from plrjax._core.types import PyTree


class Progress(NamedTuple):
    """How many episodes each actor has finished in a rollout, and the steps of its present one."""

    episodes: Int[Array, "B"]
    steps: Int[Array, "B"]

    @classmethod
    def start(cls, num_actors: int) -> Self:
        return cls(jnp.zeros(num_actors, jnp.int32), jnp.zeros(num_actors, jnp.int32))

    def after(self, done: Bool[Array, "B"]) -> Self:
        return type(self)(self.episodes + jnp.int32(done), jnp.where(done, 0, self.steps + 1))


class Sights(NamedTuple):
    """B sequences of L observations each, for an agent with a memory to look at in order.

    Attributes:
        observation: [L, B] the observations.
        is_new: [L, B] a mask of the observations to remember. The others are repeats or padding.
    """

    observation: PyTree
    is_new: Bool[Array, "L B"]


class Restarts(Node):
    """The states that some actors are to start their episodes from, during one rollout.

    An actor in ``where`` drops its episode when the rollout begins, and plays only restarted
    episodes until the rollout ends. Its j-th episode starts from row ``j % J`` of its column, and
    is truncated after ``max_steps`` steps or at the rollout's last step.

    Attributes:
        where: [B] a mask of the actors that restart. The others play from true starts.
        observation: [J, B] the observation of each state.
        env_state: [J, B] the environment's states.
        time: [J, B] the steps from the true start to each state.
        max_steps: The most steps of a restarted episode.
        keep_every: The curriculum wants to see every actor's state once in this many steps.
        random_first: Whether a restarted episode should begin with a uniformly random action.
            ``rollout`` does that for a policy that gives the logits of discrete actions.
        lead_in: Some of what Rewind saw on the way to each state of row 0. ``rollout`` shows it to
            a policy that has a memory, before the first step. Other curricula leave it out.
    """

    where: Bool[Array, "B"]
    observation: PyTree
    env_state: PyTree
    time: Int[Array, "J B"]
    max_steps: int = static()
    keep_every: int = static()
    random_first: bool = static(default=False)
    lead_in: Sights | None = None

    def stride(self, num_steps: int) -> int:
        """Says how far apart the states are that a rollout should record.

        Args:
            num_steps: The rollout's length T.

        Returns:
            The largest divisor of T that is at most ``keep_every``.
        """
        return max(n for n in range(1, self.keep_every + 1) if num_steps % n == 0)


def cuts(restarts: Restarts, progress: Progress, is_last: ArrayLike) -> Bool[Array, "B"]:
    """Returns which actors' restarted episodes must be truncated at the step now being taken."""
    return restarts.where & (is_last | (progress.steps + 1 >= restarts.max_steps))


def next_start(restarts: Restarts, progress: Progress) -> tuple[PyTree, PyTree]:
    """Returns the [B] observations and states from which the actors' next episodes would start."""
    j, actors = progress.episodes, jnp.arange(len(restarts.where), dtype=jnp.int32)
    return jax.tree.map(lambda x: x[j % len(x), actors], (restarts.observation, restarts.env_state))


class Visits(Node):
    """The states that a rollout of T steps was in before its steps 0, T / S, 2 T / S and so on.

    Attributes:
        observation: [S, B] the observation of each state.
        env_state: [S, B] the environment's states.
        at_start: [B] whether step 0 began an episode, and so does not follow on from the last
            rollout.
    """

    observation: PyTree
    env_state: PyTree
    at_start: Bool[Array, "B"]

    def stride(self, num_steps: int) -> int:
        """Says how many steps apart the states are.

        Args:
            num_steps: The rollout's length T.

        Returns:
            T / S.
        """
        return num_steps // len(jax.tree.leaves(self.observation)[0])


def checked_visits(visits: Visits, shape: tuple[int, ...], store: PyTree) -> Visits:
    """Checks the visits of a [T, B] rollout against a store of observations and states."""
    checks.instance("visits", visits, Visits, "rollout gives them if it is given restarts")
    count = checks.batch_size("visits.observation", visits.observation)
    if shape[0] % count:
        raise ValueError(f"visits must have a number of rows that divides {shape[0]}, got {count}")
    return Visits(
        checks.rows_like("visits.observation", visits.observation, store[0], count, shape[1]),
        checks.rows_like("visits.env_state", visits.env_state, store[1], count, shape[1]),
        checks.mask("visits.at_start", visits.at_start, shape[1:]),
    )


def check_same_env(curriculum: Described, env: object) -> None:
    """Raises if a curriculum keeps the states of another environment than the loop's."""
    if (own := curriculum.needs().restarts_in) is not None and own != env:
        raise ValueError(
            f"{type(curriculum).__name__} restarts actors in its own env, which is not the one "
            "that is played; give both the same object"
        )


def refuse_restarting(part: Described, whole: str) -> None:
    """Raises if a part of a curriculum restarts actors, as only the outermost one is asked to."""
    if part.needs().restarts_in is not None:
        name = type(part).__name__
        raise ValueError(f"{name} cannot be a part of {whole}; put one {name} around the whole")
