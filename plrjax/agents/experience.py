"""The replay handling that off-policy agents share: storing rollouts, and drawing batches."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from plrjax._core import checks, rules
from plrjax._core.arrays import MAX_ROWS
from plrjax._core.config import Config, static
from plrjax._core.control import select
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.replay.balanced import mode_in
from plrjax.replay.base import Replay, ReplayState, check_has_streams
from plrjax.replay.returns import n_step
from plrjax.replay.sequences import SequenceReplay
from plrjax.rollouts import Steps
from plrjax.scoring.trajectory import Trajectory, checked

Carry = TypeVar("Carry")


class Transition(Node):
    """One step of an environment, or a batch of steps, as a replay buffer stores it.

    Attributes:
        observation: The observation that the agent acted on.
        action: The action that the agent took.
        reward: The reward for that action, unscaled.
        terminated: Whether the step ended its episode, so that no more reward could follow.
        truncated: Whether a time limit cut the episode off at this step.
        next_observation: The observation after the step, before any reset.
    """

    observation: PyTree
    action: PyTree
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]
    truncated: Bool[Array, "..."]
    next_observation: PyTree


class NStepBatch(NamedTuple):
    """A batch of steps to learn from, with the parts of their n-step targets.

    A step's target is ``reward + discount * value(next_observation)``.

    Attributes:
        observation: [B, ...] the observation of each drawn step.
        action: [B, ...] the action of each drawn step.
        reward: [B] the discounted sum of up to ``n_step`` rewards.
        discount: [B] 0 after a termination, and otherwise ``gamma`` to the power of the number of
            summed rewards.
        next_observation: [B, ...] the observation after the last summed reward.
        weight: [B] the buffer's importance weight, by which to multiply each row's loss.
    """

    observation: PyTree
    action: PyTree
    reward: Float[Array, "B"]
    discount: Float[Array, "B"]
    next_observation: PyTree
    weight: Float[Array, "B"]


def _terminated(transitions: Transition) -> jax.Array:
    """Returns the default mode of each step, which is whether it was a termination.

    Args:
        transitions: Steps with any leading axes.

    Returns:
        A flag for each step.
    """
    return transitions.terminated


class OffPolicyConfig(Config):
    """The options of learning from a replay buffer, which ``Experience`` and ``DQN`` share.

    Attributes:
        replay: Any buffer of steps whose ``num_streams`` is the number of actors.
        gamma: The discount factor.
        n_step: How many rewards a target sums before it bootstraps.
        batch_size: The number of stored steps in the batch of one gradient step.
        num_batches: The number of gradient steps after each rollout, each on a new batch.
        min_size: Nothing is learned until this many steps have been stored.
        final_beta: The buffer's ``beta`` moves linearly to this value over the run. ``None`` keeps
            ``beta`` fixed.
        mode_of: A function from a ``Transition`` to its integer mode, for ``BalancedReplay``. By
            default the mode is ``ground_truth_mode`` or else ``active_mode`` in the environment's
            ``info``; and without either, whether the step is a termination.
    """

    replay: Replay
    _: dataclasses.KW_ONLY
    gamma: rules.Fraction = 0.99
    n_step: rules.Size = static(default=3)
    batch_size: Annotated[int, rules.size(maximum=MAX_ROWS)] = static(default=128)
    num_batches: rules.Size = static(default=32)
    min_size: int = static(default=1000)
    final_beta: rules.Fraction | None = None
    mode_of: Callable[[Transition], jax.Array] = static(default=_terminated)

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        """Checks that the buffer has a stream for each actor, and raises a ``ValueError`` if not.

        Args:
            num_steps: The length T of a rollout. Any length will do.
            num_actors: The number B of actors in a rollout.
        """
        if self.replay.num_streams != num_actors:
            raise ValueError(
                f"replay.num_streams must be the number of actors, {num_actors}, "
                f"got {self.replay.num_streams}"
            )


class Experience(OffPolicyConfig):
    """The part of an off-policy agent that stores rollouts and draws n-step batches from them.

    An agent keeps the buffer's state inside its own, and supplies only its gradient step, as
    ``DQN`` does. The example learns a single value, the mean discounted return:

    >>> import plrjax
    >>> experience = Experience(plrjax.PrioritizedReplay(100, num_streams=1), gamma=0.0, min_size=4)
    >>> ones, no = jnp.ones((4, 1)), jnp.zeros((4, 1), bool)
    >>> steps = Steps(ones, ones, None, None, ones, {}, None, ones, at_start=no[0])
    >>> state = experience.add(experience.init(0.0, 0.0), Trajectory(3 * ones, no, no), steps)
    >>> def descend(key, value, batch):
    ...     errors = batch.reward + batch.discount * value - value
    ...     return value + 0.5 * errors.mean(), abs(errors), {}
    >>> state, value, _ = experience.learn(jax.random.key(0), state, jnp.float32(0), descend)
    >>> round(float(value), 3)
    3.0
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check_has_streams(self.replay)
        if isinstance(self.replay, SequenceReplay):
            raise TypeError("replay must give single steps, but a SequenceReplay gives sequences")
        checks.size("min_size", self.min_size, maximum=self.replay.capacity)
        checks.function("mode_of", self.mode_of, "Transition -> integers")

    def init(
        self, observation: PyTree, action: PyTree, demos: Transition | None = None
    ) -> ReplayState:
        """Creates the buffer's state.

        Args:
            observation: One observation without a batch axis, for its shapes and dtypes.
            action: One action without a batch axis, for its shapes and dtypes.
            demos: [D] demonstration steps in the order played, which the buffer keeps for good.

        Returns:
            The state of a buffer that holds only the demonstrations, if any.
        """
        no = jnp.bool_(False)
        example = Transition(observation, action, jnp.float32(0), no, no, observation)
        modes = None if demos is None else self.mode_of(demos)
        return self.replay.init(example, demos, demo_mode=modes)

    def add(self, state: ReplayState, trajectory: Trajectory, steps: Steps) -> ReplayState:
        """Stores a rollout that follows on from the last one stored.

        Args:
            state: The buffer's state.
            trajectory: [T, B] the rollout's rewards and endings. Its ``valid`` must be ``None``.
            steps: [T, B] the rollout's observations and actions, with ``next_observation`` and
                ``at_start``.

        Returns:
            The buffer's new state.
        """
        trajectory = checked(trajectory)
        self.check_rollout_shape(*trajectory.reward.shape)
        if trajectory.valid is not None:
            raise ValueError(
                "an off-policy agent stores every step, so trajectory.valid must be None"
            )
        if steps.next_observation is None or steps.at_start is None:
            raise ValueError("an off-policy agent needs steps.next_observation and steps.at_start")
        flags = trajectory.terminated, trajectory.truncated
        items = Transition(
            steps.observation, steps.action, trajectory.reward, *flags, steps.next_observation
        )
        # An actor that was restarted within an episode must not be joined to what it did before.
        state = self.replay.cut(state, steps.at_start)
        mode = mode_in(steps.info) if self.mode_of is _terminated else None
        return self.replay.add(state, items, mode=self.mode_of(items) if mode is None else mode)

    def learn(
        self,
        key: Key,
        state: ReplayState,
        carry: Carry,
        descend: Callable[[Key, Carry, NStepBatch], tuple[Carry, Float[Array, "B"], Metrics]],
        progress: Scalar = 0.0,
        scale_reward: Callable[[jax.Array], jax.Array] = jnp.asarray,
    ) -> tuple[ReplayState, Carry, Metrics]:
        """Draws ``num_batches`` batches in turn, learns from each, and updates its priorities.

        Args:
            key: A random key.
            state: The buffer's state.
            carry: What the agent learns, such as its parameters and its optimiser's state. The
                carry stays unchanged until ``min_size`` steps have been stored.
            descend: One gradient step, ``(key, carry, batch) -> (carry, priorities, metrics)``. The
                [B] priorities are usually the absolute TD errors. A priority that is NaN is skipped
                and counted.
            progress: The share of the run that is done, from 0 to 1, for annealing ``beta``.
            scale_reward: A function that is applied to the rewards before they are summed.

        Returns:
            The buffer's new state, the new carry, and metrics: the means of those from ``descend``,
            and the buffer's own with the prefix ``replay_``.
        """
        beta = checks.scalar("beta", self.replay.beta)
        if self.final_beta is not None:
            done = checks.scalar("progress", progress).clip(0, 1)
            beta += done * (checks.scalar("final_beta", self.final_beta) - beta)
        is_ready = state.ring.num_used >= self.min_size  # A FrameReplay's size may stay lower.

        def once(both: tuple[ReplayState, Carry], key: Key) -> tuple[PyTree, Metrics]:
            state, old = both
            drawn = self.replay.sample(key, state, self.batch_size, beta.clip(0, 1))
            window, valid = self.replay.window(state, drawn.handle, self.n_step)
            flags = window.terminated, window.truncated, valid
            ahead = n_step(scale_reward(window.reward), *flags, self.gamma)
            now = drawn.items.observation, drawn.items.action
            later = ahead.reward, ahead.discount, ahead.pick(window.next_observation)
            batch = NStepBatch(*now, *later, drawn.weight)
            new, priorities, metrics = descend(jax.random.fold_in(key, 1), old, batch)
            state = self.replay.update(state, drawn.handle, priorities, drawn.valid & is_ready)
            return (state, select(is_ready, new, old)), metrics

        keys = jax.random.split(key, self.num_batches)
        (state, carry), metrics = jax.lax.scan(once, (state, carry), keys)
        stored = {f"replay_{name}": x for name, x in self.replay.metrics(state).items()}
        return state, carry, jax.tree.map(jnp.mean, metrics) | stored
