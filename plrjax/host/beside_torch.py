"""JAX in a process whose GPU is PyTorch's. Left alone, it would take most of that memory."""

import warnings

import jax
import numpy as np

from plrjax import Curriculum
from plrjax._core import checks
from plrjax.host.stateful import Stateful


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


def started(curriculum: Curriculum, num_actors: int, seed: int) -> Stateful:
    warn_unless_on_cpu()
    seed = checks.count("seed", seed, minimum=0, maximum=2**32 - 1)
    key = jax.random.fold_in(jax.random.key(np.uint32(seed)), 2**32 - 1)  # No call gets this one.
    return Stateful(curriculum, _init(curriculum, key, num_actors), seed)


_init = jax.jit(lambda curriculum, key, n: curriculum.init(key, n), static_argnums=2)
