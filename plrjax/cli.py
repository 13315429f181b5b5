"""The ``plrjax`` command. Exit status: 0 done, 2 bad input, 1 anything else."""

import argparse
import contextlib
import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import rich

import plrjax
from plrjax import runs
from plrjax._core import docstrings
from plrjax._core.errors import refusing
from plrjax.runs.engine import processes
from plrjax.runs.options import dotted, flags
from plrjax.runs.options.config_files import read_with_flags
from plrjax.runs.options.presets import PRESETS, defaults
from plrjax.runs.reporting.measures import TITLES
from plrjax.runs.storage import compilation_cache, logs

_PROCESS_OPTIONS = {
    "coordinator": (str, "The first process's address, as HOST:PORT, if JAX cannot find it."),
    "num_processes": (int, "How many processes there are. It goes with --coordinator."),
    "process_id": (int, "This process's number, from 0. It goes with --coordinator."),
}
_COLLECT_AFTER = 50_000  # New objects. Importing and tracing make many that live long.


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=flags.HelpFormatter, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # The default takes -1e3 for a flag.

    def error(self, message: str) -> NoReturn:
        raise runs.ConfigError(message)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parses the words. A flag that takes many gives back its last, if that is the operand."""
        words = list(sys.argv[1:] if args is None else args)
        for i in filter(lambda i: self._may_be_operand(words, i), range(len(words))):
            with contextlib.suppress(runs.ConfigError):
                return self._parse([words[i], *words[:i], *words[i + 1 :]], namespace)
        return self._parse(words, namespace)

    def _may_be_operand(self, words: list[str], index: int) -> bool:
        flags = [self._option_string_actions.get(word) for word in words]
        owner = next(filter(None, reversed(flags[:index])), None)
        is_last = index + 1 == len(words) or words[index + 1].startswith("--")
        name = words[index].strip().lower()
        is_named = name in PRESETS or name.endswith(".toml") or os.path.exists(words[index])
        return owner is not None and owner.nargs in ("?", "*", "+") and is_last and is_named

    def _parse(self, *given: Any) -> Any:
        arguments, unknown = super().parse_known_args(*given)
        if unknown and unknown[0].startswith("-"):
            known = [name for name in self._option_string_actions if name.startswith("--")]
            name = dotted.nearest(unknown[0].partition("=")[0][2:], [name[2:] for name in known])
            self.error(f"unknown option {unknown[0]!r}; did you mean --{name}?")
        if unknown:
            self.error(f"unexpected argument {unknown[0]!r}; see {self.prog} --help")
        return arguments, unknown


def _parser(words: Sequence[str] = ()) -> _Parser:
    parser = _Parser(prog="plrjax", description="Curricula for reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=plrjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, operand: str, about: str) -> _Parser:
        usage = f"%(prog)s {operand} [options]"
        return commands.add_parser(
            name,
            prog=f"plrjax {name}",
            help=about,
            description=about,
            usage=usage,
            allow_abbrev=False,
        )

    train = command("train", "PRESET_OR_TOML", "train agents under a curriculum")
    about = f"A preset ({', '.join(PRESETS)}), or a TOML file with any of the options below."
    train.add_argument("source", metavar="PRESET_OR_TOML", nargs="?", help=about)
    place = train.add_mutually_exclusive_group()
    place.add_argument(
        "--out",
        metavar="DIR",
        help="A new or empty folder for the run. By default it is made under runs/.",
    )
    about = "Go on with the run in this folder. With PRESET_OR_TOML, start it if there is none."
    place.add_argument("--resume", metavar="DIR", help=about)
    several = train.add_argument_group("several processes, which then train on all their devices")
    about = "Join the other processes of a Slurm job, an Open MPI job or a TPU pod."
    several.add_argument("--distributed", action="store_true", help=about)
    for name, (kind, description) in _PROCESS_OPTIONS.items():
        flags.add(several, name, kind, description)
    flags.add_run_options(train, words)

    evaluate = command("eval", "DIR", "evaluate the agents in a run's last checkpoint")
    evaluate.add_argument("folder", metavar="DIR", help="The run's folder.")
    evaluate.add_argument(
        "--levels",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="Maze, .json or .jsonl files to play, in place of the held-out and random levels.",
    )
    _add_options(evaluate, runs.evaluate)
    evaluate.add_argument("--json", action="store_true", help="Print JSON in place of a table.")

    watch = command("watch", "DIR", "film an agent in a run's last checkpoint")
    watch.add_argument("folder", metavar="DIR", help="The run's folder.")
    about = "The levels to film: random (the default), worst, or files such as eval takes."
    watch.add_argument(
        "--levels", metavar="WHICH", nargs="+", action="extend", default=[], help=about
    )
    _add_options(watch, runs.watch)

    report = command("report", "DIR...", "compare runs on one HTML page")
    report.add_argument(
        "folders", metavar="DIR", nargs="+", help="The folders of the runs, finished or not."
    )
    about = "The folder for the page and its figures. (default: report)"
    report.add_argument("--out", metavar="DIR", default="report", help=about)
    flags.add(
        report, "measure", str, f"What to rank by, if not the runs' own: {', '.join(TITLES)}."
    )
    return parser


def _kinds(function: Any) -> dict[str, type]:
    """Returns the types of a function's keyword arguments, from their defaults. None is a float."""
    return {k: float if x is None else type(x) for k, x in function.__kwdefaults__.items()}


def _add_options(parser: _Parser, function: Any) -> None:
    """Adds a flag for each keyword argument of a function, with its help from the docstring."""
    texts = docstrings.attributes(function)
    for name, default in function.__kwdefaults__.items():
        shown = f" (default: {default})" if type(default) in (int, float) else ""
        flags.add(parser, name, _kinds(function)[name], texts.get(name, "") + shown)


def _read_options(function: Any, options: dict[str, dotted.Words]) -> dict[str, Any]:
    return {name: _read(name, words, _kinds(function)[name]) for name, words in options.items()}


def _train(
    source: str | None, out: str | None, resume: str | None, distributed: bool, **options: Any
) -> None:
    if source is None and resume is None:
        raise runs.ConfigError("train needs a preset, a TOML file or --resume DIR")
    cluster = [
        _read(name, options.pop(name), kind) if name in options else None
        for name, (kind, _) in _PROCESS_OPTIONS.items()
    ]
    if distributed or cluster != [None] * len(cluster):
        with refusing("cannot join the other processes: "):
            processes.connect(*cluster)
        options.setdefault("devices", dotted.Words(["0"]))
    if source is None:
        run = runs.resume(str(resume), **options)
    else:
        with refusing():
            config = _config(source, options)
        run = runs.train(config, out if resume is None else resume, resume=resume is not None)
    if processes.is_leader():
        rich.print(runs.results_table([run]))
        times = [each.summary["seconds"] for each in run.runs or [run]]
        compiling, training = (sum(x[name] for x in times) for name in ("compile", "train"))
        print(f"Compiled in {compiling:.0f} s and trained in {training:.0f} s.")
        print(f"Run folder: {run.folder}\nLearning curves: {run.folder / 'curves.png'}")
        for each in run.runs or [run]:
            print(f"What it taught: {each.folder / 'levels.png'}")


def _read(name: str, words: dotted.Words, kind: type) -> Any:
    with refusing():
        return dotted.convert(flags.flag(name), words, kind)


def _config(source: str, options: dict[str, Any]) -> runs.RunConfig:
    name = source.strip().lower()
    if name not in PRESETS and (name.endswith(".toml") or os.path.exists(source)):
        if os.path.isdir(source):
            raise ValueError(f"{source} is a folder; give a TOML file, or --resume {source}")
        return read_with_flags(source, options)
    return defaults(name, " ".join(options.get("env", ()))).replace(**options)


def _evaluate(folder: str, levels: list[str], **options: Any) -> None:
    as_json = options.pop("json")
    options = _read_options(runs.evaluate, options)
    for_random = {"random_levels"} if "out" in options else {"worst_share", "random_levels"}
    if levels and (unused := options.keys() & for_random):
        raise runs.ConfigError(f"{flags.flag(min(unused))} is for random levels, not for --levels")
    rows = runs.evaluate(folder, levels, **options)
    if as_json:
        print(logs.to_json(rows, indent=2))
    else:
        rich.print(runs.evaluation_table(rows))
        if "out" in options:
            print(f"Each level's result, and the failed levels: {options['out']}")
        else:
            print("--out DIR writes each level's result, and lists the failed levels.")


def _watch(folder: str, levels: list[str], **options: Any) -> None:
    print(f"Film: {runs.watch(folder, levels, **_read_options(runs.watch, options))}")


def _report(folders: list[str], out: str, **given: dotted.Words) -> None:
    options = {name: _read(name, words, str) for name, words in given.items()}
    print(f"Report: {runs.report(folders, out, **options)}")


def _warn(message: object, *rest: Any, **more: Any) -> None:
    if not compilation_cache.drop_unreadable(str(message)):
        _say(f"warning: {message}")


def _say(message: object) -> None:
    print("plrjax:", *str(message).split(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    commands = {"train": _train, "eval": _evaluate, "watch": _watch, "report": _report}
    try:
        if "" not in sys.path:
            sys.path.append("")  # For a module:attribute in the current folder.
        words = flags.respelt(sys.argv[1:] if argv is None else argv)
        with refusing():
            arguments = vars(_parser(words).parse_args(words))
        compilation_cache.turn_on()
        gc.set_threshold(_COLLECT_AFTER)
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            commands[arguments.pop("command")](**arguments)  # type: ignore[operator]
    except (runs.ConfigError, runs.RunStopped, OSError, KeyboardInterrupt) as error:
        _say(str(error) or "interrupted")
        return 2 if isinstance(error, runs.ConfigError) else 1
    return 0
