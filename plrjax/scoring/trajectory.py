"""The record of a rollout that curricula learn from, and its advantages."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from plrjax._core import checks
from plrjax._core.nodes import Node
from plrjax._core.segments import accumulate, decayed
from plrjax._core.types import Scalar


class Trajectory(Node):
    """A rollout of T steps by B actors. Give the optional fields that your score needs.

    Shapes are checked where a trajectory is used, so ``lax.scan`` can stack one from single steps.

    Attributes:
        reward: The reward for step t.
        terminated: Whether step t ended the episode, so that nothing could have followed.
        truncated: Whether step t ended the episode at a time limit.
        value: The value of the observation that step t acted on.
        next_value: The value of the observation after step t, before any reset. It is not read
            where ``terminated``.
        advantage: The advantage of step t, from ``add_advantages`` or your own estimator.
        td_error: The TD error of step t, from ``add_advantages`` or your own estimator.
        logits: The logits of a discrete policy. They may be unnormalised, with -inf for masked
            actions.
        success: A flag or a fraction, which is read on an episode's last step. Give it only if the
            environment flags success. If it is ``None``, curricula go by the returns.
        score: The per-step signal of the ``"given"`` score.
        valid: False where there was no step, as in padding. Such rows are skipped.
    """

    reward: Float[Array, "T B"]
    terminated: Bool[Array, "T B"]
    truncated: Bool[Array, "T B"]
    value: Float[Array, "T B"] | None = None
    next_value: Float[Array, "T B"] | None = None
    advantage: Float[Array, "T B"] | None = None
    td_error: Float[Array, "T B"] | None = None
    logits: Float[Array, "T B actions"] | None = None
    success: Bool[Array, "T B"] | None = None
    score: Float[Array, "T B"] | None = None
    valid: Bool[Array, "T B"] | None = None

    @property
    def done(self) -> Bool[Array, "T B"]:
        """A mask of the steps that ended an episode, by termination or by a time limit."""
        return jnp.asarray(self.terminated, bool) | jnp.asarray(self.truncated, bool)

    @classmethod
    def from_episodes(
        cls,
        returns: ArrayLike,
        success: ArrayLike | None = None,
        score: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> "Trajectory":
        """Makes a trajectory of one-step episodes from the results of whole episodes.

        If no argument is a JAX array, the fields are NumPy arrays, and nothing is compiled.

        >>> Trajectory.from_episodes([1.0, 0.0, 2.0]).terminated.tolist()
        [[True, True, True]]

        Args:
            returns: [B] each episode's return, or [G, B] for G episodes on each level. The other
                arguments have the same shape.
            success: Each episode's flag or fraction, if the environment flags success.
            score: Each episode's score, for the score ``"given"``.
            where: A mask that is false where there was no episode.

        Returns:
            A [1, B] or [G, B] trajectory, in which every step terminates.
        """
        given = jax.tree.leaves((returns, success, score, where))
        xp: Any = jnp if any(isinstance(x, jax.Array) for x in given) else np
        reward = xp.asarray(returns, xp.float32)
        if reward.ndim not in (1, 2):
            raise ValueError(f"returns must have shape [B] or [G, B], got {reward.shape}")

        def rows(name: str, value: ArrayLike | None) -> jax.Array | None:
            if value is None:
                return None
            checks.shape(name, xp.asarray(value), reward.shape)
            return xp.atleast_2d(xp.asarray(value))

        if where is not None and (dtype := xp.asarray(where).dtype) != np.bool_:
            raise TypeError(f"where must be a boolean mask, got dtype {dtype}")
        ended = xp.ones_like(xp.atleast_2d(reward), bool)
        return cls(
            reward=xp.atleast_2d(reward),
            terminated=ended,
            truncated=~ended,
            success=rows("success", success),
            score=rows("score", score),
            valid=rows("where", where),
        )


def present_fields(trajectory: Trajectory) -> dict[str, Any]:
    """Returns the fields that are not ``None``, as JAX or NumPy arrays of flags or floats.

    Integers become floats first, because JAX would wrap around a 64-bit integer such as a game's
    score.
    """
    fields = {}
    for name, value in vars(trajectory).items():
        if value is None:
            continue
        is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
        array = jnp.asarray(value) if is_jax else np.asarray(value)
        if name in ("terminated", "truncated"):
            array = array.astype(bool, copy=False)
        elif name != "valid" and not jnp.issubdtype(array.dtype, jnp.floating):
            array = array.astype(np.float32)
        fields[name] = array
    return fields


def checked(trajectory: Trajectory) -> Trajectory:
    """Checks that a trajectory's shapes agree, and returns it with JAX arrays as its fields."""
    checks.instance("trajectory", trajectory, Trajectory)
    fields = {name: jnp.asarray(x) for name, x in present_fields(trajectory).items()}
    for name in ("reward", "terminated", "truncated"):
        require(trajectory, name, "every score")
    shape = fields["reward"].shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"trajectory.reward must have a non-empty shape [T, B], got {shape}")
    for name, array in fields.items():
        if name != "logits":
            checks.shape(f"trajectory.{name}", array, shape)
        elif array.shape[:-1] != shape:
            raise ValueError(
                f"trajectory.logits must have shape ({shape[0]}, {shape[1]}, actions), "
                f"got {array.shape}"
            )
    if "valid" in fields:
        checks.mask("trajectory.valid", fields["valid"], shape)
    return trajectory.replace(**fields)


def require(trajectory: Trajectory, field: str, user: str) -> jax.Array:
    """Returns an optional field, or raises an error that names the ``user`` who needs the field."""
    array = getattr(trajectory, field)
    if array is None:
        derived = field in ("advantage", "td_error")
        hint = "; plrjax.add_advantages(trajectory, gamma, gae_lambda) fills it" if derived else ""
        if trajectory.score is not None and trajectory.value is None:
            hint = "; to use trajectory.score, choose the score 'given'"
        raise ValueError(f"{user} needs trajectory.{field}, which is None{hint}")
    return array


def add_advantages(trajectory: Trajectory, gamma: Scalar, gae_lambda: Scalar) -> Trajectory:
    """Fills a trajectory's TD errors and its generalised advantage estimates (GAE)::

        td_error[t] = reward[t] + gamma * next_value[t] - value[t]
        advantage[t] = td_error[t] + gamma * gae_lambda * advantage[t + 1]

    A termination leaves out ``next_value``. A time-out does bootstrap, as does the rollout's last
    step. The sum stops at either kind of ending, and nothing crosses one, not even a NaN. Rows that
    are not ``valid`` get 0 and are passed over.

    >>> no, zeros = jnp.zeros((2, 1), bool), jnp.zeros((2, 1))
    >>> trajectory = Trajectory(jnp.ones((2, 1)), no, no, value=zeros, next_value=zeros)
    >>> add_advantages(trajectory, gamma=1.0, gae_lambda=0.5).advantage.tolist()
    [[1.5], [1.0]]

    Args:
        trajectory: [T, B] a rollout that has ``value`` and ``next_value``.
        gamma: The discount, from 0 to 1.
        gae_lambda: GAE's lambda, from 0, which gives the TD error, to 1, which gives the return
            minus the value.

    Returns:
        The trajectory, with [T, B] ``td_error`` and ``advantage``.

    References:
        Schulman et al. 2016, High-Dimensional Continuous Control Using Generalized Advantage
        Estimation, arXiv 1506.02438.
    """
    checks.fraction("gamma", gamma)
    checks.fraction("gae_lambda", gae_lambda)
    rates = checks.scalar("gamma", gamma), checks.scalar("gae_lambda", gae_lambda)
    return _with_advantages(checked(trajectory), *rates)


@jax.jit
def _with_advantages(trajectory: Trajectory, gamma: jax.Array, gae_lambda: jax.Array) -> Trajectory:
    decay = gamma * gae_lambda
    value = require(trajectory, "value", "add_advantages")
    next_value = require(trajectory, "next_value", "add_advantages")
    td_error = trajectory.reward + jnp.where(trajectory.terminated, 0, gamma * next_value) - value
    valid = checks.mask("trajectory.valid", trajectory.valid, td_error.shape)
    steps = jnp.where(valid, decay, 1).astype(td_error.dtype), jnp.where(valid, td_error, 0)
    _, advantage = accumulate(decayed, steps, ~(trajectory.done & valid), reverse=True)
    return trajectory.replace(
        advantage=jnp.where(valid, advantage, 0), td_error=jnp.where(valid, td_error, 0)
    )
