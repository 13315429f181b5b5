import ctypes.util
import gc
import os
import signal
import subprocess
import sys

import hypothesis
import jax
import pytest

from plrjax._core.platforms import as_accelerator

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

# The suite's time is nearly all compilation.
jax.config.update("jax_traceback_in_locations_limit", 0)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's threads would wait for the other worker.
if ctypes.util.find_library("OSMesa"):
    os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("MPLBACKEND", "agg")
gc.set_threshold(50_000)  # Tracing makes many objects that live long.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # The user's own is left alone.
jax.config.update("jax_enable_compilation_cache", False)


def pytest_addoption(parser):
    about = "compile as users do: with XLA's default CPU backend, and all its optimisations"
    parser.addoption("--default-compiler", action="store_true", help=about)


def pytest_configure(config):
    """XLA's older CPU backend, with few optimisations, compiles in under half the time."""
    if config.getoption("--default-compiler"):
        return
    jax.config.update("jax_disable_most_optimizations", True)
    if "XLA_FLAGS" in os.environ:
        return
    # A jaxlib that does not know a flag aborts the process, so another one tries it first.
    flags = {
        "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    }
    probe = [sys.executable, "-c", "import jax; jax.numpy.ones(2) + 1"]
    known = subprocess.run(probe, env=os.environ | flags, capture_output=True).returncode == 0
    os.environ.update(flags if known else {"XLA_FLAGS": ""})


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_platforms") and jax.default_backend() == "cpu":
        metafunc.parametrize("_routines", ["cpu", "accelerator"], indirect=True)


@pytest.fixture(autouse=True)
def _routines(request):
    with as_accelerator(getattr(request, "param", None) == "accelerator"):
        yield


@pytest.fixture
def exact_products():
    """By default, an accelerator multiplies matrices to about three digits."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
