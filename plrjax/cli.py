"""The ``plrjax`` command. Exit status: 0 done, 2 bad input, 1 anything else."""

import argparse
import dataclasses
import difflib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import rich

import plrjax
from plrjax import runs
from plrjax.runs.presets import PRESETS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise runs.ConfigError(message)


def _options(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """The dotted name, value and description of each option."""
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from _options(value, f"{field.name}.")
        elif "help" in field.metadata:
            yield prefix + field.name, value, field.metadata["help"]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parser() -> _Parser:
    parser = _Parser(prog="plrjax", description="Curricula for reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=plrjax.__version__)
    about = "train PPO under a curriculum, several seeds at once"
    train = parser.add_subparsers(dest="command", required=True).add_parser(
        "train",
        help=about,
        description=about,
        usage="%(prog)s PRESET [options]",
        allow_abbrev=False,
    )
    train.add_argument("preset", metavar="PRESET", help=" or ".join(PRESETS))
    train.add_argument("--out", metavar="DIR", help="a new or empty folder (default: under runs/)")
    for versions in zip(*(_options(preset.config) for preset in PRESETS.values()), strict=True):
        name, example, description = versions[0]
        several = isinstance(example, tuple)
        kind = int if several else type(example)
        shown = [" ".join(map(str, value)) if several else str(value) for _, value, _ in versions]
        if len(set(shown)) > 1:
            shown = [f"{value} for {preset}" for value, preset in zip(shown, PRESETS, strict=True)]
        train.add_argument(
            _flag(name),
            dest=name,
            type=kind,
            nargs="+" if several else None,
            default=argparse.SUPPRESS,
            metavar={int: "N", float: "X", str: "NAME"}[kind],
            help=f"{description} (default: {', '.join(dict.fromkeys(shown))})",
        )
    return parser


def _parse(argv: Sequence[str] | None) -> tuple[runs.RunConfig, str | None]:
    arguments, unknown = _parser().parse_known_args(argv)
    given = vars(arguments)
    if unknown:
        flags = ["--out", *(_flag(name) for name, _, _ in _options(runs.RunConfig(preset="")))]
        nearest = difflib.get_close_matches(unknown[0].partition("=")[0], flags, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "see plrjax train --help"
        raise runs.ConfigError(f"unknown argument {unknown[0]!r}; {hint}")
    try:
        config = runs.preset(arguments.preset)
    except ValueError as error:
        raise runs.ConfigError(str(error)) from error
    for name, _, _ in _options(config):
        if name in given:
            section, _, option = name.rpartition(".")
            change = {option: tuple(given[name]) if isinstance(given[name], list) else given[name]}
            config = config.replace(**({section: change} if section else change))
    return config, arguments.out


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    try:
        run = runs.train(*_parse(argv))
    except (runs.ConfigError, OSError) as error:
        print("plrjax:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, runs.ConfigError) else 1
    except KeyboardInterrupt:
        print("plrjax: interrupted", file=sys.stderr)
        return 1
    rich.print(runs.results_table([run]))
    seconds = run.summary["seconds"]
    print(f"Compiled in {seconds['compile']:.0f} s and trained in {seconds['train']:.0f} s.")
    print(f"Run folder: {run.folder}\nLearning curves: {run.folder / 'curves.png'}")
    return 0
