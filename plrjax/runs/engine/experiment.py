"""Builds the pure functions of a run from its options."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from plrjax import Finite, Policy
from plrjax._core import checks, rules
from plrjax._core.control import strongly_typed, take
from plrjax._core.counters import Counter
from plrjax._core.description import all_needs
from plrjax._core.types import Key, Metrics, PyTree
from plrjax.envs.base import key_of_seed, time_limit_of
from plrjax.runs.engine import shown
from plrjax.runs.methods import entries
from plrjax.runs.methods.base import Setup
from plrjax.runs.options import budgets, dotted, sweeps
from plrjax.runs.options.config import PROBLEM_SECTIONS, RunConfig
from plrjax.runs.options.presets import defaults, make_problem
from plrjax.runs.options.sweeps import Replica
from plrjax.runs.reporting.measures import TITLES
from plrjax.sampling.draws import highest
from plrjax.saving.descriptions import describe
from plrjax.saving.snapshots import is_key, leaves_of, without_keys
from plrjax.training import Learner, Trainer, evaluate

NUM_TOP = 32


class Outcome(NamedTuple):
    """What the host needs of an update.

    Attributes:
        scouted_steps: The exact count, which the metrics round.
        is_finite: Whether the parameters are, and any metric named ``agent/loss``.
        lesson: What a teacher drew.
    """

    metrics: Metrics
    scouted_steps: Counter
    is_finite: Any
    lesson: shown.Lesson | None = None


class TopLevels(NamedTuple):
    """What a curriculum favours now, best first. Rows that are not ``present`` are padding."""

    levels: PyTree
    scores: jax.Array
    measures: dict[str, jax.Array]
    present: jax.Array


class Examined(NamedTuple):
    """What an evaluation finds.

    Attributes:
        forecast: The ``outcomes`` that a model expects on some levels, and their ``measures``.
        arrays: The other arrays of the learner's ``snapshot``.
    """

    metrics: Metrics
    top: TopLevels | None = None
    forecast: dict[str, PyTree] | None = None
    arrays: dict[str, jax.Array] | None = None


class Experiment:
    """The pure functions of one replica. Building them checks the options, and compiles nothing.

    Levels and budgets are arguments and not constants, so that the compiled programs stay small
    and serve other budgets too.

    Attributes:
        config: The run's options, which no longer sweep those that are ``idle``.
        idle: The swept options that have no effect.
        mesh: The devices that each replica's actors are spread over.
        steps_per_update: The environment steps of one update, apart from scouting.
        over_actors: The parts of the state that those devices share out.
    """

    def __init__(self, config: RunConfig, mesh: Mesh | None = None) -> None:
        _check(config)
        self.config, self.mesh = config, mesh
        self._read: dict[str, tuple[str, str]] = {}
        self.problem = make_problem(config)
        self.level_shapes = jax.eval_shape(self._draw_levels)
        jax.eval_shape(self._check_settings, self.level_shapes[1])
        self.idle = [x for x, values in config.sweep.items() if values[1:] and self.ignores(x)]
        self.config = sweeps.without(config, self.idle)

    @functools.cached_property
    def levels(self) -> tuple[PyTree, PyTree]:
        """The held-out levels, and the training tasks or ``None``. All replicas have the same."""
        drawn, tasks = jax.jit(self._draw_levels)()
        return self.problem.held_out(drawn, self.config.level_seed), tasks

    @functools.cached_property
    def labels(self) -> list[dict[str, Any]]:
        """The keys that tell each replica's rows in the logs from the others'."""
        return sweeps.labels(self.config)

    @functools.cached_property
    def learners(self) -> list[Learner]:
        """The learner of each setting, with plain numbers as its floats and with blank tasks."""
        tasks = jax.tree.map(jnp.zeros_like, self.level_shapes[1])
        return [self.learner(setting, tasks) for setting in sweeps.settings(self.config)]

    def ignores(self, name: str) -> bool:
        """Returns whether an option belongs to a method, and none of the run's methods reads it."""
        section = name.rpartition(".")[0]
        return section not in ("", *PROBLEM_SECTIONS) and name not in self._read

    def without_effect(self) -> dict[str, str]:
        """Returns a warning of the changed options that the methods in use pass over, if any."""
        config, name, found = self.config, self.config.curriculum, {}
        usual = dotted.values(defaults(config.preset, config.env))
        in_use = tuple({k.partition(".")[0] + "." for k in self._read})
        if name == usual["curriculum"]:  # The user may have forgotten to name another.
            in_use += tuple(f"{section}." for section in config.sections)
        own = (k for k, x in dotted.values(config).items() if x != usual.get(k))
        # A user's subclass has a section of its own, with the same fields as plrjax's.
        twins = tuple(k[k.index(".") :] for k in self._read if k not in usual)
        meant = (k for k in own if k.startswith(in_use) or k.endswith(twins))
        if unused := list(filter(self.ignores, meant)):
            methods = f"{name} and {config.agent}"
            kind = "endless levels" if self.level_shapes[1] is None else "a fixed set of tasks"
            found["unused"] = f"{', '.join(unused)} can have no effect on {methods} with {kind}"
        if config.num_tasks not in (0, usual["num_tasks"]):
            with contextlib.suppress(ValueError, TypeError):  # It may need its tasks.
                endless = self.learner(sweeps.settings(config)[0], None)
                if describe(endless) == describe(self.learners[0]):
                    found["tasks"] = f"num_tasks has no effect: {name} has endless levels"
        return found

    def option_of(self, field: str, cause: str) -> str:
        """Returns the option that sets a field of the method that a cause was found in.

        Args:
            cause: Its name, which begins with those of the parts that lead to that method.
        """
        known, path = dotted.options(self.config), cause.split("/")
        fitting = [
            (kind == path[0], method in path, name)
            for name, (kind, method) in self._read.items()
            if name in known and known[name].metadata.get("field", name.partition(".")[2]) == field
        ]
        return max(fitting)[-1] if fitting else field

    @property
    def has_users_layers(self) -> bool:
        """Whether an option of the agent names a module of the user's."""
        known = dotted.values(self.config)
        own = (known.get(name) for name, (kind, _) in self._read.items() if kind == "agent")
        return any(":" in str(value) for value in own)

    def state_shapes(self) -> PyTree:
        """Returns the shapes of the state, with a leading axis over the replicas."""
        init = jax.vmap(self.init, (0, None))
        return jax.eval_shape(init, Replica.shapes(self.config), self.level_shapes[1])

    def learner(
        self, setting: sweeps.Setting, tasks: PyTree, trains: bool = False, read: dict | None = None
    ) -> Learner:
        """Builds what the option ``curriculum`` names, under a ``Trainer`` unless it is a loop.

        Args:
            setting: The values of the swept floats, which may be traced.
            tasks: The fixed levels, or ``None``.
            trains: Whether it will make updates. Only then is a range of returns measured for it.
            read: If given, the options that its methods read are noted here.
        """
        config, problem = dotted.assign(self.config, setting), self.problem
        sizes = config.num_actors, config.num_steps
        setup = Setup(
            problem.env,
            problem.space if tasks is None else Finite(tasks),
            problem.space,
            *sizes,
            problem.known_range,
            problem.encoder,
            problem.network,
            self.mesh,
            entries.Builder(config, {} if read is None else read),
            problem.features,
            measured_range=lambda: problem.measured_range if trains else problem.known_range,
        )
        if isinstance(made := setup.make("curriculum"), Learner):
            return made
        is_raised = problem.max_steps > (time_limit_of(problem.env) or 0)  # By `eval_max_steps`.
        trainer = Trainer(problem.env, made, setup.make("agent"), *sizes, mesh=self.mesh)
        return trainer.replace(
            pool_size=config.pool_size or None,
            scout_steps=max(x.scout_steps or 0 for _, x in all_needs(made.needs())) or None,
            max_scout_steps=problem.max_steps if is_raised else None,
        )

    def params(self, states: PyTree, tasks: PyTree) -> PyTree:
        """Returns the parameters of each replica's agent."""
        return jax.vmap(self.learner({}, tasks).params)(states)

    def agent(self, params: PyTree, index: int) -> tuple[Callable[[PyTree, bool], Policy], PyTree]:
        """Returns what makes one replica's policy, and its share of all the ``params``."""
        config = self.config
        checks.size("index", index, minimum=0, maximum=sweeps.num_replicas(config) - 1)
        setting = sweeps.settings(config)[index // config.seeds]
        return self.learner(setting, self.levels[1]).policy, take(params, index)

    def policy(self, params: PyTree, index: int, greedy: bool) -> Policy:
        make, own = self.agent(params, index)
        return make(own, greedy)

    def init(self, replica: Replica, tasks: PyTree) -> PyTree:
        learner = self.learner(replica.setting, tasks)
        state = learner.init(key_of_seed(replica.seed))
        if replica.params is not None:
            state = learner.with_params(state, replica.params)
        return strongly_typed(state)

    def step(
        self, replica: Replica, state: PyTree, tasks: PyTree, update: jax.Array, budget: jax.Array
    ) -> tuple[PyTree, Outcome]:
        """Makes one update of a replica. ``budget`` is a ``Budget`` as an array of floats."""
        learner = self.learner(replica.setting, tasks, trains=True)
        learner = learner.with_budget(*jnp.where(budget > 0, budget, jnp.inf))
        after, metrics = learner.step(_key(replica.seed, update), state)
        _check_step(state, after := strongly_typed(after), metrics)
        watched = jax.tree.leaves((metrics.get("agent/loss", 0), learner.params(after)))
        is_finite = jnp.stack([jnp.isfinite(x).all() for x in watched if not is_key(x)]).all()
        lesson = shown.lesson(learner.snapshot, state, after)
        return after, Outcome(metrics, learner.scouted_steps(after), is_finite, lesson)

    def examine(self, replica: Replica, state: PyTree, tasks: PyTree, held_out: PyTree) -> Examined:
        """Evaluates a replica, always on the same levels and with the same random numbers."""
        learner, problem = self.learner(replica.setting, tasks), self.problem
        policy = learner.policy(learner.params(state))
        limits = problem.max_steps, self.config.eval_episodes
        evaluation = evaluate(key_of_seed(1), problem.eval_env, policy, held_out, *limits)
        metrics = {f"eval/{name}": value for name, value in evaluation.metrics().items()}
        forecast, arrays = shown.at_evaluation(learner.snapshot(state))
        if forecast is not None:
            measures = problem.describe(forecast["levels"])
            forecast = {"outcomes": forecast["outcomes"], "measures": measures}
        if (kept := learner.scored_levels(state)) is None:
            return Examined(metrics, None, None, arrays)
        top = highest(NUM_TOP, jnp.nan_to_num(kept.scores), kept.present)
        levels, scores = take(kept[:2], top)
        best = TopLevels(without_keys(levels), scores, problem.describe(levels), top >= 0)
        return Examined(metrics, best, forecast, arrays)

    def _draw_levels(self) -> tuple[PyTree, PyTree]:
        space, split = self.problem.space, self.config.eval_levels
        key = key_of_seed(self.config.level_seed)
        levels = space.sample_batch(key, split + self.config.num_tasks)
        if isinstance(space, Finite):
            return take(levels, slice(split)), space.levels
        tasks = take(levels, slice(split, None)) if self.config.num_tasks else None
        return take(levels, slice(split)), tasks

    def _check_settings(self, tasks: PyTree) -> None:
        """Builds each setting's learner from plain numbers, as traced ones escape the checks."""
        for setting in sweeps.settings(self.config):
            learner = self.learner(setting, tasks, read=self._read)
        self.steps_per_update = checks.count("steps_per_update", learner.steps_per_update, 1, 2**53)
        self.over_actors = learner.over_actors()


def _check(config: RunConfig) -> None:
    rules.apply(config)
    checks.size("eval_levels times eval_episodes", config.eval_levels * config.eval_episodes)
    checks.one_of("measure", config.measure, ("auto", *TITLES))
    budgets.check(config)


def _check_step(before: PyTree, after: PyTree, metrics: Metrics) -> None:
    for old, new in itertools.zip_longest(leaves_of(before), leaves_of(after)):
        if old != new:
            raise TypeError(f"step must keep the state's shapes and dtypes, but {old} became {new}")
    for name, value in metrics.items():
        checks.shape(f"the metric {name}", value, ())
        if re.match("(update|seed|setting|env_steps)$|eval/|sweep/", name):
            raise ValueError(f"the logs have a {name!r} of their own; rename that metric")


def _key(seed: jax.Array, update: jax.Array) -> Key:
    # fold_in(key, i) is split(key)[i], and `init` has used the first of those.
    return jax.random.fold_in(key_of_seed(seed), ~update.astype(jnp.uint32))
