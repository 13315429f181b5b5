"""Score functions: per-step signals whose mean over an episode is its score."""

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from plrjax._core import checks
from plrjax._core.arrays import is_at
from plrjax._core.types import Scalar
from plrjax.scoring.scorers import Scorer
from plrjax.scoring.trajectory import Trajectory, require

Score: TypeAlias = str | Callable[[Trajectory], Float[Array, "T B"]] | Scorer
"""The name of a score, a function that gives its signal for every step, or a ``Scorer``.

``"value_l1"``, ``"gae"`` and ``"positive_value_loss"`` read a trajectory's ``advantage``, and
``"one_step_td_error"`` its ``td_error``. ``"policy_entropy"``, ``"least_confidence"`` and
``"min_margin"`` read its ``logits``, ``"max_mc"`` its ``value``, and ``"given"`` its ``score``.
``"learnability"`` reads its ``success``, or else takes each episode's outcome for that.
"""


def _normalised_entropy(logits: jax.Array) -> jax.Array:
    entropy = jax.scipy.special.entr(jax.nn.softmax(logits)).sum(-1)
    return entropy / math.log(max(logits.shape[-1], 2))  # A single action has entropy 0.


def _least_confidence(logits: jax.Array) -> jax.Array:
    return 1 - jax.nn.softmax(logits).max(-1)


def _min_margin(logits: jax.Array) -> jax.Array:
    p = jax.nn.softmax(logits)
    is_best = is_at(p.argmax(-1), p.shape[-1])
    return 1 - (p.max(-1) - jnp.where(is_best, 0, p).max(-1))


# For each score's name: the field that the score reads, and the signal made of that field.
_SIGNALS: dict[str, tuple[str, Callable[[jax.Array], jax.Array]]] = {
    "value_l1": ("advantage", jnp.abs),
    "gae": ("advantage", jnp.positive),
    "positive_value_loss": ("advantage", lambda advantage: jnp.maximum(advantage, 0)),
    "one_step_td_error": ("td_error", jnp.abs),
    "policy_entropy": ("logits", _normalised_entropy),
    "least_confidence": ("logits", _least_confidence),
    "min_margin": ("logits", _min_margin),
    "given": ("score", jnp.positive),
}

SCORES = (*_SIGNALS, "max_mc", "learnability")


def check_score(name: str, score: Score, others: tuple[str, ...] = ()) -> None:
    """Checks that a score is a function, a ``Scorer``, a score's name or one of the ``others``."""
    if isinstance(score, type) and issubclass(score, Scorer):
        raise TypeError(f"{name} must be an instance, such as {score.__name__}(), and not a class")
    if not (callable(score) or isinstance(score, Scorer)):
        checks.one_of(name, score, SCORES + others)


def signal(score: Score, trajectory: Trajectory) -> Float[Array, "T B"]:
    """Returns the per-step signal of a score, which is not finite on a step with bad inputs.

    Two scores also depend on the level's history, which the level's store adds when an episode
    closes. For ``max_mc`` the signal is -value, and for ``learnability`` it is 0.
    """

    def read(field: str) -> jax.Array:
        return require(trajectory, field, f"the score {score!r}").astype(jnp.float32)

    if isinstance(score, Scorer):
        score = score.signal
    if callable(score):
        values = jnp.asarray(score(trajectory), jnp.float32)
        checks.shape("the result of the score function", values, trajectory.reward.shape)
        return values
    if score == "max_mc":
        return jnp.where(jnp.isfinite(trajectory.reward), -read("value"), jnp.nan)
    if score == "learnability":
        if trajectory.success is None:
            good = jnp.isfinite(trajectory.reward)
        else:
            good = ((trajectory.success >= 0) & (trajectory.success <= 1)) | ~trajectory.done
        return jnp.where(good, jnp.float32(0), jnp.nan)
    field, function = _SIGNALS[score]
    return function(read(field))


def reads_outcomes(score: Score, trajectory: Trajectory) -> bool:
    """Returns whether a score needs the episodes' outcomes, and so the recent returns."""
    return isinstance(score, Scorer) or (score == "learnability" and trajectory.success is None)


def learnability(
    successes: jax.Array, trials: jax.Array, grading: jax.Array, prior: Scalar
) -> jax.Array:
    """Returns p (1 - p), where p counts ``prior`` more successes and failures.

    Outcomes y between 0 and 1 may have a middling mean and yet never vary. ``grading`` is the sum
    of y (1 - y), which is how far p (1 - p) then overstates their variance. The more trials there
    are, the more of that excess is subtracted.
    """
    total = trials + 2 * prior
    p = jnp.where(total > 0, (successes + prior) / total, 0).clip(0, 1)
    excess = grading / total.clip(1) * (1 - 1 / trials.clip(1))
    return (p * (1 - p) - excess).clip(0)


def faded(successes: jax.Array, trials: jax.Array, grading: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the counts to keep, scaled down to 2**20 trials: float32 stops counting at 2**24."""
    scale = jnp.where(trials > 2.0**20, 2.0**20 / trials, 1)
    return scale * successes, scale * trials, scale * grading
