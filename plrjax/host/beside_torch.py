"""Keeps JAX off a GPU that PyTorch is using. By default, JAX would take most of its memory."""

import warnings

import jax

from plrjax import Curriculum
from plrjax.host.stateful import Stateful, spare_key


def keep_on_cpu() -> None:
    """Keeps JAX on the CPU, unless the user has chosen a platform or JAX has made an array."""
    if not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")


def warn_unless_on_cpu() -> None:
    """Warns if JAX has started on an accelerator."""
    if (platform := jax.default_backend()) != "cpu":
        warnings.warn(
            f"JAX has started on the {platform}, and may take memory that PyTorch needs; set "
            "JAX_PLATFORMS=cpu, or import plrjax's adapter before anything uses JAX",
            stacklevel=1,
        )


def make_stateful(curriculum: Curriculum, num_actors: int, seed: int) -> Stateful:
    """Initializes a curriculum from a seed, and returns it as a ``Stateful``."""
    warn_unless_on_cpu()
    init = jax.jit(type(curriculum).init, static_argnums=2)
    return Stateful(curriculum, init(curriculum, spare_key(seed), num_actors), seed)
