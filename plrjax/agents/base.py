"""The interface that a trainer needs of an agent, and the parts that the bundled agents share."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import flax
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from plrjax._core import checks, rules
from plrjax._core.config import Config, static
from plrjax._core.description import Described
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.replay.normalizers import Normalizer
from plrjax.rollouts import Policy, Steps
from plrjax.scoring.trajectory import Trajectory, add_advantages


class AgentState(Node):
    """The state of an agent, which subclasses may extend.

    Attributes:
        params: Everything that ``policy`` needs, such as the network's variables.
        optimizer: The optimiser's state.
        num_updates: The number of rollouts that the agent has been given.
    """

    params: PyTree
    optimizer: optax.OptState
    num_updates: Int[Array, ""]


State = TypeVar("State", bound=AgentState)


class Agent(Config, Described, abc.ABC, Generic[State]):
    """The interface of an agent, which learns from one rollout at a time.

    A ``Trainer`` or ``PAIRED`` runs the agent. An agent of your own needs ``init``, ``policy``,
    ``add_advantages`` and ``update``. Its float fields are pytree leaves. Declare its other fields
    with ``flax.struct.field(pytree_node=False)``.
    """

    @abc.abstractmethod
    def init(self, key: Key, observation: PyTree) -> State:
        """Creates the state of an untrained agent.

        Args:
            key: A random key for the network's parameters.
            observation: One observation without a batch axis, for its shapes and dtypes.

        Returns:
            The state, with ``num_updates`` at 0.
        """

    @abc.abstractmethod
    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        """Builds the policy to evaluate or to serve.

        Args:
            params: The ``params`` of the agent's state.
            greedy: Whether the policy always takes the action that it rates highest.

        Returns:
            A policy that is closed over those parameters.
        """

    def behavior(self, state: State) -> Policy:
        """Builds the policy that collects training data, which may explore more than ``policy``.

        Args:
            state: The agent's state.

        Returns:
            The policy. By default this is ``policy(state.params)``.
        """
        return self.policy(state.params)

    def with_params(self, state: State, params: PyTree) -> State:
        """Puts a trained agent's parameters in a new state, so that training goes on from them.

        Args:
            state: A new state from ``init``, whose fresh optimiser state is kept.
            params: The ``params`` of a trained agent with the same network.

        Returns:
            The state with those parameters.
        """
        return state.replace(params=params)

    @abc.abstractmethod
    def add_advantages(self, trajectory: Trajectory) -> Trajectory:
        """Calls ``plrjax.add_advantages`` with this agent's ``gamma`` and ``gae_lambda``.

        Args:
            trajectory: [T, B] a rollout with its values.

        Returns:
            The trajectory with the advantages that curricula and ``update`` read.
        """

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        """Raises if the agent cannot learn from rollouts of this shape. By default, any will do.

        Args:
            num_steps: The length T of a rollout.
            num_actors: The number B of actors in a rollout.
        """

    @abc.abstractmethod
    def update(
        self, key: Key, state: State, trajectory: Trajectory, steps: Steps, progress: Scalar = 0.0
    ) -> tuple[State, Metrics]:
        """Learns from one rollout of ``behavior(state)``.

        Args:
            key: A random key.
            state: The agent's state.
            trajectory: [T, B] the rollout's rewards, endings and values, after ``add_advantages``.
            steps: [T, B] the rollout's observations and actions.
            progress: The share of the run's budget that is spent, from 0 to 1.

        Returns:
            The new state, with ``num_updates`` one higher, and any scalars to log.
        """


class AdamAgent(Agent[State]):
    """The options that ``PPO`` and ``DQN`` share, with their checks and their optimiser.

    Attributes:
        network: The linen module to train.
        learning_rate: Adam's learning rate at the start of the run. It falls linearly to 0.
        gamma: The discount factor.
        gae_lambda: The lambda of generalised advantage estimation, from 0 to 1.
        max_grad_norm: Gradients are clipped to this global norm.
        normalize_observations: Whether to normalise observations by their running mean and
            variance.
        scale_rewards: Whether to learn values in units of the typical discounted return.
        mask_actions: Whether to take only the actions that an observation's ``action_mask`` allows.
            A mask that does not fit the actions is refused.
    """

    network: Any = static()
    _: dataclasses.KW_ONLY
    learning_rate: rules.NonNegative = 3e-4
    gamma: rules.Fraction = 0.99
    gae_lambda: rules.Fraction = 0.95
    max_grad_norm: rules.Positive = 0.5
    normalize_observations: rules.Flag = static(default=False)
    scale_rewards: rules.Flag = static(default=False)
    mask_actions: rules.Flag = static(default=True)

    def add_advantages(self, trajectory: Trajectory) -> Trajectory:
        return add_advantages(trajectory, self.gamma, self.gae_lambda)

    def _optimizer(self, progress: Scalar = 0.0) -> optax.GradientTransformation:
        """Builds Adam with gradient clipping. Building it at each use lets its rate be traced."""
        done = checks.scalar("progress", progress).clip(0, 1)
        rate = checks.scalar("learning_rate", self.learning_rate) * (1 - done)
        clip = optax.clip_by_global_norm(checks.scalar("max_grad_norm", self.max_grad_norm))
        return optax.chain(clip, optax.adam(rate, eps=1e-5))


def gradient_step(
    loss: Callable[[PyTree], tuple[jax.Array, PyTree]],
    optimizer: optax.GradientTransformation,
    variables: PyTree,
    moments: optax.OptState,
) -> tuple[PyTree, optax.OptState, PyTree]:
    """Takes one gradient step on a network's ``"params"``, and leaves its other variables alone.

    Args:
        loss: A function from the variables to the loss and any auxiliary data.
        optimizer: The optimiser.
        variables: The network's variables, which may include others such as batch statistics.
        moments: The optimiser's state, first from ``optimizer.init(floats(variables))``.

    Returns:
        The new variables, the optimiser's new state, and the auxiliary data.
    """
    old = floats(variables)
    gradient, rest = jax.grad(lambda x: loss(with_params(variables, x)), has_aux=True)(old)
    with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer's power.
        change, moments = optimizer.update(gradient, moments)
    return with_params(variables, optax.apply_updates(old, change)), moments, rest


def normalized(statistics: Mapping[str, PyTree], observation: PyTree) -> PyTree:
    """Normalises an observation if the agent's statistics have an entry ``"observations"``."""
    if "observations" not in statistics:
        return observation
    return Normalizer().apply(statistics["observations"], observation)


def floats(variables: PyTree) -> PyTree:
    """Returns the variables with ``None`` for integers and flags, which have no gradient."""
    return jax.tree.map(
        lambda x: x if jnp.issubdtype(jnp.result_type(x), jnp.inexact) else None, variables
    )


def with_params(variables: PyTree, new: PyTree) -> PyTree:
    """Returns the variables with the ``"params"`` of ``new``; or ``new``, if they have none."""
    if isinstance(variables, Mapping) and "params" in variables:
        return flax.core.copy(variables, {"params": new["params"]})  # type: ignore[arg-type]
    return new
