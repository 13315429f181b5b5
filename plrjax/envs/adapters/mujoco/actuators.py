"""The kinds of actuator whose strength a level can set."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_GAIN, _BIAS = mujoco.mjtGain, mujoco.mjtBias


class Actuators:
    """The motors, position servos and velocity servos of an MJX model.

    The force of each is ``gain * control + offset - kp * length - kv * velocity``. A motor has only
    the gain, which is its strength. A position servo's strength is ``kp``, and a velocity servo's
    is ``kv``. A servo's gain and offset say where a control sends it, so they change in proportion.

    Attributes:
        strengths: The strength of each actuator.
        unknown: For each actuator of another kind, by its index, the words for what is unknown
            about it.
    """

    def __init__(self, model: Any) -> None:
        self._gains, self._biases = map(np.array, (model.actuator_gainprm, model.actuator_biasprm))
        self._biases[model.actuator_biastype == int(_BIAS.mjBIAS_NONE)] = 0  # MuJoCo reads none.
        offset, kp, kv = -self._biases[:, :3].T
        holds_position, holds_velocity = kp > 0, (kp == 0) & (kv > 0)
        self.strengths = np.select(
            [holds_position, holds_velocity], [kp, kv], abs(self._gains[:, 0])
        )
        self._follows = np.zeros(self._biases.shape, bool)
        self._follows[:, :2], self._follows[:, 2] = True, holds_velocity

        self.unknown: dict[int, str] = {}
        gains, biases = map(_GAIN, model.actuator_gaintype), map(_BIAS, model.actuator_biastype)
        for i, (gain, bias) in enumerate(zip(gains, biases, strict=True)):
            if gain != _GAIN.mjGAIN_FIXED:
                self.unknown[i] = f"the gain type {gain.name}"
            elif bias not in (_BIAS.mjBIAS_NONE, _BIAS.mjBIAS_AFFINE):
                self.unknown[i] = f"the bias type {bias.name}"
            elif (offset[i] or kp[i] or kv[i]) and not (holds_position[i] or holds_velocity[i]):
                self.unknown[i] = "a bias that holds neither a position nor a velocity"

    def fields(self, ratios: jax.Array) -> dict[str, jax.Array]:
        """Returns the model's fields after each actuator's strength is multiplied by its ratio."""
        return {
            "actuator_gainprm": jnp.asarray(self._gains).at[:, 0].multiply(ratios),
            "actuator_biasprm": self._biases * jnp.where(self._follows, ratios[:, None], 1),
        }
