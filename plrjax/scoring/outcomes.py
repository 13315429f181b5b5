"""An outcome is one number from 0 to 1, made of a return, a success flag, or both."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax.scoring import scores
from plrjax.scoring.trajectory import Trajectory

OUTCOMES = ("both", "return", "success")


def signal(trajectory: Trajectory) -> Float[Array, "T B"]:
    """Only to have an episode skipped for a bad reward or a bad success."""
    return trajectory.reward + scores.signal("learnability", trajectory)


def chosen(
    kind: str, returns: jax.Array, success: jax.Array, has_success: bool
) -> tuple[jax.Array, jax.Array]:
    """Both, with NaN for one that is not used. ``has_success``: the environment flags it."""
    unused = jnp.full_like(returns, jnp.nan)
    uses_success = kind == "success" or (kind == "both" and has_success)
    return unused if kind == "success" else returns, success if uses_success else unused


def widened(extremes: Float[Array, "2"], returns: jax.Array, present: jax.Array) -> jax.Array:
    """The lowest and the highest, with these returns among them."""
    seen = jnp.concatenate([extremes, jnp.where(present, returns, jnp.nan).ravel()])
    return jnp.stack([jnp.nanmin(seen), jnp.nanmax(seen)])


def of(returns: jax.Array, success: jax.Array, bounds: Any) -> jax.Array:
    """The smaller of the success and the scaled return. Equal bounds leave the return out."""
    low, high = (checks.scalar("return_range", bound) for bound in bounds)
    scaled = jnp.where(high > low, (returns - low) / (high - low), jnp.nan)
    return jnp.nan_to_num(jnp.fmin(scaled, success)).clip(0, 1)
