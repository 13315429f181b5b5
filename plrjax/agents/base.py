"""What the trainer needs of an agent."""

import abc
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import flax
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from plrjax._core import checks
from plrjax._core.config import Config
from plrjax._core.description import Described
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.replay.normalizers import Normalizer
from plrjax.rollouts import Policy, Steps
from plrjax.scoring.trajectory import Trajectory


class AgentState(Node):
    """``params`` is all that ``policy`` needs, and ``num_updates`` counts rollouts."""

    params: PyTree
    optimizer: optax.OptState
    num_updates: Int[Array, ""]


State = TypeVar("State", bound=AgentState)


class Agent(Config, Described, abc.ABC, Generic[State]):
    """A learner that takes one rollout at a time, under a ``Trainer`` or ``PAIRED``.

    An agent of your own needs ``init``, ``policy``, ``add_advantages`` and ``update``. Its floats
    are leaves, and its other fields are declared with ``flax.struct.field(pytree_node=False)``.
    """

    @abc.abstractmethod
    def init(self, key: Key, observation: PyTree) -> State:
        """Takes one observation, without a batch axis, for its shapes."""

    @abc.abstractmethod
    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        """The policy to evaluate. If ``greedy``, it takes the action that it rates highest."""

    def behavior(self, state: State) -> Policy:
        """The policy to train with, which may explore more."""
        return self.policy(state.params)

    def with_params(self, state: State, params: PyTree) -> State:
        """Puts a trained agent's parameters in a new state. The optimiser starts afresh."""
        return state.replace(params=params)

    @abc.abstractmethod
    def add_advantages(self, trajectory: Trajectory) -> Trajectory:
        """``plrjax.add_advantages`` with this agent's ``gamma`` and ``gae_lambda``."""

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        """Raises unless the agent can learn from such rollouts."""

    @abc.abstractmethod
    def update(
        self, key: Key, state: State, trajectory: Trajectory, steps: Steps, progress: Scalar = 0.0
    ) -> tuple[State, Metrics]:
        """Learns from one rollout of ``behavior(state)``.

        Args:
            trajectory: [T, B] its rewards, endings and values, with ``add_advantages`` applied.
            steps: [T, B] its observations and actions.
            progress: The share of the run's budget that is spent, from 0 to 1.

        Returns:
            The new state, with ``num_updates`` one higher, and any scalars to log.
        """


def adam(
    learning_rate: Scalar, max_grad_norm: Scalar, done: Scalar
) -> optax.GradientTransformation:
    """With a rate that falls to 0 as ``done`` nears 1. Built at each use, so that it is traced."""
    rate = checks.scalar("learning_rate", learning_rate) * (1 - done)
    clip = optax.clip_by_global_norm(checks.scalar("max_grad_norm", max_grad_norm))
    return optax.chain(clip, optax.adam(rate, eps=1e-5))


def gradient_step(
    loss: Callable[[PyTree], tuple[jax.Array, PyTree]],
    optimizer: optax.GradientTransformation,
    variables: PyTree,
    moments: optax.OptState,
) -> tuple[PyTree, optax.OptState, PyTree]:
    """Trains a network's ``"params"``. Its other variables, such as batch statistics, stay.

    Args:
        loss: From the variables to the loss and anything else, which is returned last.
        moments: From ``optimizer.init(floats(variables))``.
    """
    old = floats(variables)
    gradient, rest = jax.grad(lambda x: loss(with_params(variables, x)), has_aux=True)(old)
    with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer's power.
        change, moments = optimizer.update(gradient, moments)
    return with_params(variables, optax.apply_updates(old, change)), moments, rest


def normalized(statistics: Mapping[str, PyTree], observation: PyTree) -> PyTree:
    """By the ``"observations"`` among an agent's statistics, if it has them."""
    if "observations" not in statistics:
        return observation
    return Normalizer().apply(statistics["observations"], observation)


def floats(variables: PyTree) -> PyTree:
    """Without the integers and flags, which can have no gradient."""
    return jax.tree.map(
        lambda x: x if jnp.issubdtype(jnp.result_type(x), jnp.inexact) else None, variables
    )


def with_params(variables: PyTree, new: PyTree) -> PyTree:
    """Takes the ``"params"`` of ``new``; or all of it, if the network has no such collections."""
    if isinstance(variables, Mapping) and "params" in variables:
        return flax.core.copy(variables, {"params": new["params"]})  # type: ignore[arg-type]
    return new
