"""Handles stored states whose shapes follow from a default size that has changed since.

The one such size is the stride of a ``SequenceReplay``, whose default was 40 at any ``length``.
"""

from typing import Any

import jax

from plrjax._core.control import take
from plrjax._core.types import PyTree
from plrjax.replay.sequences import SequenceReplay
from plrjax.saving.descriptions import Description


def stored_stride(config: Any, stored: Description) -> int | None:
    """Returns the stored stride if ``config`` leaves its own to a default that differs from it."""
    if not isinstance(config, SequenceReplay) or config.stride is not None:
        return None
    stride = stored.get("config.stride", "None")
    return None if stride in ("None", str(config._stride)) else int(stride)


def as_stored(config: Any, stored: Description, state: PyTree) -> tuple[Any, PyTree]:
    """Returns the config with the stored stride, and a state of the shapes that go with that."""
    if (stride := stored_stride(config, stored)) is None:
        return config, state
    old = config.replace(stride=stride)
    return old, jax.eval_shape(lambda items: old.init(take(items, 0)), config._like(state))
