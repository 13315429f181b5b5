"""A ``Driven`` batch of environments, as the trainers of Brax and MuJoCo Playground take one."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from plrjax._core import checks
from plrjax._core.control import when
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.curricula.base import Curriculum, CurriculumState
from plrjax.curricula.uniform import Uniform
from plrjax.envs.actions import Continuous
from plrjax.envs.adapters.mujoco.base import Simulation
from plrjax.envs.adapters.wrapping import layers
from plrjax.envs.base import Env, time_limit_of
from plrjax.envs.driven import Driven, DrivenState

_STATE_KEY = "plrjax"


def to_brax(
    env: Env,
    curriculum: Curriculum,
    *,
    update_every: int | None = None,
    resume: CurriculumState | None = None,
    copy_every: int | None = 32,
) -> Any:
    """Makes a Brax environment with a curriculum inside. It needs the extra ``brax``.

    The result batches, counts steps and resets by itself. Its ``ppo_options(config)`` gives the
    arguments for Brax's PPO, and its ``curriculum_state()`` returns the curriculum's state during
    or after training. Each device has a curriculum of its own.

    ``state.info["plrjax"]`` is the ``DrivenState``. With ``log_training_metrics=True``, Brax
    reports the curriculum's metrics as ``episode/curriculum/NAME``, and leaves out the episodes
    that ``Rewind`` restarted.

    Args:
        env: An ``Env`` whose action is a continuous vector, as ``from_playground`` and
            ``from_brax`` give.
        curriculum: A curriculum that ``Driven`` takes: one that needs no values and no scouting.
        update_every: The number of steps between two updates of the curriculum. By default that is
            32, or 128 under ``Rewind``, whose restarted episodes end at each update.
        resume: An earlier ``curriculum_state()`` to go on from. It must be of the same curriculum
            and space, with as many environments on each device. By default the curriculum is new.
        copy_every: The most updates between two copies of the curriculum's state to the host.
            Brax's trainers do not return the state, so ``curriculum_state()`` gives the last copy.
            ``None`` makes no copies, which lets JAX's persistent cache keep the compiled program.

    Returns:
        A batched environment with the ``reset``, ``step``, ``action_size`` and ``observation_size``
        that Brax's trainers use.
    """
    with needing("brax"):
        from brax.envs import State

    checks.instance("curriculum", curriculum, Curriculum)
    if update_every is None:
        update_every = 32 if curriculum.needs().restarts_in is None else 128
    driven = Driven(env, curriculum, update_every)
    if not (isinstance(env.action_space, Continuous) and len(env.action_space.shape) == 1):
        raise TypeError(f"Brax needs a vector of continuous actions, got {env.action_space}")
    if copy_every is not None:
        checks.size("copy_every", copy_every)
    return _ForBrax(driven, env.action_space.shape[0], State, resume, copy_every)


class _NotForEvaluation(dict[str, jax.Array]):
    """A state's empty ``metrics``, to which Brax's evaluator adds one before any training."""

    def __setitem__(self, name: str, value: jax.Array) -> None:
        raise ValueError(
            "an evaluation under a curriculum would not play whole episodes of every level; give "
            "the trainer this environment's ppo_options(config), or an eval_env under Uniform"
        )


jax.tree_util.register_pytree_node(
    _NotForEvaluation, lambda _: ((), None), lambda *_: _NotForEvaluation()
)


@dataclasses.dataclass(eq=False)
class _ForBrax:
    """A ``Driven`` with the ``info`` of Brax's ``EpisodeWrapper``, which Brax's trainers read."""

    driven: Driven
    action_size: int
    state_class: Any
    resume: CurriculumState | None
    copy_every: int | None
    _copy: CurriculumState | None = None
    _has_trained: bool = False  # Whether the copy was made after an update.

    def ppo_options(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments of Brax's PPO, from a config that was made for Brax's wrappers."""
        env, uniform = self.driven.env, Uniform(self.driven.curriculum.space)
        repeat = next((x.action_repeat for x in layers(env, "env") if isinstance(x, Simulation)), 1)
        if config.get("action_repeat", repeat) != repeat:
            raise ValueError(
                f"action_repeat is {config['action_repeat']}, but the environment repeats actions "
                f"{repeat} times; set it in Playground's config, or with Brax's EpisodeWrapper"
            )
        if config.get("randomization_fn") is not None:
            raise ValueError("a randomization_fn would be ignored; make its physics a level")
        wrap = getattr(config.get("wrap_env_fn") or None, "__module__", "brax.")
        if not wrap.startswith(("brax.", "mujoco_playground.")):
            raise ValueError("a wrap_env_fn of your own would be ignored; wrap the Env instead")
        limit = time_limit_of(env)
        return {
            **config,
            **({} if limit is None else {"episode_length": limit}),
            "eval_env": config.get("eval_env") or to_brax(env, uniform, copy_every=None),
            "wrap_env": False,
            "action_repeat": 1,  # The adapter repeats actions itself.
            "num_resets_per_eval": 0,  # A reset would start the curriculum again.
            "bootstrap_on_timeout": False,  # Time-outs are flagged as `truncation`.
        }

    def curriculum_state(self) -> CurriculumState:
        """Returns the last copy of the curriculum's state, from any one of the devices."""
        jax.effects_barrier()
        if self._copy is None:
            cause = "it has not been reset" if self.copy_every else "its copy_every is None"
            raise ValueError(f"this environment has no copy of the curriculum's state, as {cause}")
        return self._copy

    @property
    def observation_size(self) -> PyTree:
        observation = jax.eval_shape(lambda: self.driven.reset(jax.random.key(0), 1)[0])
        if isinstance(observation, dict):
            return jax.tree.map(lambda x: x.shape[1:], observation)
        return observation.shape[-1]

    def reset(self, rng: Key) -> Any:
        """Starts or resumes the curriculum, and all episodes, from a key for each environment."""
        advice = (
            "this environment is a whole batch, and cannot be wrapped, so give Brax's trainer its "
            "ppo_options(config), or wrap_env=False"
        )
        key, own_key = jax.random.split(checks.first_key(rng, advice))
        observation, state = self.driven.reset(own_key, len(rng), self.resume)
        if self.copy_every:
            jax.debug.callback(self._keep_first, state.curriculum)
        zeros = jnp.zeros(len(rng), jnp.float32)
        info: dict[str, PyTree] = dict.fromkeys(("steps", "truncation", "episode_done"), zeros)
        totals = {"sum_reward": zeros, "length": zeros} | self._metrics(state)
        info |= {"episode_metrics": totals, "rng": key, "clock": jnp.int32(0), _STATE_KEY: state}
        metrics = {} if self._is_uniform else _NotForEvaluation()
        return self.state_class(None, observation, zeros, zeros, metrics, info)

    def step(self, state: Any, action: jax.Array) -> Any:
        key, own_key = jax.random.split(state.info["rng"])
        step = self.driven.step(own_key, state.info[_STATE_KEY], action)
        clock = state.info["clock"] + 1
        self._copy_if_due(clock, step.state.curriculum)
        going_on, totals = 1 - state.done, state.info["episode_metrics"]
        totals = when(step.state.num_unseen == 0, lambda x: x | self._metrics(step.state), totals)
        steps, done = state.info["steps"] * going_on + 1, step.done.astype(jnp.float32)
        timed_out = (step.truncated & ~step.terminated).astype(jnp.float32)
        info = {
            "steps": steps,
            "truncation": timed_out,
            "episode_done": jnp.where(step.info.get("restarted", False), 0, done),  # For the logs.
            "episode_metrics": totals
            | {"sum_reward": totals["sum_reward"] * going_on + step.reward, "length": steps},
            "rng": key,
            "clock": clock,
            _STATE_KEY: step.state,
        }
        return state.replace(
            obs=step.observation, reward=step.reward, done=done, info=state.info | info
        )

    @property
    def _is_uniform(self) -> bool:
        curriculum = self.driven.curriculum
        return curriculum.is_fixed and curriculum.needs().restarts_in is None

    def _copy_if_due(self, clock: jax.Array, state: CurriculumState) -> None:
        if self.copy_every:
            # Updates 1, 2, 4 and so on are copied too, for the sake of short runs.
            updates, rest = divmod(clock, self.driven.update_every)
            is_power_of_2 = updates & (updates - 1) == 0
            is_due = (rest == 0) & (is_power_of_2 | (updates % self.copy_every == 0))
            when(is_due, lambda _: jax.debug.callback(self._keep, state), None)

    def _keep(self, state: CurriculumState) -> None:
        self._copy, self._has_trained = state, True

    def _keep_first(self, state: CurriculumState) -> None:
        if self._has_trained and not self._is_uniform:
            warnings.warn(
                f"a second reset has discarded what {type(self.driven.curriculum).__name__} had "
                "learned; set num_resets_per_eval=0, and call to_brax again for each run",
                stacklevel=1,
            )
        self._copy, self._has_trained = state, False

    def _metrics(self, state: DrivenState) -> dict[str, jax.Array]:
        shape, metrics = state.drawn.serial.shape, self.driven.metrics(state)
        return {f"curriculum/{k}": jnp.full(shape, x, jnp.float32) for k, x in metrics.items()}
