"""The ``plrjax`` command. Exit status: 0 done, 2 bad input, 1 anything else."""

import argparse
import contextlib
import gc
import os
import re
import shlex
import sys
import typing
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import rich

import plrjax
from plrjax import runs
from plrjax._core import docstrings
from plrjax._core.errors import refusing
from plrjax.runs.engine import comparing, processes
from plrjax.runs.options import dotted, flags, run_flags
from plrjax.runs.options.config_files import read_with_flags
from plrjax.runs.options.presets import PRESETS, defaults
from plrjax.runs.reporting.measures import TITLES
from plrjax.runs.reporting.report import verdict_of
from plrjax.runs.storage import compilation_cache, logs
from plrjax.runs.storage.folder import stored_config
from plrjax.saving import files
from plrjax.saving.files import PathName

_COLLECT_AFTER = 50_000  # New objects. Importing and tracing make many that live long.


class _Parser(argparse.ArgumentParser):
    def __init__(self, siblings: Iterable["_Parser"] = (), **options: Any) -> None:
        super().__init__(formatter_class=flags.HelpFormatter, **options)
        self.siblings = siblings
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
            self.error(self._about_unknown(unknown[0]))
        if unknown:
            self.error(f"unexpected argument {unknown[0]!r}; see {self.prog} --help")
        return arguments, unknown

    def _about_unknown(self, word: str) -> str:
        given = word.partition("=")[0]
        known = [name[2:] for name in self._option_string_actions if name.startswith("--")]
        nearest = dotted.nearest(given[2:], known)
        owners = [x.prog for x in self.siblings if given in x._option_string_actions]
        if owners and given[2:] not in nearest:
            return f"unknown option {word!r}; it is for {owners[0]}, see {self.prog} --help"
        return f"unknown option {word!r}; did you mean --{nearest}?"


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
            siblings=commands.choices.values(),
        )

    train = command("train", "PRESET_OR_TOML", "train agents under a curriculum")
    about = "train under uniform and the curricula that suit a task, and say which is better"
    compare = command("compare", "[PRESET_OR_TOML]", about)
    for own in (train, compare):
        about = f"A preset ({', '.join(PRESETS)}), or a TOML file of options."
        own.add_argument("source", metavar="PRESET_OR_TOML", nargs="?", help=about)
        place = own.add_mutually_exclusive_group()
        about = "A new or empty folder for the run. By default it is made under runs/."
        place.add_argument("--out", metavar="DIR", help=about)
        about = "Go on with the run in this folder. With PRESET_OR_TOML, start it if there is none."
        place.add_argument("--resume", metavar="DIR", help=about)
    if words[:1] == ["compare"]:  # Only one command needs the hundreds of flags.
        asked = run_flags.add_run_options(compare, words, {"seeds": comparing.NUM_SEEDS})
    else:
        asked = run_flags.add_run_options(train, words)
    is_shown = "" in asked.sections
    several = train.add_argument_group("several processes, which then train on all their devices")
    about = "Join the other processes of a Slurm job, an Open MPI job or a TPU pod."
    several.add_argument(
        "--distributed", action="store_true", help=about if is_shown else argparse.SUPPRESS
    )
    _add_options(several, processes.connect, is_shown)

    evaluate = command("eval", "DIR", "evaluate the agents in a run's last checkpoint")
    watch = command("watch", "DIR", "film an agent in a run's last checkpoint")
    for own, function, levels in (
        (evaluate, runs.evaluate, "level_files"),
        (watch, runs.watch, "levels"),
    ):
        own.add_argument("folder", metavar="DIR", help="The run's folder.")
        about = docstrings.attributes(function).get(levels, "")
        own.add_argument("--levels", nargs="+", action="extend", default=[], help=about)
        _add_options(own, function)
    evaluate.add_argument("--json", action="store_true", help="Print JSON in place of a table.")

    report = command("report", "DIR...", "compare runs on one HTML page")
    report.add_argument("folders", metavar="DIR", nargs="+", help="Run folders, finished or not.")
    about = "The folder for the page and its figures. (default: report)"
    report.add_argument("--out", metavar="DIR", default="report", help=about)
    about = f"What to rank by, if not the runs' own measure: {', '.join(TITLES)}."
    report.add_argument("--measure", metavar="NAME", default="auto", help=about)
    about = docstrings.attributes(runs.report)["baseline"]
    report.add_argument("--baseline", metavar="NAME", default="", help=about)
    return parser


def _kinds(function: Any) -> dict[str, Any]:
    """Returns each keyword argument's type: its default's, or for None its annotation."""
    hints, defaults = typing.get_type_hints(function), function.__kwdefaults__
    return {name: hints[name] if x is None else type(x) for name, x in defaults.items()}


def _add_options(parser: Any, function: Any, is_shown: bool = True) -> None:
    """Adds a flag for each keyword argument of a function, with its help from the docstring."""
    texts = docstrings.attributes(function)
    for name, default in function.__kwdefaults__.items():
        shown = f" (default: {default})" if type(default) in (int, float) else ""
        about = texts.get(name, "") + shown if is_shown else argparse.SUPPRESS
        flags.add(parser, name, _kinds(function)[name], about)


def _read_options(function: Any, options: dict[str, dotted.Words]) -> dict[str, Any]:
    with refusing():
        kinds = _kinds(function)
        return {
            name: dotted.convert(flags.flag(name), x, kinds[name]) for name, x in options.items()
        }


def _train(
    source: str | None, out: str | None, resume: str | None, distributed: bool, **options: Any
) -> None:
    if source is None and resume is None:
        raise runs.ConfigError("train needs a preset, a TOML file or --resume DIR")
    cluster = {name: options.pop(name) for name in _kinds(processes.connect) if name in options}
    if distributed or cluster:
        cluster = _read_options(processes.connect, cluster)
        with refusing("cannot join the other processes: "):
            processes.connect(**cluster)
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
        if run.config.sweep:
            print(f"Which is better: plrjax report {shlex.quote(str(run.folder))}")


def _compare(source: str | None, out: str | None, resume: str | None, **options: Any) -> None:
    if source is None and "env" not in options:
        if resume is None:
            raise runs.ConfigError("compare needs --env, a preset, a TOML file or --resume DIR")
        with refusing():
            config = comparing.in_steps(stored_config(files.local(resume)).replace(**options))
    else:
        with refusing():
            config = _config(source or "custom", options)
            config = comparing.beside_uniform(config, is_named="curriculum" in options)
            if "seeds" not in options:
                config = config.replace(seeds=max(config.seeds, comparing.NUM_SEEDS))
    run = runs.train(config, out if resume is None else resume, resume=resume is not None)
    rich.print(runs.results_table([run]))
    print(f"Run folder: {run.folder}")
    _report([run.folder], run.folder / "report")


def _config(source: str, options: dict[str, Any]) -> runs.RunConfig:
    name = source.strip().lower()
    if name not in PRESETS and (name.endswith(".toml") or os.path.exists(source)):
        if os.path.isdir(source):
            raise ValueError(f"{source} is a folder; give a TOML file, or --resume {source}")
        return read_with_flags(source, options)
    if name not in PRESETS and re.search(r":|-v\d+$|-minatar$|-bsuite$|-misc$", name):
        raise ValueError(f"{source} is no preset; to name an environment, use --env {source}")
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


def _report(folders: Sequence[PathName], out: PathName, **options: str) -> None:
    page = runs.report(folders, out, **options)
    print(f"Report: {page}\n{verdict_of(page)}")


def _warn(message: object, *rest: Any, **more: Any) -> None:
    if not compilation_cache.drop_unreadable(str(message)):
        _say(f"warning: {message}")


def _say(message: object) -> None:
    print("plrjax:", *str(message).split(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    commands = {"train": _train, "compare": _compare, "report": _report}
    commands |= {"eval": _evaluate, "watch": _watch}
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
