"""Films a run's agent: what ``plrjax watch`` does."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.progress import track

from plrjax import Policy, start, training
from plrjax._core import checks
from plrjax._core.control import select, strongly_typed, take
from plrjax._core.errors import ConfigError, blaming, refusing
from plrjax._core.types import Key, PyTree
from plrjax.envs import Env, EnvStep, maze
from plrjax.envs.wrappers import FixedStart
from plrjax.runs import imports
from plrjax.runs.engine import evaluation
from plrjax.runs.problems import Problem
from plrjax.runs.reporting import film
from plrjax.runs.reporting.measures import Judging
from plrjax.runs.storage import run
from plrjax.runs.storage.level_files import read_levels
from plrjax.saving.files import PathName, listed, local
from plrjax.training.evaluation import is_rejected, worst_first

_NUM_CANDIDATES, _CANDIDATE_EPISODES = 128, 2  # The worst levels are found among these plays.


class _Moment(NamedTuple):
    """All the episodes at one time step. An episode that has ended stays as it was then."""

    state: PyTree
    steps: Any
    total: Any
    done: Any


def watch(
    run_folder: PathName,
    levels: PathName | Sequence[PathName] = "random",
    *,
    out: PathName = "",
    num_levels: int = 4,
    index: int = 0,
    greedy: bool = False,
    seed: int = 0,
    max_steps: int = 0,
    render: str | Callable[[PyTree], Any] = "",
    max_frames: int = 100,
    fps: float = 10.0,
) -> Path:
    """Writes a GIF or a video of one episode on each of some levels, side by side.

    Args:
        run_folder: The folder of the run whose last checkpoint has the agent.
        levels: ``"random"`` for new solvable levels, ``"worst"`` for the worst of 128 of those,
            ``"restarts"`` for the states that Rewind restarts from, or files of levels, as for an
            evaluation.
        out: A ``.gif`` file, or an ``.mp4`` if ``plrjax[video]`` is installed. By default
            ``watch.gif`` in the run's folder. No file is replaced but a film that ``watch`` made.
        num_levels: How many levels to show. Level files give their first ones.
        index: Which agent to film, from 0. All the seeds of a sweep's first setting come first.
        greedy: Whether the agent takes the action that it rates highest, and does not sample one.
        seed: The seed of the random levels and of the episodes.
        max_steps: The time limit of an episode. 0 keeps the run's.
        render: A function, or its ``module:attribute``, from a state of the run's environment to an
            image or a matplotlib figure. By default, the environment's own ``render``.
        max_frames: The most steps to draw. Longer episodes are drawn at evenly spaced steps.
        fps: Frames a second.

    Returns:
        The path of the film.

    Raises:
        ConfigError: If an option, the folder, a file or the renderer cannot be used.
    """
    path = local(out) if out else film.default_path(local(run_folder))
    with refusing():
        checks.size("num_levels", num_levels, maximum=36)
        evaluation.check_play_options(seed, max_steps, greedy)
        checks.size("max_frames", max_frames, minimum=3, maximum=2000)
        checks.within("fps", fps, 0.1, 50)
        film.check(path)
        experiment, problem, params = evaluation.load_agents(run_folder, max_steps)
        policy = experiment.policy(params, index, greedy)
        draw = _renderer(render, problem)

    level_key, key = evaluation.fresh_keys(seed)
    names = listed(levels)
    word = " ".join(map(str, names)).strip().lower()
    env, first_steps = problem.eval_env, np.zeros(num_levels, np.int32)
    if word == "restarts":
        env, (chosen, first_steps) = (
            FixedStart(problem.env),
            _restarts(level_key, run_folder, index, num_levels),
        )
    elif word in ("random", ""):
        chosen = evaluation.solvable_levels(level_key, problem, num_levels)
    elif word == "worst":
        by = Judging.of(experiment.config.measure, problem.has_success).base
        chosen = _worst_first(level_key, problem, policy, by)
    else:
        parts = [read_levels(name, problem) for name in names]
        if problem.plays_mazes:
            chosen = maze.concatenate(parts)
        else:
            chosen = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
    play = _player(key, env, policy, take(chosen, slice(num_levels)))
    length = problem.max_steps
    if length >= max_frames:  # Playing twice is cheaper than keeping the states.
        length = sum(1 for _ in play(length)) - 1
    stride = math.ceil(length / (max_frames - 1))
    moments = (
        now
        for t, now in enumerate(play(length))
        if t % stride == 0 or t == length or np.all(now.done)
    )
    console, total = Console(stderr=True), math.ceil(length / stride) + 1
    shown = track(moments, "drawing", total, console=console, disable=not console.is_terminal)
    film.write(path, _pictures(shown, draw, first_steps), fps)
    return path


def _pictures(
    moments: Iterable[_Moment], draw: Callable[[PyTree], Any], first_steps: np.ndarray
) -> Iterator[list[Any]]:
    """Yields each episode's picture at each moment. An episode that has ended keeps its last."""
    latest: dict[int, Any] = {}
    ended: set[int] = set()
    for now in moments:
        for i in (i for i in range(len(now.done)) if i not in ended):
            state, steps, total, _ = take(now, i)
            with blaming("the renderer", "failed" + _mujoco_hint()):
                latest[i] = film.picture(
                    draw(state), f"step {first_steps[i] + steps}, return {total:.4g}"
                )
        ended = set(np.flatnonzero(now.done).tolist())
        yield list(latest.values())


def _renderer(render: str | Callable[[PyTree], Any], problem: Problem) -> Callable[[PyTree], Any]:
    if not isinstance(render, str):
        checks.function("render", render, "state -> image")
        return render
    if render:
        return imports.function("render", render, "state -> image")
    if not hasattr(problem.eval_env, "render"):
        raise ConfigError(
            "the environment has no render method; name a function from its state to an image "
            "with --render module:attribute"
        )
    return problem.eval_env.render


def _mujoco_hint() -> str:
    lacks_screen = "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ
    return " (without a screen, MuJoCo needs MUJOCO_GL=egl or osmesa)" * lacks_screen


def _restarts(key: Key, folder: PathName, index: int, count: int) -> tuple[PyTree, np.ndarray]:
    """Returns some of a replica's next restarts, from early to late, and their steps so far."""
    experiment, states = run.last_states(folder)
    restarts = experiment.learners[0].restarts(key, jax.tree.map(jnp.asarray, take(states, index)))
    if restarts is None or not restarts.where.any():
        raise ConfigError(f"{folder} restarts no actor now; only the curriculum rewind does")
    time = np.asarray(restarts.time)
    ranks = ((np.arange(count) + 0.5) / count * time.size).astype(int)
    places = np.unravel_index(np.argsort(time, axis=None)[ranks], time.shape)
    return take((restarts.observation, restarts.env_state), places), time[places]  # type: ignore[arg-type]


def _worst_first(key: Key, problem: Problem, policy: Policy, by: str) -> PyTree:
    """Plays some random solvable levels, and returns them sorted from worst to best."""
    level_key, key = jax.random.split(key)
    levels = evaluation.solvable_levels(level_key, problem, _NUM_CANDIDATES)
    limits = problem.max_steps, _CANDIDATE_EPISODES
    found = jax.jit(lambda x: training.evaluate(key, problem.eval_env, policy, x, *limits))(levels)
    num_rejected = is_rejected(found).sum()  # These are failed, and `worst_first` has them last.
    return take(levels, jnp.roll(worst_first(found, by), num_rejected))


def _player(
    key: Key, env: Env, policy: Policy, levels: PyTree
) -> Callable[[int], Iterator[_Moment]]:
    """Returns a function that yields the start and then each step, the same at every call."""
    start_key, key = jax.random.split(key)
    actors = jax.jit(lambda levels: start(start_key, env, policy, levels))(levels)
    n = len(actors.episode_return)

    @jax.jit
    def advance(t: int, now: _Moment, observation: PyTree, memory: PyTree) -> PyTree:
        act_key, env_key = jax.random.split(jax.random.fold_in(key, t))
        memory, decision = policy.act(act_key, memory, observation)
        state = select(now.done, actors.env_state, now.state)  # An ended one must not be stepped.
        step = EnvStep(*jax.vmap(env.step)(jax.random.split(env_key, n), state, decision.action))
        after = _Moment(step.state, now.steps + 1, now.total + step.reward, step.done)
        return strongly_typed((select(now.done, now, after), step.observation, memory))

    def play(max_steps: int) -> Iterator[_Moment]:
        steps, done = jnp.zeros(n, jnp.int32), jnp.zeros(n, bool)
        now = _Moment(actors.env_state, steps, actors.episode_return, done)
        rest = [actors.observation, actors.memory]
        yield now
        for t in range(1, max_steps + 1):
            now, *rest = advance(t, now, *rest)
            yield now
            if np.all(now.done):
                return

    return play
