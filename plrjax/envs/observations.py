"""The two parts of an observation that plrjax knows by their names, at any depth."""

import jax
import jax.numpy as jnp

from plrjax._core.types import PyTree

ACTION_MASK = "action_mask"
"""The name of the part that says which actions are allowed now."""

PRIVILEGED = "privileged_state"
"""MuJoCo Playground's name for what a simulator knows and a real robot would not."""


def keeping_newest_mask(combined: PyTree, newest: PyTree) -> PyTree:
    """Returns several observations that were stacked or pooled, with the newest one's mask."""
    return _replaced(combined, ACTION_MASK, newest)


def has_privileged(observation: PyTree) -> bool:
    """Returns whether any part of the observation is for a critic alone."""
    paths = jax.tree_util.tree_leaves_with_path(observation)
    return any(_is_under(path, PRIVILEGED) for path, _ in paths)


def without_privileged(observation: PyTree) -> PyTree:
    """Returns what a policy may read: the observation with zeros for its privileged part."""
    if not has_privileged(observation):
        return observation
    return _replaced(observation, PRIVILEGED, jax.tree.map(jnp.zeros_like, observation))


def _replaced(observation: PyTree, name: str, source: PyTree) -> PyTree:
    """Returns the observation with the parts of this name taken from ``source``."""
    return jax.tree_util.tree_map_with_path(
        lambda path, old, new: new if _is_under(path, name) else old, observation, source
    )


def _is_under(path: jax.tree_util.KeyPath, name: str) -> bool:
    return any(jax.tree_util.keystr((entry,), simple=True) == name for entry in path)
