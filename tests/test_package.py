import ast
import subprocess
import sys
from pathlib import Path

import plrjax

LAYERS = (
    "_core sampling mixtures scoring spaces replay curricula envs rollouts agents training runs "
    "host cli __main__"
)


def test_importing_loads_nothing_heavy():
    code = "import sys, plrjax; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "jax" in packages
    assert not packages & {"gymnax", "matplotlib", "orbax", "optax"}


def test_a_module_imports_only_from_the_layers_before_its_own():
    root, layers = Path(plrjax.__file__).parent, LAYERS.split()
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = layers.index(path.relative_to(root).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("plrjax."):
                assert layers.index(node.module.split(".")[1]) <= own, f"{path}: {node.module}"
