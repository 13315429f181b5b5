"""The entries of ``Uniform`` and ``Sequential``."""

from plrjax import Finite, Sequential, Uniform
from plrjax.runs.methods.base import Method, Setup


def _sequential(setup: Setup) -> Sequential:
    if not isinstance(setup.space, Finite):
        raise ValueError("sequential needs a fixed set of levels: num_tasks must be at least 1")
    return Sequential(setup.space)


UNIFORM, SEQUENTIAL = Method(lambda setup: Uniform(setup.space)), Method(_sequential)
