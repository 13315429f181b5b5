"""JAX in a process whose GPU is PyTorch's. Left alone, it would take most of that memory."""

import warnings

import jax

from plrjax import Curriculum
from plrjax.host.stateful import Stateful, spare_key


def keep_on_cpu() -> None:
    """Unless the user has chosen a platform. It does nothing once JAX has made an array."""
    if not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")


def warn_unless_on_cpu() -> None:
    if (platform := jax.default_backend()) != "cpu":
        warnings.warn(
            f"JAX has started on the {platform}, and may take memory that PyTorch needs; set "
            "JAX_PLATFORMS=cpu, or import plrjax's adapter before anything uses JAX",
            stacklevel=1,
        )


def make_stateful(curriculum: Curriculum, num_actors: int, seed: int) -> Stateful:
    warn_unless_on_cpu()
    init = jax.jit(type(curriculum).init, static_argnums=2)
    return Stateful(curriculum, init(curriculum, spare_key(seed), num_actors), seed)
