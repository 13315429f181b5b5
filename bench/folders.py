"""Finds the benchmarks in a folder of bench/, and runs each in a process of its own.

A benchmark is a module with an ``if __name__ == "__main__":`` block, or a package with a
``__main__.py``. The folder's other modules are code that its benchmarks share.
"""

import argparse
import ast
import importlib
import subprocess
import sys
from pathlib import Path


def benchmarks(package):
    """Returns each benchmark's summary by its name. No benchmark is imported."""
    found = {}
    for path in sorted(Path(importlib.import_module(package).__file__).parent.glob("[!_.]*")):
        if (path / "__main__.py").exists():
            found[path.name] = _summary(path / "__init__.py")
        elif path.suffix == ".py" and 'if __name__ == "__main__":' in path.read_text("utf-8"):
            found[path.stem] = _summary(path)
    return found


def main(package):
    """Runs the benchmark that the command line names, or else all, even if one of them fails."""
    found = benchmarks(package)
    parser = argparse.ArgumentParser(
        prog=f"python -m {package}",
        description=sys.modules[package].__doc__,
        epilog="benchmarks:\n" + "\n".join(f"  {k:20}{summary}" for k, summary in found.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    about = "the one benchmark to run (default: all)"
    parser.add_argument("name", nargs="?", choices=found, metavar="NAME", help=about)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to that benchmark")
    options, failed = parser.parse_args(), []
    try:
        for name in [options.name] if options.name else found:
            print(f"\n## {name}: {found[name]}\n", flush=True)
            if _run([sys.executable, "-m", f"{package}.{name}", *options.arguments]):
                failed.append(name)
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


def _run(command):
    """Returns the exit status. After Ctrl-C, the benchmark has time to save its checkpoints."""
    process = subprocess.Popen(command)
    try:
        return process.wait()
    finally:
        process.wait()


def _summary(path):
    return ast.get_docstring(ast.parse(path.read_text("utf-8"))).partition("\n")[0]
