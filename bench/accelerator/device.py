"""Says what the check runs on."""

import importlib.metadata
import os
import platform

import jax

from bench.accelerator.results import emit

PACKAGES = "plrjax jax jaxlib flax optax orbax-checkpoint gymnax jaxued flashbax"

if __name__ == "__main__":
    found = {name: importlib.metadata.distributions(name=name) for name in PACKAGES.split()}
    emit(
        "device",
        "passed",
        platform=jax.default_backend(),
        kind=jax.devices()[0].device_kind,
        count=jax.device_count(),
        host=f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        versions={name: next((x.version for x in each), None) for name, each in found.items()},
        xla_flags=os.environ.get("XLA_FLAGS", ""),
    )
