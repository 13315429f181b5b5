"""Each part finds its benchmarks, and neither they nor the docs name what is not there."""

import ast
import importlib
import importlib.util
import re
import symtable
import sys
from pathlib import Path

import pytest

from bench import folders

ROOT = Path(__file__).parents[2]
PARTS = "speed", "peers", "learning"


@pytest.fixture
def run_toy(tmp_path, monkeypatch):
    """Returns a function that runs a part of three benchmarks, of which the first fails."""
    guard = '"""Prints."""\nimport sys\nif __name__ == "__main__":\n    '
    sources = {
        "__init__.py": '"""A toy part."""',
        "a.py": guard + "sys.exit(1)",
        "b.py": guard + 'print("ran b", *sys.argv[1:])',
        "c/__init__.py": '"""A package."""',
        "c/__main__.py": 'print("ran c")',
        "shared.py": 'print("ran shared")',
    }
    (tmp_path / "toy/c").mkdir(parents=True)
    for name, text in sources.items():
        (tmp_path / "toy" / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["toy", *arguments])
        folders.main("toy")

    yield run
    del sys.modules["toy"]


def test_a_part_runs_every_benchmark_and_names_those_that_failed(run_toy, capfd):
    with pytest.raises(SystemExit, match=r"failed: a$"):
        run_toy()
    assert re.findall("ran .*", capfd.readouterr().out) == ["ran b", "ran c"]


def test_a_named_benchmark_runs_alone_and_gets_the_other_arguments(run_toy, capfd):
    run_toy("b", "--out", "here")
    assert re.findall("ran .*", capfd.readouterr().out) == ["ran b --out here"]
    with pytest.raises(SystemExit):
        run_toy("shared")
    assert "invalid choice" in capfd.readouterr().err


@pytest.mark.parametrize("part", PARTS)
def test_the_docs_give_the_command_of_every_benchmark_and_of_no_other(part):
    text = " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
    named = set(re.findall(rf"\bbench\.{part}\s+([a-z]\w*)", text))
    assert named == set(folders.benchmarks(f"bench.{part}"))


def test_what_the_benchmarks_import_from_this_repository_exists():
    """The peers need not be installed, because the benchmarks are parsed and not imported."""
    missing = []
    for path in ROOT.glob("bench/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and re.match(
                r"(bench|plrjax|tests)\b", node.module
            ):
                missing += [(path, x.name) for x in node.names if not has(node.module, x.name)]
    assert missing == []


def has(module, name):
    spec = importlib.util.find_spec(module)
    if spec.submodule_search_locations and importlib.util.find_spec(f"{module}.{name}"):
        return True
    if module.startswith("bench"):
        table = symtable.symtable(Path(spec.origin).read_text("utf-8"), spec.origin, "exec")
        return name in table.get_identifiers()
    return hasattr(importlib.import_module(module), name)
