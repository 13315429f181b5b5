"""Says what the check runs on."""

import importlib.metadata
import os
import platform

import jax

from bench.accelerator.results import emit

PACKAGES = "plrjax jax jaxlib flax optax orbax-checkpoint gymnax jaxued flashbax"

if __name__ == "__main__":
    # Of two versions on the path, the first is the one that is imported.
    installed = {
        x.name.replace("_", "-"): x.version for x in reversed([*importlib.metadata.distributions()])
    }
    emit(
        "device",
        "passed",
        platform=jax.default_backend(),
        kind=jax.devices()[0].device_kind,
        count=jax.device_count(),
        host=f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        versions={name: installed.get(name) for name in PACKAGES.split()},
        xla_flags=os.environ.get("XLA_FLAGS", ""),
    )
