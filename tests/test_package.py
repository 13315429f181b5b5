import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import plrjax
from tests import public_api, stored_layouts

LAYERS = (
    "_core sampling scoring spaces replay curricula envs rollouts drop_in rejax agents rewind "
    "training saving host runs cli __main__"
)
ROOT = Path(plrjax.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def test_importing_loads_nothing_heavy():
    code = "import sys, plrjax; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "jax" in packages
    assert not packages & {"gymnax", "matplotlib", "orbax", "optax"}


@pytest.mark.slow
def test_host_does_not_load_runs():
    code = "import sys, plrjax.host.gymnasium; assert 'plrjax.runs' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def imports(path):
    """The modules of the package that a file imports from, through any ``__init__``."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (x.name for x in node.names if x.name.startswith("plrjax."))
        elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "plrjax":
            for name in (x.name for x in node.names):
                if f"{node.module}.{name}" in SOURCES:
                    yield f"{node.module}.{name}"
                elif node.module == "plrjax":
                    yield getattr(plrjax, name).__module__
                else:
                    yield node.module


def test_imports_go_one_way():
    layers, graph = LAYERS.split(), {name: set(imports(path)) for name, path in SOURCES.items()}
    del graph["plrjax"]
    graph["plrjax.host.actor"].remove("plrjax.runs.storage.run")  # Inside `Actor.from_run`.
    for name, used in graph.items():
        for other in used:
            assert layers.index(other.split(".")[1]) <= layers.index(name.split(".")[1]), name
    graphlib.TopologicalSorter(graph).prepare()  # It raises on a cycle.


def test_the_tests_import_nothing_from_the_benchmarks():
    """A string such as ``"module:attribute"``, which a run imports, counts too."""
    naming = re.compile(r"""(?:\bfrom |\bimport |["'])bench[. \n]""")
    sources = Path(__file__).parent.rglob("*.py")
    assert [path for path in sources if naming.search(path.read_text(encoding="utf-8"))] == []


def pinned(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("with_torch", [False, pytest.param(True, marks=pytest.mark.suites)])
def test_the_public_names_and_signatures_are_those_pinned(with_torch):
    """A line may be added, or gain an optional argument. No other change is compatible."""
    modules = public_api.TORCH_MODULES if with_torch else public_api.MODULES
    lines = pinned("public_api.txt")
    expected = [x for x in lines if x.startswith(public_api.TORCH_MODULES) == with_torch]
    assert public_api.signatures(modules).splitlines() == expected


def test_what_checkpoints_depend_on_is_as_pinned():
    """A change to a line needs a new format version, and a migration."""
    assert list(stored_layouts.lines()) == pinned("stored_layouts.txt")


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("craftax", "1.6.0"),
        ("xminigrid", "0.9.0"),
        ("jumanji", "1.1.1"),
        ("stable-baselines3", "2.9.0"),
    ],
)
def test_the_extras_leave_out_versions_that_do_not_work(name, version):
    project = tomllib.loads((ROOT.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [Requirement(x) for extra in project["optional-dependencies"].values() for x in extra]
    (bound,) = (x.specifier for x in extras if x.name == name)
    assert version not in bound
