"""What ``plrjax.runs`` needs of a training loop."""

import abc
from typing import Generic, Self, TypeVar

from plrjax._core.config import Config
from plrjax._core.counters import Counter
from plrjax._core.description import Described
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.curricula.base import ScoredLevels
from plrjax.curricula.restarts import Restarts
from plrjax.rollouts import Policy

State = TypeVar("State")


class Learner(Config, Described, abc.ABC, Generic[State]):
    """A whole training loop, as pure functions of a state that may be any pytree.

    ``Trainer`` and ``PAIRED`` are learners. One of your own gets checkpoints, sweeps and reports
    from ``plrjax train``. It needs ``init``, ``step``, ``params``, ``policy`` and
    ``steps_per_update``, and the other methods have defaults. Its ``diagnose`` is given the
    metrics of ``step``.
    """

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """Makes the state before any training.

        Args:
            key: A random key.

        Returns:
            The state, which may be any pytree of arrays.
        """

    @abc.abstractmethod
    def step(self, key: Key, state: State) -> tuple[State, Metrics]:
        """Makes one update.

        Args:
            key: A random key.
            state: The learner's state.

        Returns:
            The new state, with the shapes and dtypes of the old, and any scalars to log, with
            names such as ``"agent/loss"``.
        """

    @abc.abstractmethod
    def params(self, state: State) -> PyTree:
        """Picks out the parameters of the agent to evaluate.

        Args:
            state: The learner's state.

        Returns:
            The parameters, as ``policy`` takes them. A run stops if any is not finite.
        """

    @abc.abstractmethod
    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        """Makes the policy to evaluate.

        Args:
            params: The agent's parameters, from ``params``.
            greedy: Whether the policy takes the action that it rates highest, and does not sample
                one.

        Returns:
            The policy, for ``plrjax.rollout`` or ``evaluate``.
        """

    @property
    @abc.abstractmethod
    def steps_per_update(self) -> int:
        """The environment steps that every ``step`` takes."""

    def scouted_steps(self, state: State) -> Counter:
        """Counts the environment steps so far beyond ``steps_per_update`` for each update.

        Args:
            state: The learner's state.

        Returns:
            The count, which by default is 0.
        """
        return Counter.zeros()

    def with_budget(self, updates: Scalar, env_steps: Scalar) -> Self:
        """Fits the learner's schedules, such as its learning rate's, to a run's budget.

        Args:
            updates: The updates that the run may make, or infinity.
            env_steps: The environment steps that it may take, or infinity.

        Returns:
            A copy whose schedules end at the first of the two. By default, the learner itself.
        """
        return self

    def with_params(self, state: State, params: PyTree) -> State:
        """Starts from a trained agent, as ``--init-from`` does. By default this is refused.

        Args:
            state: A state from ``init``.
            params: The trained agent's parameters, as ``params`` gave them.

        Returns:
            The state with those parameters.
        """
        raise ValueError(f"{type(self).__name__} needs a with_params method to take an agent")

    def scored_levels(self, state: State) -> ScoredLevels | None:
        """Lists the levels that the learner favours now, for the logs and the report.

        Args:
            state: The learner's state.

        Returns:
            [N] levels with their scores, or by default ``None``.
        """
        return None

    def restarts(self, key: Key, state: State) -> Restarts | None:
        """Lists visited states that the learner restarts actors from now, for ``plrjax watch``.

        Args:
            key: A random key.
            state: The learner's state.

        Returns:
            The restarts, or by default ``None``.
        """
        return None

    def over_actors(self) -> PyTree:
        """Marks the parts of the state whose leading axis several devices may share out.

        Returns:
            A prefix of the state, with ``True`` at those parts and ``False`` at the others.
        """
        return False
