"""What the presets train on, and what a run needs to know of each kind of level."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from plrjax import Box, Decision, Finite, Policy, Seeds, Space, envs
from plrjax._core import checks
from plrjax._core.errors import blaming, refusing
from plrjax._core.types import Key, PyTree
from plrjax.agents import MazeEncoder
from plrjax.agents.encoders import KINDS
from plrjax.envs import Env, EnvStep, maze
from plrjax.envs.adapters.gymnax import TIME_LIMITS
from plrjax.envs.adapters.mujoco.base import Simulation
from plrjax.envs.base import return_range_of, success_of, time_limit_of
from plrjax.envs.maze.families import MAX_STEPS, SIZES
from plrjax.envs.maze.level import fewest_steps
from plrjax.envs.maze.text import MAX_SIDE
from plrjax.envs.wrappers import Wrapper
from plrjax.runs import imports, suites
from plrjax.runs.options.config import RunConfig
from plrjax.saving.snapshots import is_key
from plrjax.training import evaluate

_NUM_RANDOM_EPISODES = 64


@dataclasses.dataclass(frozen=True)
class Problem:
    """An environment, the space of its levels, its time limit, and how to encode what it shows.

    Attributes:
        return_range: The returns of a useless agent and a perfect one, if the preset or
            the user knows them.
        network: The user's own, in place of the one that the options describe.
        own_measures: The user's function from one level to named numbers.
    """

    env: Env
    space: Space
    max_steps: int
    encoder: Callable[[PyTree], jax.Array] | None = None
    return_range: tuple[float, float] | None = None
    network: Any = None
    own_measures: Callable[[PyTree], Any] | None = None

    max_held_out: ClassVar[int] = 2**30
    longest_held_out: ClassVar[int] = 0  # No held-out level is known to need more steps.
    plays_mazes: ClassVar[bool] = False

    @functools.cached_property
    def has_success(self) -> bool:
        """Whether the environment flags success itself."""

        def first_flag() -> PyTree:
            key = jax.random.key(0)
            _, state = self.env.reset(key, self.space.sample(key))
            step = self.env.step(key, state, envs.random_action(key, self.env.action_space))
            return success_of(EnvStep(*step).info)

        return jax.eval_shape(first_flag) is not None

    @property
    def known_range(self) -> tuple[float, float] | None:
        """The ``return_range``, or else the bounds that the environment states, if any."""
        return self.return_range or return_range_of(self.env)

    @functools.cached_property
    def measured_range(self) -> tuple[float, float] | None:
        """The returns of a useless agent and a perfect one, for a teacher's thresholds.

        An environment's lowest return is too low for a useless agent: random actions keep a pole up
        for much of a short episode. So random actions are played, unless ``return_range`` is given.
        """
        if self.return_range or (bounds := return_range_of(self.env)) is None:
            return self.return_range

        def act(key: Key, memory: None, observations: PyTree) -> tuple[None, Decision]:
            keys = jax.random.split(key, _NUM_RANDOM_EPISODES)
            return None, Decision(
                jax.vmap(lambda k: envs.random_action(k, self.env.action_space))(keys)
            )

        def mean_return(key: Key) -> jax.Array:
            levels = self.space.sample_batch(key, _NUM_RANDOM_EPISODES)
            limit = time_limit_of(self.env) or self.max_steps
            return jnp.nanmean(evaluate(key, self.env, Policy(act), levels, limit).episode_return)

        with jax.core.eval_context():  # A method is built while the run is being traced.
            useless = float(jax.jit(mean_return)(jax.random.key(0)))
        return (useless, bounds[1]) if bounds[0] < useless < bounds[1] else bounds

    @property
    def features(self) -> Callable[[PyTree], PyTree] | None:
        """What a model of outcomes should see of a level, if not the level's own numbers."""
        return None

    @functools.cached_property
    def eval_env(self) -> Env:
        """The environment to evaluate in. A maze's or robot's limit rises to ``max_steps``."""
        return _with_limit(self.env, self.max_steps)

    def too_long(self, levels: PyTree) -> np.ndarray:
        """Returns the fewest steps that each level takes, if known to be over the limit, or 0."""
        return np.zeros(checks.batch_size("levels", levels), int)

    def describe_too_long(self, steps: np.ndarray, name: str) -> str:
        """Words a warning about the levels that ``too_long`` found."""
        return (
            f"the limit of {self.max_steps:,} steps forbids success on {np.count_nonzero(steps):,} "
            f"of the {len(steps):,} {name}, which take up to {steps.max():,}"
        )

    def held_out(self, drawn: PyTree, seed: int) -> PyTree:
        """Returns the levels to evaluate on, given as many draws that training leaves out."""
        return drawn

    def suite(self, seed: int) -> tuple[PyTree, dict[tuple[str, str], np.ndarray]] | None:
        """Returns any fixed set of held-out levels, and its rows by group and name."""
        return None

    def is_solvable(self, levels: PyTree) -> jax.Array:
        """Returns a mask that is false for the levels that are known to be impossible."""
        return jnp.ones(checks.batch_size("levels", levels), bool)

    def measure(self, levels: PyTree) -> dict[str, jax.Array]:
        """Returns numbers that say what kind each level is, with NaN where one does not apply."""
        return {
            name: leaf.reshape(len(leaf), -1).mean(axis=1) if leaf.ndim > 1 else leaf
            for name, leaf in by_name(levels).items()
            if not (is_key(leaf) or leaf.dtype == np.uint32 or is_seed(name))
        }

    def describe(self, levels: PyTree) -> dict[str, jax.Array]:
        """Returns the numbers of ``measure``, with those of the user's ``level_measures``."""
        if self.own_measures is None:
            return self.measure(levels)
        found = jax.vmap(self.own_measures)(levels)
        if not (isinstance(found, dict) and all(jnp.ndim(x) == 1 for x in found.values())):
            raise TypeError("level_measures must give a dict with one number for each name")
        return self.measure(levels) | found

    def to_json(self, level: PyTree) -> Any:
        """Returns one level as JSON data, for ``levels.jsonl``."""
        return {name: leaf.tolist() for name, leaf in by_name(level).items()}


def is_seed(name: str) -> bool:
    """Returns whether a level's field is, by its name, a number whose size says nothing."""
    return bool(re.search(r"(^|[._])(seeds?|rng)($|[._])", name, re.IGNORECASE))


def by_name(levels: PyTree) -> dict[str, Any]:
    """Returns the leaves of a pytree by their dotted paths."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "level": leaf
        for path, leaf in jax.tree_util.tree_leaves_with_path(levels)
    }


class Mazes(Problem):
    """Random mazes to train on, and the held-out suite to evaluate on."""

    max_held_out, longest_held_out, plays_mazes = 512, MAX_STEPS, True

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        options = config.maze
        checks.size("maze.size", options.size, minimum=2, maximum=MAX_SIDE)
        checks.size("maze.num_walls", options.num_walls, minimum=0, maximum=10 * options.size**2)
        checks.size("maze.max_steps", options.max_steps)
        checks.one_of("maze.encoder", options.encoder, KINDS)
        space = maze.RandomMazes(options.size, options.size, options.num_walls)
        env = maze.Maze(options.max_steps)
        return cls(env, space, options.max_steps, MazeEncoder(options.encoder))

    def held_out(self, drawn: PyTree, seed: int) -> PyTree:
        suite, rows = self.suite(seed)
        # Fewer than all must still cover the families and the sizes evenly.
        index = np.array([x for (group, _), x in rows.items() if group == "family"])
        turn, family = np.divmod(np.arange(len(drawn.heading)), len(index))
        index = index.reshape(len(index), len(SIZES), -1)
        return suite[index[family, (turn + family) % len(SIZES), turn // len(SIZES)]]

    def suite(self, seed: int) -> tuple[PyTree, dict[tuple[str, str], np.ndarray]]:
        families = maze.held_out(seed)
        index = np.arange(self.max_held_out).reshape(len(families), len(SIZES), -1)
        rows = {("family", name): index[i].ravel() for i, name in enumerate(families)}
        rows |= {("size", f"{n}x{n}"): index[:, i].ravel() for i, n in enumerate(SIZES)}
        return maze.concatenate(families.values()), rows

    @property
    def features(self) -> Callable[[PyTree], PyTree]:
        return maze.features

    def too_long(self, levels: PyTree) -> np.ndarray:
        steps = np.zeros(len(levels.heading), int)
        if self.max_steps <= 2 * levels.walls[0].size:  # A move needs at most one turn before it.
            steps = np.array(fewest_steps(levels))
        return np.where(steps > self.max_steps, steps, 0)

    def is_solvable(self, levels: PyTree) -> jax.Array:
        return maze.is_solvable(levels)

    def measure(self, levels: PyTree) -> dict[str, jax.Array]:
        length = maze.shortest_path(levels)
        return {
            "walls": levels.walls.sum(axis=(1, 2)),
            "path_length": jnp.where(length >= 0, jnp.float32(length), jnp.nan),
            "solvable": length >= 0,
        }

    def to_json(self, level: PyTree) -> Any:
        return maze.to_text(level)


def _with_limit(env: Env, max_steps: int) -> Env:
    if (time_limit_of(env) or 0) >= max_steps:
        return env
    if isinstance(env, Wrapper):
        num_frames = env.num_frames if isinstance(env, envs.FrameSkip) else 1
        inner = _with_limit(env.env, max_steps * num_frames)
        return env if inner is env.env else dataclasses.replace(env, env=inner)
    if isinstance(env, maze.Maze | Simulation) and env.max_steps:
        return dataclasses.replace(env, max_steps=max_steps)
    return env


class PlainCartPole(Problem):
    """CartPole as it comes. A level is the seed of its start, and an edit is a new seed."""

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        env = envs.Transformed(envs.from_gymnax("CartPole-v1"), success=_lasted)
        return cls(env, Seeds(), max_steps=500, return_range=(0.0, 500.0))

    def measure(self, levels: PyTree) -> dict[str, jax.Array]:
        """Returns the pole's angle at the start, since a seed says nothing."""
        observation, _ = jax.vmap(self.env.reset, (None, 0))(jax.random.key(0), levels)
        return {"start_angle": observation[:, 2]}


class Bits(Problem):
    """Bit flipping, with a reward of 1 for a match and 0 otherwise."""

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        count = config.bits.num_bits
        checks.size("bits.num_bits", count, maximum=1024)
        env = envs.Transformed(envs.BitFlipping(count), reward=lambda step: step.terminated)
        return cls(env, envs.RandomBits(count), max_steps=count, return_range=(0.0, 1.0))

    @classmethod
    def with_goals(cls, config: RunConfig) -> Self:
        """Keeps the environment's own reward, of -1 a step, which it can work out for any goal."""
        count = cls.of(config).max_steps
        return cls(
            envs.BitFlipping(count, count), envs.RandomBits(count), count, return_range=(-count, 0)
        )

    def measure(self, levels: PyTree) -> dict[str, jax.Array]:
        return {"distance": levels.distance}


def _lasted(step: EnvStep) -> jax.Array:
    return step.truncated & ~step.terminated


def mountain_car(config: RunConfig) -> Problem:
    centre, spread = np.array([[-0.5, 0.0], [0.5, 0.03]], np.float32)  # Position and velocity.
    env = envs.Transformed(
        envs.from_gymnax("MountainCar-v0"),
        observation=lambda observation: (observation - centre) / spread,
        reward=lambda step: step.terminated,
        success=lambda step: step.terminated,
    )
    space = Box({"goal_position": (-0.3, 0.55), "force": (0.0005, 0.0015)})
    return Problem(env, space, max_steps=200, return_range=(0.0, 1.0))


def cartpole(config: RunConfig) -> Problem:
    spread = np.array([1.0, 1.0, 0.1, 1.0], np.float32)  # Position, angle and their velocities.
    env = envs.Transformed(
        envs.from_gymnax("CartPole-v1"),
        observation=lambda observation: observation / spread,
        reward=lambda step: step.reward / 100,  # Keeps values within [0, 1] at gamma 0.99.
        success=_lasted,
    )
    space = Box({"length": (0.1, 2.0), "masspole": (0.05, 1.0), "force_mag": (2.0, 20.0)})
    return Problem(env, space, max_steps=500, return_range=(0.0, 5.0))


def pendulum(config: RunConfig) -> Problem:
    spread = np.array([1.0, 1.0, 4.0], np.float32)  # The angle's cosine and sine, and its velocity.
    env = envs.Transformed(
        envs.from_gymnax("Pendulum-v1"),
        observation=lambda observation: observation / spread,
        reward=lambda step: step.reward / 100,
        success=lambda step: (step.observation[0] > 0.95) & (abs(step.observation[2]) < 1),
    )
    space = Box({"l": (0.4, 1.4), "m": (0.4, 1.4)})
    return Problem(env, space, max_steps=200, return_range=(-15.0, 0.0))


def crossed_controls(config: RunConfig) -> Problem:
    checks.size("num_tasks", config.num_tasks, maximum=1024)

    def encoder(observation: PyTree) -> jax.Array:  # For the networks that know nothing of tasks.
        task = jax.nn.one_hot(observation["task"], config.num_tasks, dtype=jnp.float32)
        return jnp.concatenate([observation["features"], task], axis=1)

    env, tasks = (
        envs.CrossedControls(),
        Finite({"task": np.arange(config.num_tasks, dtype=np.int32)}),
    )
    return Problem(env, tasks, env.max_steps, encoder)


def own(config: RunConfig, preset: Problem | None = None) -> Problem:
    """Builds a problem from the parts that the options name, and takes the rest from a preset."""
    if preset is None and not config.env:
        raise ValueError("name a preset, or give env")
    env = preset.env if preset and not config.env else imports.env(config.env, config.max_steps)
    space = _space(config) or (preset.space if preset else _seeds(env))
    level = jax.eval_shape(lambda: space.sample(jax.random.key(0)))
    varies = isinstance(level, dict) and level.keys() & {*TIME_LIMITS}
    limit = time_limit_of(env) if config.env and not varies else None
    if preset is None:
        preset = Problem(env, space, limit or 1000)
        if suite := suites.named_in(config.env) or suites.SUITES.get(config.preset):
            return dataclasses.replace(preset, encoder=suite.encoder)
    returns = None if config.env else preset.return_range  # A preset's range is for its own env.
    if isinstance(level, maze.MazeLevel):
        limit = max(limit or 0, preset.max_steps if config.preset != "custom" else 1000)
        return Mazes(env, space, limit, preset.encoder, returns)
    return Problem(env, space, limit or preset.max_steps, None, returns)


def _space(config: RunConfig) -> Space | None:
    if config.space and config.box:
        raise ValueError("give space or box, not both")
    if config.box:
        with refusing("box: "):
            return Box(config.box)  # type: ignore[arg-type]
    return imports.space(config.space) if config.space else None


def _seeds(env: Env) -> Space:
    with blaming("without space or box,", "a level is a seed, which env refuses"):
        jax.eval_shape(lambda key: env.reset(key, Seeds().sample(key)), jax.random.key(0))
    return Seeds()
