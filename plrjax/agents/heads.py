"""The action head, which turns a network's outputs into a distribution over any action space."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from plrjax._core import checks, nests
from plrjax._core.arrays import broadcasting
from plrjax.agents import distributions
from plrjax.agents.bounded import Beta, SquashedGaussian
from plrjax.agents.distributions import Distribution
from plrjax.envs import actions

CONTINUOUS = ("gaussian", "squashed", "beta")

_LOG_TEMPERATURE_RANGE = (-10.0, 10.0)


@dataclasses.dataclass(frozen=True)
class ActionHead:
    """A recipe for turning a network's outputs into a distribution over an action space.

    The head says how many outputs the network needs. It has no parameters, so it serves any network
    library. Outputs of zero give a broad, centred policy.

    >>> from plrjax.envs import Continuous, Discrete
    >>> head = ActionHead({"gear": Discrete(3), "steer": Continuous((2,), -1, 1)}, "squashed")
    >>> head.num_outputs, head.log_std_shape
    (5, (2,))
    >>> head.distribution(jnp.zeros((8, 5)), jnp.zeros(2)).mode()["steer"].shape
    (8, 2)

    Attributes:
        action_space: The environment's action space.
        continuous: The distribution of ``Continuous`` actions. ``"gaussian"`` is scaled to the
            bounds but not cut off at them, so the environment clips. ``"squashed"`` and ``"beta"``
            stay within the bounds, and need both bounds on every element.
    """

    action_space: actions.ActionSpace
    continuous: str = "gaussian"

    def __post_init__(self) -> None:
        object.__setattr__(self, "action_space", actions.static_action_space(self.action_space))
        checks.one_of("continuous", self.continuous, CONTINUOUS)
        if self.continuous == "gaussian":
            return
        for label, part in nests.parts(self.action_space, "action_space").items():
            if isinstance(part, actions.Continuous) and not part.is_bounded.all():
                raise ValueError(
                    f"continuous must be 'gaussian' where an element lacks a bound, as in {label}; "
                    f"got {self.continuous!r}"
                )

    @property
    def num_outputs(self) -> int:
        """The width of the network's last layer."""
        return sum(self._sizes(part)[0] for part in self._parts)

    @property
    def log_std_shape(self) -> tuple[int, ...] | None:
        """The shape of the ``log_std`` that ``distribution`` takes; ``None`` if it takes none."""
        size = sum(self._sizes(part)[1] for part in self._parts)
        if not size:
            return None
        return (
            self.action_space.shape
            if isinstance(self.action_space, actions.Continuous)
            else (size,)
        )

    def distribution(
        self, outputs: Float[Array, "*batch outputs"], log_std: jax.Array | None = None
    ) -> Distribution:
        """Builds the distribution over actions from a network's outputs.

        Args:
            outputs: [*batch, num_outputs] the outputs of the network's last layer.
            log_std: The log of the exploration noise's scale, usually a learned parameter. Its
                shape is ``log_std_shape``, with the batch axes in front if it differs by row. Pass
                ``None`` if ``log_std_shape`` is ``None``.

        Returns:
            The distribution, which is a ``Joint`` if the action space is a dict or a tuple.
        """
        batch, shape = outputs.shape[:-1], self.log_std_shape
        checks.shape("outputs", outputs, (*batch, self.num_outputs))
        if (log_std is None) != (shape is None):
            needed = "be None" if shape is None else f"have shape {shape}"
            got = None if log_std is None else f"shape {log_std.shape}"
            raise ValueError(f"log_std must {needed} for this action space, got {got}")
        if log_std is None or shape is None:
            log_std = jnp.zeros(0)
        else:
            checks.shape("log_std", log_std, shape, batch + shape)
            log_std = log_std.reshape(*log_std.shape[: log_std.ndim - len(shape)], math.prod(shape))

        ends = np.cumsum([self._sizes(part) for part in self._parts], axis=0)[:-1]
        pieces = jnp.split(outputs, ends[:, 0], axis=-1), jnp.split(log_std, ends[:, 1], axis=-1)
        made = nests.build(self.action_space, list(map(self._of_part, self._parts, *pieces)))
        return made if isinstance(made, Distribution) else distributions.Joint(made)

    @property
    def _parts(self) -> list[actions.ActionPart]:
        return list(nests.parts(self.action_space).values())

    def _sizes(self, part: actions.ActionPart) -> tuple[int, int]:
        """Returns how many outputs, and how many elements of ``log_std``, a part takes."""
        if isinstance(part, actions.Discrete):
            return part.n, 0
        if isinstance(part, actions.MultiDiscrete):
            return sum(part.sizes), 0
        if isinstance(part, actions.Simplex):
            return part.n, 1
        size = math.prod(part.shape)
        return (2 * size, 0) if self.continuous == "beta" else (size, size)

    @broadcasting
    def _of_part(
        self, part: actions.ActionPart, outputs: jax.Array, log_std: jax.Array
    ) -> Distribution:
        """Builds the distribution of one part of the action space, from that part's outputs."""
        if isinstance(part, actions.Discrete):
            return distributions.Categorical(outputs)
        if isinstance(part, actions.MultiDiscrete):
            return distributions.MultiCategorical(outputs, part.sizes)
        if isinstance(part, actions.Simplex):
            # softmax(outputs + noise / temperature): the spread can shrink and leave the mode.
            temperature = jnp.exp(jnp.clip(-log_std, *_LOG_TEMPERATURE_RANGE))
            return distributions.GumbelSoftmax(outputs * temperature, temperature[..., 0])

        def shaped(x: jax.Array) -> jax.Array:
            return x.reshape(x.shape[:-1] + part.shape)

        (low, high), ndim = part.corners, len(part.shape)
        if self.continuous == "beta":  # Concentrations from 1 up give one peak and no pole.
            alpha, beta = jnp.split(1 + jax.nn.softplus(outputs), 2, axis=-1)
            return Beta(shaped(alpha), shaped(beta), low, high, ndim)
        if self.continuous == "squashed":
            return SquashedGaussian(shaped(outputs), shaped(log_std), low, high, ndim)
        centre, radius = _centre_and_radius(part)
        mean = centre + radius * shaped(outputs)
        return distributions.DiagonalGaussian(mean, shaped(log_std) + np.log(radius), ndim)


def _centre_and_radius(space: actions.Continuous) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and half the width of each element's range, or 0 and 1 if unbounded."""
    low = np.where(space.is_bounded, space.corners[0], -1)
    high = np.where(space.is_bounded, space.corners[1], 1)
    radius = np.where(high > low, (high - low) / 2, 1)
    return np.asarray((low + high) / 2, np.float32), radius.astype(np.float32)
