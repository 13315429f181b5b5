"""What ``plrjax.runs`` needs of a training loop."""

import abc
from typing import Generic, Self, TypeVar

from plrjax._core.config import Config
from plrjax._core.counters import Counter
from plrjax._core.description import Described
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.curricula.base import ScoredLevels
from plrjax.rollouts import Policy

State = TypeVar("State")


class Learner(Config, Described, abc.ABC, Generic[State]):
    """A whole training loop, as pure functions of a state that may be any pytree.

    ``Trainer`` and ``PAIRED`` are learners. One of your own gets checkpoints, sweeps and reports
    from ``plrjax train``. It needs ``init``, ``step``, ``params``, ``policy`` and
    ``steps_per_update``, and the other methods have defaults.
    """

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """The state before any training."""

    @abc.abstractmethod
    def step(self, key: Key, state: State) -> tuple[State, Metrics]:
        """Makes one update.

        Returns:
            The new state, with the shapes and dtypes of the old, and any scalars to log, with
            names such as ``"agent/loss"``.
        """

    @abc.abstractmethod
    def params(self, state: State) -> PyTree:
        """The parameters of the agent to evaluate. A run stops if any is not finite."""

    @abc.abstractmethod
    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        """The policy to evaluate. If ``greedy``, it takes the action that it rates highest."""

    @property
    @abc.abstractmethod
    def steps_per_update(self) -> int:
        """The environment steps that every ``step`` takes."""

    def scouted_steps(self, state: State) -> Counter:
        """All environment steps so far beyond ``steps_per_update``. By default, none."""
        return Counter.zeros()

    def with_budget(self, updates: Scalar, env_steps: Scalar) -> Self:
        """A copy whose schedules end at the first of these, either of which may be infinite."""
        return self

    def with_params(self, state: State, params: PyTree) -> State:
        """Puts a trained agent's parameters in a new state, as ``--init-from`` does."""
        raise ValueError(f"{type(self).__name__} needs a with_params method to take an agent")

    def scored_levels(self, state: State) -> ScoredLevels | None:
        """The levels that it favours now, for the logs and the report. By default, none."""
        return None

    def over_actors(self) -> PyTree:
        """Marks the parts of the state whose leading axis several devices may share out.

        Returns:
            A prefix of the state, with ``True`` at those parts and ``False`` at the others.
        """
        return False
