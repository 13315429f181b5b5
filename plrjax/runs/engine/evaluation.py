"""Evaluates the agents in a run's last checkpoint: what ``plrjax eval`` does."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from plrjax import Box, training
from plrjax._core import checks
from plrjax._core.control import take
from plrjax._core.errors import ConfigError, refusing
from plrjax._core.types import Key, PyTree
from plrjax.envs.base import key_of_seed
from plrjax.runs.engine import memory
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options import sweeps
from plrjax.runs.problems import Problem
from plrjax.runs.reporting import level_results
from plrjax.runs.reporting.measures import HAS_SUCCESS, Judging
from plrjax.runs.storage import logs, run
from plrjax.runs.storage.level_files import is_json, read_levels, read_mazes
from plrjax.runs.storage.logs import Row
from plrjax.saving.files import PathName, listed, local
from plrjax.saving.snapshots import with_key_of, without_keys
from plrjax.training.evaluation import Evaluation, is_rejected

_MAX_LISTED = 20  # A file with more levels gets no row for each.
_DRAWS_PER_SOLVABLE = 1000  # The search for solvable levels gives up beyond this.
_MAX_BATCH, _MAX_BATCH_BYTES = 2048, 2**28  # Limits on the levels drawn at once in that search.
_MAX_EPISODES = 10**8


def evaluate(
    run_folder: PathName,
    level_files: Sequence[PathName] = (),
    *,
    num_episodes: int = 4,
    random_levels: int = 2000,
    worst_share: float = 0.1,
    seed: int = 0,
    max_steps: int = 0,
    greedy: bool = False,
    out: PathName = "",
    fail_below: float | None = None,
) -> list[Row]:
    """Evaluates each seed's agent from a run's last checkpoint.

    The agents play the levels in ``level_files``, if any are given. Otherwise they play the
    held-out levels, by family and size for mazes, and new solvable levels from the training space.

    Args:
        run_folder: The folder of a run or a sweep.
        level_files: Files of levels: mazes as text, or for any space JSON, as a list or one on each
            line.
        num_episodes: How many episodes to play on each level.
        random_levels: How many new solvable levels to draw from the training space.
        worst_share: The share of the random levels that count as the worst. They are chosen on one
            pass, and scored on a second.
        seed: The seed of the random levels and of the episodes.
        max_steps: The time limit of an episode, which also raises a maze's own. 0 keeps the run's.
        greedy: Whether an agent takes the action that it rates highest, and does not sample one.
        out: A folder for ``results.jsonl``, with each level and its results; ``failed.jsonl``, with
            the failed levels, worst first; and over a ``Box``, ``heat_map.png``. Only files that an
            earlier evaluation wrote are replaced. By default nothing is written.
        fail_below: A level has failed if its mean over episodes and agents is below this. By
            default that is 0.5 for success, and for returns the ``worst_share`` count as failed. A
            level whose result is NaN or infinite has always failed.

    Returns:
        A dict for each set of levels: its ``group`` and ``name``, ``num_levels``,
        ``num_unsolvable``, ``num_too_long`` (solvable, but not within the limit), ``num_rejected``
        (left out of a mean, as the result is NaN or infinite), and lists with each seed's
        ``success`` and ``return``. Where the environment flags no success, ``success`` is NaN, and
        the dict has ``has_success``, false, and the ``measure``. A sweep has such dicts for each
        setting, with its index as ``setting`` and its values as ``sweep``.

    Raises:
        ConfigError: If an option, the folder or a file cannot be used.
    """
    names = list(map(str, listed(level_files)))
    # A bad maze file is refused before the run is loaded, which takes longer.
    mazes = {name: read_mazes(name) for name in names if not is_json(name)}
    with refusing():
        checks.size("num_episodes", num_episodes, maximum=10_000)
        checks.size("random_levels", random_levels, maximum=1_000_000)
        total = num_episodes * random_levels
        checks.size("num_episodes times random_levels", total, maximum=_MAX_EPISODES)
        check_play_options(seed, max_steps, greedy)
        checks.positive("worst_share", worst_share)
        checks.fraction("worst_share", worst_share)
        if fail_below is not None:
            checks.within("fail_below", fail_below)
            if not out:
                raise ValueError("fail_below needs out, the folder to list the failed levels in")
    path = local(run_folder)
    parts = run.begun(path)
    for folder in ([local(out) / x.name for x in parts] or [local(out)]) if out else ():
        level_results.check(folder)
    if parts:
        options = num_episodes, random_levels, worst_share, seed, max_steps, greedy, out, fail_below
        named: dict[str, Any] = dict(zip(evaluate.__kwdefaults__ or (), options, strict=True))
        del named["out"]  # Each run of the sweep gets a folder of its own.
        rows = [
            row | {"sweep": setting | row.get("sweep", {})}
            for part, setting in parts.items()
            for row in evaluate(part, names, out=out and local(out) / part.name, **named)
        ]
        settings = list(dict.fromkeys(str(row["sweep"]) for row in rows))
        return [row | {"setting": settings.index(str(row["sweep"]))} for row in rows]
    experiment, problem, params = load_agents(path, max_steps)
    config = experiment.config
    read = mazes if problem.plays_mazes else {}
    files = {x: read[x] if x in read else read_levels(x, problem) for x in names}
    with refusing():
        for name, levels in files.items():
            total = num_episodes * checks.batch_size("levels", levels)
            checks.size(f"num_episodes times the levels of {name}", total, maximum=_MAX_EPISODES)
    if out and not files and isinstance(problem.space, Box):
        level_results.check(local(out), with_heat_map=True)

    level_key, play_key = fresh_keys(seed)
    judging = Judging.of(config.measure, problem.has_success)
    evaluator = _Evaluator(experiment, problem, params, play_key, num_episodes, greedy)
    if files:
        rows = [row for name, levels in files.items() for row in evaluator.on_file(name, levels)]
    else:
        levels = solvable_levels(level_key, problem, random_levels)
        rows = [*evaluator.on_held_out(), *evaluator.on_random(levels, worst_share, judging.base)]
    if out:
        below = 0.5 if fail_below is None and judging.base == "success" else fail_below
        level_results.write(local(out), problem, evaluator.played, judging.base, below, worst_share)
    if not problem.has_success:
        rows = [row | {HAS_SUCCESS: False, "measure": judging.measure} for row in rows]
    if not config.sweep:
        return rows
    return [
        row
        | {"setting": i, "sweep": setting}
        | {name: row[name][i * config.seeds :][: config.seeds] for name in ("success", "return")}
        for i, setting in enumerate(sweeps.settings(config))
        for row in rows
    ]


class _Results(NamedTuple):
    """The results on each level of a set. ``scores`` has a leading axis over the replicas."""

    scores: Evaluation
    unsolvable: np.ndarray
    too_long: np.ndarray

    def row(self, group: str, name: str, chosen: PyTree = slice(None)) -> Row:
        """Summarises the chosen levels as one of the dicts that ``evaluate`` returns."""
        rejected = np.asarray(is_rejected(self.scores))[:, chosen]
        success, returns = (
            np.where(rejected, np.nan, np.asarray(x, float)[:, chosen]).tolist()
            for x in (self.scores.success, self.scores.episode_return)
        )
        return {
            "group": group,
            "name": name,
            "num_levels": rejected.shape[1],
            "num_unsolvable": int(self.unsolvable[chosen].sum()),
            "num_too_long": int(self.too_long[chosen].sum()),
            "num_rejected": int(rejected.any(axis=0).sum()),
            "success": list(map(logs.mean, success)),
            "return": list(map(logs.mean, returns)),
        }


@dataclasses.dataclass(frozen=True, eq=False)
class _Evaluator:
    """A run's agents, ready to play sets of levels. ``played`` collects each set's results."""

    experiment: Experiment
    problem: Problem
    params: PyTree
    key: Key
    num_episodes: int
    greedy: bool
    played: list[level_results.Played] = dataclasses.field(default_factory=list)

    def on_file(self, name: str, levels: PyTree) -> Iterator[Row]:
        kind = "maze" if self.problem.plays_mazes else "level"
        results = self._results(name, f"{kind}s of {name}", levels)
        yield results.row(name, name)
        if 1 < (count := checks.batch_size("levels", levels)) <= _MAX_LISTED:
            for i in range(count):
                yield results.row(name, f"{name}, {kind} {i + 1}", [i])

    def on_held_out(self) -> Iterator[Row]:
        suite = self.problem.suite(self.experiment.config.level_seed)
        levels, groups = suite or (self.experiment.levels[0], {})
        results = self._results("held-out", "held-out levels", levels)
        yield results.row("held-out", "held-out")
        yield from (results.row(*names, rows) for names, rows in groups.items())

    def on_random(self, levels: PyTree, share: float, by: str) -> Iterator[Row]:
        passes = self._play(training.evaluate_worst, levels, worst_share=share, by=by)
        results = self._results(level_results.RANDOM, "random levels", levels, passes.first_pass)
        yield results.row("random", "random")
        # Each agent has its own worst levels. The counts are for the first agent's.
        worst = _Results(passes.second_pass, *(x[passes.indices[0]] for x in results[1:]))
        yield worst.row("random", f"random, worst {100 * share:.6g}%")

    def _results(self, group: str, name: str, levels: PyTree, scores: Any = None) -> _Results:
        """Plays the levels, unless their ``scores`` are given, and records the results.

        This warns where the time limit or a NaN, and not the agent, decides a result.
        """
        problem = self.problem
        scores = self._play(training.evaluate, levels) if scores is None else scores
        self.played.append(level_results.Played(group, levels, scores))
        too_long = problem.too_long(levels)
        if too_long.any():
            message = problem.describe_too_long(too_long, name)
            warnings.warn(f"{message}; raise max_steps (--max-steps)", stacklevel=1)
        if (share := 1 - scores.finished.mean()) > 1e-6:
            warnings.warn(
                f"{share:.0%} of the episodes on the {name} were cut short after "
                f"{problem.max_steps:,} steps; raise max_steps (--max-steps)",
                stacklevel=1,
            )
        if (rejected := np.asarray(is_rejected(scores)).any(axis=0)).any():
            warnings.warn(
                f"{rejected.sum():,} of the {rejected.size:,} {name} gave NaN or infinite results "
                f"(the first is number {rejected.argmax() + 1:,}); they count as failed, and the "
                "means are of the others",
                stacklevel=1,
            )
        return _Results(scores, ~np.asarray(problem.is_solvable(levels)), too_long > 0)

    def _play(self, play: PyTree, levels: PyTree, **options: float | str) -> PyTree:
        """Calls ``play`` for one replica at a time, to bound memory, and stacks the results."""
        config, problem, tasks = self.experiment.config, self.problem, self.experiment.levels[1]

        def all_replicas(params: PyTree, levels: PyTree) -> PyTree:
            def one(replica: tuple[sweeps.Setting, PyTree]) -> PyTree:
                setting, params = replica
                policy = self.experiment.learner(setting, tasks).policy(params, self.greedy)
                rest = (levels, problem.max_steps, self.num_episodes)
                return play(self.key, problem.eval_env, policy, *rest, **options)

            return jax.lax.map(one, (sweeps.Replica.stacked(config).setting, params))

        return jax.device_get(jax.jit(all_replicas)(self.params, levels))


def check_play_options(seed: int, max_steps: int, greedy: bool) -> None:
    """Checks the options that ``evaluate`` and ``watch`` share."""
    checks.size("seed", seed, minimum=0)
    checks.size("max_steps", max_steps, minimum=0, maximum=10**6)
    checks.flag("greedy", greedy)


def load_agents(folder: PathName, max_steps: int) -> tuple[Experiment, Problem, PyTree]:
    """Returns a run, its problem with the time limit ``max_steps`` unless 0, and its parameters."""
    experiment, params = run.agents(folder)
    limit = max_steps or experiment.problem.max_steps
    return experiment, dataclasses.replace(experiment.problem, max_steps=limit), params


def fresh_keys(seed: int) -> Key:
    """Returns keys for levels and for episodes, from a seed larger than any training seed."""
    return jax.random.split(key_of_seed(2**31 - 1 - seed))


def solvable_levels(key: Key, problem: Problem, count: int) -> PyTree:
    """Draws ``count`` solvable levels from the problem's space, by rejection sampling."""
    each = memory.num_bytes(jax.eval_shape(problem.space.sample, key), whole=True)
    memory.check_levels(count, each)
    batch = int(np.clip(_MAX_BATCH_BYTES // max(each, 1), 1, _MAX_BATCH))

    @jax.jit
    def draw(turn: int) -> tuple[PyTree, jax.Array]:
        levels = problem.space.sample_batch(jax.random.fold_in(key, turn), batch)
        return levels, problem.is_solvable(levels)

    kept: list[PyTree] = []
    found = 0
    while found < count:
        if len(kept) * batch > _DRAWS_PER_SOLVABLE * (found + 10):
            raise ConfigError(f"fewer than 1 in {_DRAWS_PER_SOLVABLE} random levels can be solved")
        levels, solvable = draw(len(kept))
        kept.append(take(jax.device_get(without_keys(levels)), np.asarray(solvable)))
        found += int(solvable.sum())
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *kept)
    return jax.tree.map(with_key_of, joined, levels)
