"""The ``plrjax`` command. Exit status: 0 done, 2 bad input, 1 anything else."""

import argparse
import collections
import dataclasses
import difflib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import rich

import plrjax
from plrjax import runs
from plrjax.runs.config import refusing
from plrjax.runs.presets import PRESETS

_EVAL_OPTIONS = {
    "episodes": "episodes on each level, in each pass",
    "random_levels": "solvable random levels to choose the worst from",
    "worst": "percentage of those to score again",
    "seed": "of the random levels and the agent's luck",
}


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


def _whole(text: str) -> int:
    """An integer, which may be written as 2.5e8."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a whole number, got {text!r}")


def _truth(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, got {text!r}")
    return word == "true"


def _named_number(text: str) -> tuple[str, float]:
    name, _, number = text.partition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be NAME=NUMBER, got {text!r}") from None


# By the type of an option's default: what reads one word of it, and what --help calls that.
_WORDS: dict[type, tuple[Callable[[str], Any], str]] = {
    int: (_whole, "N"),
    float: (float, "X"),
    str: (str, "NAME"),
    bool: (_truth, "true|false"),
    tuple: (_whole, "N"),
    dict: (_named_number, "NAME=X"),
}


def _add_option(parser: _Parser, name: str, example: Any, description: str) -> None:
    read, word = _WORDS[type(example)]
    parser.add_argument(
        _flag(name),
        dest=name,
        type=read,
        nargs="+" if isinstance(example, tuple | dict) else None,
        action="extend" if isinstance(example, dict) else "store",
        default=argparse.SUPPRESS,
        metavar=word,
        help=description,
    )


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={number}" for name, number in value.items()) or "none"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _defaults(values: Sequence[Any]) -> str:
    """An option's value in each preset: the commonest, then the exceptions."""
    presets = collections.defaultdict(list)
    for value, preset in zip(values, PRESETS, strict=True):
        presets[_as_typed(value)].append(preset)
    usual, *others = sorted(presets, key=lambda value: -len(presets[value]))
    return "; ".join([usual, *(f"{value} for {', '.join(presets[value])}" for value in others)])


def _parser() -> _Parser:
    parser = _Parser(prog="plrjax", description="Curricula for reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=plrjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, operand: str, about: str) -> _Parser:
        usage = f"%(prog)s {operand} [options]"
        return commands.add_parser(
            name, help=about, description=about, usage=usage, allow_abbrev=False
        )

    train = command("train", "PRESET", "train an agent under a curriculum, several seeds at once")
    train.add_argument("preset", metavar="PRESET", help=", ".join(PRESETS))
    train.add_argument("--out", metavar="DIR", help="a new or empty folder (default: under runs/)")
    for versions in zip(*(_options(preset.config) for preset in PRESETS.values()), strict=True):
        name, example, description = versions[0]
        defaults = _defaults([value for _, value, _ in versions])
        _add_option(train, name, example, f"{description} (default: {defaults})")

    evaluate = command("eval", "DIR", "evaluate the agents of a finished run")
    evaluate.add_argument("folder", metavar="DIR", help="the run's folder")
    evaluate.add_argument(
        "--levels",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="maze files to play, in place of the held-out and the random levels",
    )
    for name, description in _EVAL_OPTIONS.items():
        default = inspect.signature(runs.evaluate).parameters[name].default
        _add_option(evaluate, name, default, f"{description} (default: {default})")
    evaluate.add_argument("--json", action="store_true", help="print JSON in place of a table")
    return parser


def _parse(argv: Sequence[str] | None) -> dict[str, Any]:
    arguments, unknown = _parser().parse_known_args(argv)
    if unknown:
        names = ["out", *(name for name, _, _ in _options(runs.RunConfig(preset="")))]
        if arguments.command == "eval":
            names = ["levels", "json", *_EVAL_OPTIONS]
        nearest = difflib.get_close_matches(
            unknown[0].partition("=")[0], list(map(_flag, names)), 1
        )
        hint = (
            f"did you mean {nearest[0]}?" if nearest else f"see plrjax {arguments.command} --help"
        )
        raise runs.ConfigError(f"unknown argument {unknown[0]!r}; {hint}")
    return vars(arguments)


def _train(preset: str, out: str | None, **options: Any) -> None:
    changes: dict[str, Any] = {}
    for name, value in options.items():
        section, _, option = name.rpartition(".")
        if isinstance(value, list) and isinstance(value[0], tuple):
            value = dict(value)
        (changes.setdefault(section, {}) if section else changes)[option] = value
    with refusing():
        config = runs.preset(preset).replace(**changes)
    run = runs.train(config, out)
    rich.print(runs.results_table([run]))
    seconds = run.summary["seconds"]
    print(f"Compiled in {seconds['compile']:.0f} s and trained in {seconds['train']:.0f} s.")
    print(f"Run folder: {run.folder}\nLearning curves: {run.folder / 'curves.png'}")
    print(f"What it taught: {run.folder / 'levels.png'}")


def _evaluate(folder: str, levels: list[str], **options: Any) -> None:
    as_json = options.pop("json")
    if levels and (unused := options.keys() & {"worst", "random_levels"}):
        raise runs.ConfigError(f"{_flag(min(unused))} is for random levels, not for --levels")
    rows = runs.evaluate(folder, levels, **options)
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        rich.print(runs.evaluation_table(rows))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    try:
        arguments = _parse(argv)
        (_train if arguments.pop("command") == "train" else _evaluate)(**arguments)
    except (runs.ConfigError, OSError) as error:
        print("plrjax:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, runs.ConfigError) else 1
    except KeyboardInterrupt:
        print("plrjax: interrupted", file=sys.stderr)
        return 1
    return 0
