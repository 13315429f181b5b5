"""The constants that MuJoCo derives from a model's masses, as functions that can be traced."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from plrjax._core.arrays import inverse_of_positive


class Inertia:
    """The constants that ``mj_setConst`` derives from masses. MJX has no counterpart of it.

    Contacts, limits and equalities take their stiffness from these constants. If they were not
    updated, a body ten times as heavy would sink ten times as far into the floor.

    At the model's reference pose, the mass matrix is linear in each body's mass, and the Jacobians
    do not depend on the masses. So MuJoCo computes both once, and a reset inverts one matrix.
    """

    def __init__(self, mj_model: Any) -> None:
        model = copy.copy(mj_model)
        data = mujoco.MjData(model)
        mujoco.mj_fwdPosition(model, data)
        self._bodies = np.zeros((model.nbody, 6, model.nv))
        self._shares = np.zeros((model.nbody, model.nv, model.nv))  # Terms of the mass matrix.
        self._subtrees = np.eye(model.nbody)
        for i in reversed(range(1, model.nbody)):
            linear, angular = self._bodies[i, :3], self._bodies[i, 3:]
            mujoco.mj_jacBodyCom(model, data, linear, angular, i)
            spin = data.ximat[i].reshape(3, 3).T @ angular
            self._shares[i] = model.body_mass[i] * linear.T @ linear
            self._shares[i] += spin.T @ (model.body_inertia[i, :, None] * spin)
            self._subtrees[model.body_parentid[i]] += self._subtrees[i]
        self._armature = np.diag(model.dof_armature)

        # A free joint's three translations share one weight, as do any three rotations.
        within = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
        groups = 2 * model.dof_jntid + within // 3
        self._same_group = groups[:, None] == groups

        self._tendons = np.zeros((model.ntendon, model.nv))
        self._actuators = np.zeros((model.nu, model.nv))
        for i, unit in enumerate(np.eye(model.nv)):  # Velocities are linear in each Jacobian.
            data.qvel = unit
            mujoco.mj_fwdVelocity(model, data)
            self._tendons[:, i], self._actuators[:, i] = data.ten_velocity, data.actuator_velocity

    def fields(self, model: Any, ratios: jax.Array) -> dict[str, jax.Array]:
        """Returns the fields of an MJX model after each body's mass is multiplied by its ratio."""
        with jax.default_matmul_precision("highest"):
            new, old = self._constants(jnp, ratios), self._constants(np, np.ones(len(ratios)))
            mass = model.body_mass * ratios
            subtrees = jnp.asarray(self._subtrees, mass.dtype) @ mass
        # As ratios, so that MuJoCo's rules for special bodies, and a user's own values, carry over.
        derived = {
            name: getattr(model, name)
            * jnp.where(before > 1e-12, new[name] / np.maximum(before, 1e-12), 1)
            for name, before in old.items()
            if before.size
        }
        inertia = model.body_inertia * ratios[:, None]
        return derived | {"body_mass": mass, "body_inertia": inertia, "body_subtreemass": subtrees}

    def _constants(self, xp: Any, ratios: Any) -> dict[str, Any]:
        matrix = self._armature + xp.tensordot(ratios, self._shares, 1)
        inverse = np.linalg.inv(matrix) if xp is np else inverse_of_positive(matrix)

        def weights(jacobian: np.ndarray) -> Any:
            return (xp.matmul(jacobian, inverse) * jacobian).sum(-1)

        bodies = weights(self._bodies).reshape(-1, 2, 3).sum(-1)
        cannot = abs(self._bodies).reshape(len(bodies), 2, -1).max(-1) < 1e-12
        return {
            "body_invweight0": xp.where(cannot, bodies[:, ::-1], bodies),
            "dof_invweight0": xp.matmul(self._same_group.astype(np.float32), xp.diag(inverse)),
            "tendon_invweight0": weights(self._tendons),
            "actuator_acc0": xp.linalg.norm(xp.matmul(self._actuators, inverse), axis=1),
            "dof_M0": xp.diag(matrix),
        }
