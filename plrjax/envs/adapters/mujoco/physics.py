"""A level's named physical parameters, as the fields of an MJX model."""

import copy
import functools
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from plrjax._core import checks
from plrjax.envs.adapters.mujoco.actuators import Actuators
from plrjax.envs.adapters.mujoco.inertia import Inertia

_SCALE = "_scale"
_LEAST_RATIO = 1e-4  # The least ratio of a mass to the model's own, as 0 would have no inverse.
_OFF = mujoco.mjtDisableBit


class _Parameter(NamedTuple):
    """The rows of a quantity that one name sets, and the reason if setting them has no effect."""

    quantity: str
    rows: np.ndarray
    why_idle: str = ""


class Physics:
    """The physical parameters that a level can set on one model.

    Args:
        model: The ``mjx.Model`` that levels change.
        mj_model: The ``MjModel`` that ``model`` was made from, which has the names of the parts.
        ignored: For each quantity that the simulator does not read, the reason why.
    """

    def __init__(self, model: Any, mj_model: Any, ignored: Mapping[str, str] | None = None) -> None:
        self._model, self._mj_model, self._actuators = model, mj_model, Actuators(model)
        ignored = _turned_off(mj_model) | dict(ignored or {})
        self._values = {
            "mass": np.asarray(model.body_mass),
            "friction": np.concatenate([model.geom_friction[:, 0], model.pair_friction[:, 0]]),
            "damping": np.asarray(model.dof_damping),
            "gain": self._actuators.strengths,
            "gravity": np.linalg.norm([model.opt.gravity], axis=1),
        }
        self._parameters: dict[str, _Parameter] = {}
        for name, found in _parameters(mj_model, self._values, self._actuators):
            found = found._replace(why_idle=ignored.get(found.quantity, found.why_idle))
            is_zero = not self._values[found.quantity][found.rows].any()
            zero = f"the model's {found.quantity} is 0 there, so set {name!r}" if is_zero else ""
            self._parameters[name] = found
            self._parameters[name + _SCALE] = found._replace(why_idle=found.why_idle or zero)

    @property
    def names(self) -> list[str]:
        """The names of the parameters that have an effect, and that plrjax can set."""
        return [name for name in self._parameters if not self._refusal(name)]

    def fields(self, level: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Returns the model's fields that a level changes, by their paths for ``tree_replace``.

        Values are set first, those of the whole model before those of its parts. The factors, whose
        names end in ``_scale``, then multiply them.
        """
        self._check(level)
        values: dict[str, jax.Array] = {}
        for name in sorted(level, key=lambda name: (name.endswith(_SCALE), "." in name)):
            quantity, rows, _ = self._parameters[name]
            checks.shape(f"level[{name!r}]", level[name], ())
            old = values.get(quantity, jnp.asarray(self._values[quantity]))
            given = jnp.maximum(level[name], 0).astype(old.dtype)
            new = old * given if name.endswith(_SCALE) else given
            values[quantity] = jnp.where(rows, new, old)
        fields: dict[str, jax.Array] = {}
        for quantity, value in values.items():
            fields |= getattr(self, f"_with_{quantity}")(value)
        return {k: x.astype(operator.attrgetter(k)(self._model).dtype) for k, x in fields.items()}

    def _check(self, names: Collection[str]) -> None:
        for name in names:
            if name in self._parameters and (refusal := self._refusal(name)):
                raise ValueError(
                    f"the level's field {name!r} {refusal}. A level can set {', '.join(self.names)}"
                )
            checks.one_of("a level's field", name, ["seed", *self.names])
        for name in (x for x in names if not x.endswith(_SCALE) and "." not in x):
            parts = [x for x in names if x.endswith(f".{name}")]
            rows = np.any([self._parameters[x].rows for x in parts], axis=0)
            if parts and rows[self._parameters[name].rows].all():
                raise ValueError(
                    f"the level's field {name!r} would have no effect: it also sets {parts}"
                )

    def _refusal(self, name: str) -> str:
        """Returns why a level may not set this parameter, or an empty string if it may."""
        quantity, rows, why_idle = self._parameters[name]
        for i, what in self._actuators.unknown.items():
            if quantity == "gain" and rows[i]:
                return (
                    f"cannot be set: the actuator {self._mj_model.actuator(i).name or i!r} has "
                    f"{what}, and plrjax understands motors, position servos and velocity servos"
                )
        return f"would have no effect: {why_idle}" if why_idle else ""

    @functools.cached_property
    def _inertia(self) -> Inertia:
        return Inertia(self._mj_model)

    def _with_mass(self, mass: jax.Array) -> dict[str, jax.Array]:
        ratios = jnp.maximum(_ratios(mass, self._values["mass"]), _LEAST_RATIO)
        return self._inertia.fields(self._model, ratios)

    def _with_friction(self, friction: jax.Array) -> dict[str, jax.Array]:
        friction = jnp.maximum(friction, mujoco.mjMINMU)
        geoms, pairs = jnp.split(friction, [self._mj_model.ngeom])
        fields = {"geom_friction": jnp.asarray(self._model.geom_friction).at[:, 0].set(geoms)}
        if pairs.size:  # A pair has a coefficient for each direction along the surface.
            old = jnp.asarray(self._model.pair_friction)
            fields["pair_friction"] = old.at[:, :2].multiply(_ratios(pairs, old[:, 0])[:, None])
        return fields

    def _with_damping(self, damping: jax.Array) -> dict[str, jax.Array]:
        return {"dof_damping": damping}

    def _with_gain(self, gain: jax.Array) -> dict[str, jax.Array]:
        return self._actuators.fields(_ratios(gain, self._values["gain"]))

    def _with_gravity(self, size: jax.Array) -> dict[str, jax.Array]:
        return {"opt.gravity": size[0] * _down(self._model.opt.gravity)}


def _ratios(new: jax.Array, old: Any) -> jax.Array:
    return jnp.where(old != 0, new / jnp.where(old != 0, old, 1), 1)


def _down(gravity: Any) -> np.ndarray:
    """Returns the unit vector along gravity, or along -z if gravity is 0."""
    gravity = np.asarray(gravity)
    return gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, -1.0])


def _parameters(
    m: Any, values: Mapping[str, np.ndarray], actuators: Actuators
) -> Iterator[tuple[str, _Parameter]]:
    """Yields each quantity's parameters: one for the whole model, and one for each named part."""
    geoms, joints = np.arange(m.ngeom), m.dof_jntid
    # For each quantity: the parts that own each row, the rows that have an effect, the function
    # that looks up a part, and why the other rows have no effect.
    kinds = {
        "mass": (
            np.arange(m.nbody)[None],
            _is_movable(m) & (values["mass"] > 0),
            m.body,
            "the body has no mass, or is fixed to the world or to a mocap body",
        ),
        "friction": (
            np.array([np.append(geoms, m.pair_geom1), np.append(geoms, m.pair_geom2)]),
            _has_friction(m),
            m.geom,
            "no contact there has friction",
        ),
        "damping": (
            joints[None],
            m.jnt_type[joints] != mujoco.mjtJoint.mjJNT_FREE,
            m.joint,
            "the joint is not a hinge, a slide or a ball",
        ),
        "gain": (
            np.arange(m.nu)[None],
            (values["gain"] != 0) | np.isin(np.arange(m.nu), list(actuators.unknown)),
            m.actuator,
            "no actuator has a gain",
        ),
    }
    for quantity, (owners, counts, find, cause) in kinds.items():
        yield quantity, _Parameter(quantity, counts, "" if counts.any() else cause)
        for part in np.unique(owners):
            rows = counts & (owners == part).any(axis=0)
            if name := find(part).name:
                yield f"{name}.{quantity}", _Parameter(quantity, rows, "" if rows.any() else cause)
    cause = "" if _can_fall(m) else "gravity is off or compensated, or nothing can move along it"
    yield "gravity", _Parameter("gravity", np.ones(1, bool), cause)


def _turned_off(m: Any) -> dict[str, str]:
    """Returns the quantities that the model's own flags turn off, each with the reason."""
    flags = {
        "friction": (_OFF.mjDSBL_CONTACT, _OFF.mjDSBL_CONSTRAINT),
        "damping": (_OFF.mjDSBL_DAMPER,),
        "gain": (_OFF.mjDSBL_ACTUATION,),
    }
    return {
        quantity: f"the model has the flag {bit.name}"
        for quantity, bits in flags.items()
        for bit in bits
        if m.opt.disableflags & int(bit)
    }


def _is_movable(m: Any) -> np.ndarray:
    """Returns whether forces move each body. They do not move the world, or a mocap body."""
    return m.body_dofnum[m.body_weldid] > 0


def _has_friction(m: Any) -> np.ndarray:
    """Returns whether any contact reads the friction of each geom, then of each explicit pair."""
    meets = (m.geom_contype[:, None] & m.geom_conaffinity) != 0
    body, weld = m.geom_bodyid, m.body_weldid[m.geom_bodyid]
    is_movable = _is_movable(m)[body]
    is_child = (m.body_weldid[m.body_parentid[weld]][:, None] == weld) & (weld != 0)
    is_child &= not m.opt.disableflags & int(_OFF.mjDSBL_FILTERPARENT)
    is_apart = is_child | np.isin((body[:, None] << 16) + body, m.exclude_signature)
    meets = (meets | meets.T) & ~(is_apart | is_apart.T)
    meets &= (weld[:, None] != weld) & (is_movable[:, None] | is_movable)
    meets[m.pair_geom1, m.pair_geom2] = meets[m.pair_geom2, m.pair_geom1] = False
    lead, has_friction = m.geom_priority[:, None] - m.geom_priority, m.geom_condim > 1
    is_read = (lead >= 0) & (has_friction[:, None] | ((lead == 0) & has_friction))
    pairs = (m.pair_dim > 1) & (is_movable[m.pair_geom1] | is_movable[m.pair_geom2])
    return np.append((meets & is_read).any(axis=1), pairs)


def _can_fall(mj_model: Any) -> bool:
    """Returns whether gravity pulls on any joint, in an arbitrary and so unbalanced pose."""
    model = copy.copy(mj_model)
    model.opt.gravity = _down(model.opt.gravity)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, np.sin(np.arange(1.0, model.nv + 1)), 0.3)
    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    return bool(abs(data.qfrc_bias - data.qfrc_gravcomp).max(initial=0) > 1e-9)
