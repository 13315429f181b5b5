"""Puts a curriculum in charge of a Gymnasium vector environment."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import gymnasium.wrappers.vector
import numpy as np
from gymnasium.vector import AutoresetMode

from plrjax import Ticket, Trajectory
from plrjax._core.types import PyTree
from plrjax.envs.adapters.wrapping import layers
from plrjax.envs.base import SUCCESS_KEYS
from plrjax.host.attributes import set_attributes
from plrjax.host.episodes import NEXT, Episodes, merge, row
from plrjax.host.stateful import Stateful

__all__ = ["CurriculumEnvs", "LevelEnv"]

Apply = Callable[[gymnasium.Env, PyTree], Mapping[str, Any] | None]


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
        _refuse_within(env, gymnasium.wrappers.Autoreset, "its resets would get no level; drop it")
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
        changing = gymnasium.vector.VectorRewardWrapper, gymnasium.wrappers.vector.NormalizeReward
        _refuse_within(envs, changing, "it changes the rewards; put it outside CurriculumEnvs")
        self._inner: Any = envs.unwrapped
        if not (hasattr(self._inner, "call") and all(self._inner.call("has_wrapper_attr", NEXT))):
            raise TypeError(
                "each sub-environment must be a LevelEnv, as from "
                "gymnasium.make_vec(name, n, 'sync', wrappers=[LevelEnv])"
            )
        self._mode = AutoresetMode(self._inner.autoreset_mode)
        ahead = self._mode is AutoresetMode.SAME_STEP
        self._episodes = Episodes(curriculum, self.num_envs, self._send, report, success_at, ahead)
        if report:
            self._episodes.check_can_report("report=False, and an update with take_rollout()")
        self._will_reset = np.zeros(self.num_envs, bool)

    @property
    def levels(self) -> PyTree:
        """The level of each sub-environment's latest observation; ``None`` before ``reset``."""
        return self._episodes.levels

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """An episode that this cuts short is not reported. In a rollout, it ends at a time-out."""
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        result = self._episodes.reset(mask, lambda: self.env.reset(seed=seed, options=options))
        self._will_reset &= ~mask
        return result

    def step(self, actions: Any) -> Any:
        if self._episodes.playing is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        resetting = self._will_reset  # For these, this is no step of any episode.
        self._episodes.queue(resetting)
        result = _, reward, terminated, truncated, info = self.env.step(actions)
        self._episodes.begin(resetting)
        done = (terminated | truncated) & ~resetting
        flags = self._success(info, done)
        self._will_reset = done & (self._mode is AutoresetMode.NEXT_STEP)
        self._episodes.record(reward, terminated, truncated, flags, ~resetting)
        return result

    def take_rollout(self) -> tuple[Ticket, Trajectory]:
        """The [T, B] tickets and steps since the last call. Add your values, and ``update``.

        Under ``NEXT_STEP``, the steps that only reset are not ``valid``.
        """
        if not self._episodes.steps:
            raise ValueError("there are no steps to take; they are kept only with report=False")
        return self._episodes.take_rollout()

    def _send(self, levels: PyTree, mask: np.ndarray) -> None:
        self._inner.set_attr(NEXT, [row(levels, i) for i in range(self.num_envs)])

    def _success(self, info: dict[str, Any], done: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(info, Mapping):
            raise TypeError("info must be a dict; put DictInfoToList outside CurriculumEnvs")
        flags = _flags(info, self.num_envs)
        if self._mode is AutoresetMode.SAME_STEP:  # The `info` of one that is done is its reset's.
            return merge(done, _flags(info.get("final_info", {}), self.num_envs), flags)
        return flags


def _refuse_within(env: Any, kinds: Any, reason: str) -> None:
    for layer in layers(env, "env", gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        if isinstance(layer, kinds):
            raise TypeError(f"the wrapper {type(layer).__name__} is refused here, as {reason}")


def _flags(info: Mapping[str, Any], num_envs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sub-environment's success, and whether it has given one."""
    success, is_given = np.zeros(num_envs), np.zeros(num_envs, bool)
    for name in reversed(SUCCESS_KEYS):  # The first name has the last word.
        if name in info:
            has = info.get(f"_{name}", True)
            success, is_given = np.where(has, info[name], success).astype(float), is_given | has
    return success, is_given
