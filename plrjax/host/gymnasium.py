"""Puts a curriculum in charge of a Gymnasium vector environment."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode

from plrjax import Curriculum, Ticket, Trajectory
from plrjax._core import checks
from plrjax._core.types import PyTree
from plrjax.envs.base import SUCCESS_RULES
from plrjax.host.attributes import set_attributes
from plrjax.host.stateful import Stateful

__all__ = ["CurriculumEnvs", "LevelEnv"]

Apply = Callable[[gymnasium.Env, PyTree], Mapping[str, Any] | None]

_NEXT = "next_level"


class LevelEnv(gymnasium.Wrapper):
    """Wraps each sub-environment, and starts every episode on the level that it was last sent.

    By default a level is an integer seed, or a dict of the environment's attributes and a
    ``"seed"``. A level's seed replaces that of ``reset``. CartPole's and Acrobot's attributes that
    follow from others are recomputed.

    Args:
        apply: ``(env, level)``, called before each reset, for any other level. It may return
            keyword arguments for ``reset``.
    """

    def __init__(self, env: gymnasium.Env, apply: Apply | None = None) -> None:
        super().__init__(env)
        self._apply = apply or set_attributes
        self.next_level: PyTree = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        own = None if self.next_level is None else self._apply(self.env, self.next_level)
        arguments: dict[str, Any] = {"seed": seed, "options": options, **(own or {})}
        return self.env.reset(**arguments)


class CurriculumEnvs(gymnasium.vector.VectorWrapper):
    """Gives each sub-environment a new draw whenever it resets, in any autoreset mode.

    Under ``SAME_STEP`` a level must be there before the episode ends, so it is drawn one ahead.

    Args:
        envs: Sync or async, of ``LevelEnv``s.
        curriculum: With as many actors as there are sub-environments.
        report: Whether to update the curriculum with each finished episode's return and success.
            If not, the steps are kept until ``take_rollout``, for a score that needs your values.
        success_at: Whether ``info`` must flag success on an episode's ``"last"`` step, or on
            ``"any"``.
    """

    def __init__(
        self,
        envs: gymnasium.vector.VectorEnv,
        curriculum: Stateful,
        *,
        report: bool = True,
        success_at: str = "last",
    ) -> None:
        super().__init__(envs)
        checks.one_of("success_at", success_at, SUCCESS_RULES)
        if not (isinstance(curriculum, Stateful) and isinstance(curriculum.config, Curriculum)):
            raise TypeError("curriculum must be a Stateful of a curriculum, such as plrjax.PLR")
        self._inner: Any = envs.unwrapped
        if not (hasattr(self._inner, "call") and all(self._inner.call("has_wrapper_attr", _NEXT))):
            raise TypeError(
                "each sub-environment must be a LevelEnv, as from "
                "gymnasium.make_vec(name, n, 'sync', wrappers=[LevelEnv])"
            )
        _check_fit(curriculum, self.num_envs, report)
        self._curriculum, self._report = curriculum, report
        self._mode = AutoresetMode(self._inner.autoreset_mode)
        self._playing: Any = None  # Each one's ticket.
        self._queued: Any = None  # The tickets of the levels that they were last sent.
        self._is_queued = np.zeros(self.num_envs, bool)  # Sent, and not yet begun.
        self._will_reset = np.zeros(self.num_envs, bool)
        self._returns = np.zeros(self.num_envs)
        self._flagged = np.full(self.num_envs, np.nan)  # Each episode's success, if info has one.
        self._counts_any = success_at == "any"
        self._steps: list[tuple[Ticket, Trajectory]] = []

    @property
    def levels(self) -> PyTree:
        """The level of each sub-environment's latest observation; ``None`` before ``reset``."""
        return None if self._playing is None else self._playing.levels

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """An episode that this cuts short is not reported. In a rollout, it ends at a time-out."""
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self._send(mask)
        result = self.env.reset(seed=seed, options=options)
        if self._steps:
            ticket, last = self._steps[-1]
            cut = mask & last.valid & ~last.terminated
            self._steps[-1] = ticket, last.replace(truncated=last.truncated | cut)
        self._will_reset &= ~mask
        self._begin(mask)
        return result

    def step(self, actions: Any) -> Any:
        if self._playing is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        resetting = self._will_reset  # For these, this is no step of any episode.
        self._send(resetting)
        result = _, reward, terminated, truncated, info = self.env.step(actions)
        self._begin(resetting)
        done, played = (terminated | truncated) & ~resetting, self._playing
        self._returns += np.where(resetting, 0, reward)
        returns, success = self._returns.copy(), self._success(info, done, resetting)
        self._will_reset = done & (self._mode is AutoresetMode.NEXT_STEP)
        try:
            if not self._report:
                row: Any = np.array(reward, np.float32), terminated.copy(), truncated.copy()
                step = Trajectory(*row).replace(success=success, valid=~resetting)
                self._steps.append((played, step))
            elif done.any():
                outcomes = Trajectory.from_episodes(returns, success, where=done)
                self._curriculum.update(played, outcomes)
        finally:
            if self._mode is AutoresetMode.SAME_STEP:
                self._begin(done)
        return result

    def take_rollout(self) -> tuple[Ticket, Trajectory]:
        """The [T, B] tickets and steps since the last call. Add your values, and ``update``.

        Under ``NEXT_STEP``, the steps that only reset are not ``valid``.
        """
        if not self._steps:
            raise ValueError("there are no steps to take; they are kept only with report=False")
        steps, self._steps = self._steps, []
        return jax.tree.map(lambda *rows: np.stack(rows), *steps)

    def _send(self, mask: np.ndarray) -> None:
        """Sees that these have a level waiting."""
        if not (mask := mask & ~self._is_queued).any():
            return
        self._queued = _merge(mask, self._curriculum.sample(self.num_envs, mask), self._queued)
        self._is_queued |= mask
        self._inner.set_attr(_NEXT, [_row(self._queued.levels, i) for i in range(self.num_envs)])

    def _begin(self, mask: np.ndarray) -> None:
        """These have just reset."""
        if mask.any():
            self._playing = _merge(mask, self._queued, self._playing)
            self._is_queued &= ~mask
            self._returns[mask], self._flagged[mask] = 0, np.nan
            if self._mode is AutoresetMode.SAME_STEP:
                self._send(mask)

    def _success(self, info: dict[str, Any], done: np.ndarray, resetting: np.ndarray) -> np.ndarray:
        """The environment's word for it, or else whether the return is positive."""
        if not isinstance(info, Mapping):
            raise TypeError("info must be a dict; put DictInfoToList outside CurriculumEnvs")
        now, is_flagged = _flags(info, self.num_envs)
        if self._mode is AutoresetMode.SAME_STEP:  # The `info` of one that is done is its reset's.
            final = _flags(info.get("final_info", {}), self.num_envs)
            now, is_flagged = _merge(done, final, (now, is_flagged))
        is_flagged &= ~resetting
        if self._counts_any:
            now = self._flagged = np.where(is_flagged, np.fmax(self._flagged, now), self._flagged)
            is_flagged = ~np.isnan(now)
        return np.where(is_flagged, now, self._returns > 0).astype(np.float32)


def _flags(info: Mapping[str, Any], num_envs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sub-environment's success, and whether it has given one."""
    success, is_given = np.zeros(num_envs), np.zeros(num_envs, bool)
    for name in ("is_success", "success"):
        if name in info:
            has = info.get(f"_{name}", True)
            success, is_given = np.where(has, info[name], success).astype(float), is_given | has
    return success, is_given


def _check_fit(curriculum: Stateful, num_envs: int, report: bool) -> None:
    """Raises now what would otherwise be raised when the first episode ends."""
    config, state = curriculum.config, curriculum._state  # Only its shapes are read.
    if (num_actors := state._num_columns or num_envs) < num_envs:
        raise ValueError(f"the curriculum has {num_actors} actors, and needs {num_envs}")
    if not report:
        return
    if reason := config._traits().needs_rollouts:
        raise ValueError(f"{reason}, so it needs report=False")

    def once(state: PyTree) -> PyTree:
        state, drawn = config.sample(jax.random.key(0), state, num_actors)
        return config.update(state, drawn, Trajectory.from_episodes(np.zeros(num_actors)))

    try:
        jax.eval_shape(once, state)
    except ValueError as error:
        raise ValueError(
            "the curriculum cannot learn from returns alone: give it score='learnability', or "
            f"pass report=False and add your values to take_rollout() ({error})"
        ) from error


def _merge(mask: np.ndarray, new: PyTree, old: PyTree) -> PyTree:
    def pick(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return new if old is None else jax.tree.map(pick, new, old)


def _row(levels: PyTree, index: int) -> PyTree:
    """With Python's own numbers, which environments expect."""
    return jax.tree.map(lambda x: x[index] if x.ndim > 1 else x[index].item(), levels)
