"""A curriculum in charge of a ``VecEnv``, and the callback that shows it the agent's values."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

from plrjax import Curriculum, Trajectory
from plrjax._core import checks
from plrjax._core.types import PyTree
from plrjax.host import beside_torch
from plrjax.host.episodes import NEXT, SUCCESS_KEYS, Episodes, row
from plrjax.host.stateful import Stateful

_SAVED = "plrjax_curriculum"  # The model's attribute, which its `save` and `load` carry.


class CurriculumVecEnv(VecEnvWrapper):
    """Starts each episode of a ``VecEnv`` on a level that a curriculum draws.

    A ``VecEnv`` resets within the step that ends an episode, so a level is drawn one episode ahead.
    On its own, this reports each episode's return and success. Add a ``CurriculumCallback`` for a
    score that needs values, for metrics, and to save the curriculum with the model.

    Args:
        venv: Of ``plrjax.host.gymnasium.LevelEnv``s, in this process or in others.
        curriculum: A curriculum, or a ``Stateful`` of one with an actor for each environment.
            The attribute is always a ``Stateful``.
        seed: For a curriculum that is not yet a ``Stateful``. By default, the model's, or else a
            random one.
        success_at: Whether ``info`` must flag success on an episode's ``"last"`` step, or on
            ``"any"``. Without a flag, a positive return is a success.
    """

    curriculum: Stateful

    def __init__(
        self,
        venv: VecEnv,
        curriculum: Curriculum | Stateful,
        *,
        seed: int | None = None,
        success_at: str = "last",
    ) -> None:
        if not (isinstance(venv, VecEnv) and venv.has_attr(NEXT)):
            raise TypeError(
                "venv must be a VecEnv of LevelEnvs, as from "
                "make_vec_env(name, n, wrapper_class=plrjax.host.gymnasium.LevelEnv)"
            )
        super().__init__(venv)
        self._takes_seed = seed is None and not isinstance(curriculum, Stateful)
        if not isinstance(curriculum, Stateful):
            checks.instance("curriculum", curriculum, Curriculum)
            seed = np.random.randint(2**31) if seed is None else seed
            curriculum = beside_torch.started(curriculum, self.num_envs, seed)
        self.curriculum = curriculum
        self._episodes = Episodes(curriculum, self.num_envs, self._send, True, success_at)
        self._inner_normalizer, self._is_checked = unwrap_vec_normalize(venv), False
        self._keep_rollouts_of(0)

    @property
    def levels(self) -> PyTree:
        """The level of each environment's latest observation; ``None`` before ``reset``."""
        return self._episodes.levels

    def seed(self, seed: int | None = None) -> Any:
        """A model calls this with its own. It seeds the curriculum too, until that has drawn."""
        if seed is not None and self._takes_seed and self._episodes.playing is None:
            seeded = beside_torch.started(self.curriculum.config, self.num_envs, seed)
            self.curriculum.load_state_dict(seeded.state_dict())
        return self.venv.seed(seed)

    def reset(self) -> Any:
        """An episode that this cuts short is not reported. In a rollout, it ends at a time-out."""
        everyone = np.ones(self.num_envs, bool)
        self._episodes.queue(everyone)
        observations = self.venv.reset()
        self._episodes.cut(everyone)
        self._begin(everyone)
        return observations

    def step_wait(self) -> Any:
        result = _, rewards, dones, infos = self.venv.step_wait()
        if self._episodes.playing is None:
            raise RuntimeError("call reset before step")
        if len(self._episodes.steps) >= self._rollout_length:  # No callback is taking them.
            self._keep_rollouts_of(0)
        if self._episodes.report and not self._is_checked:
            self._episodes.check_can_report("an on-policy algorithm and a CurriculumCallback")
            self._is_checked = True
        if self._inner_normalizer is not None:
            rewards = self._inner_normalizer.get_original_reward()
        dones = np.asarray(dones, bool)
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        found = [[info[key] for key in SUCCESS_KEYS if key in info] for info in infos]
        flags = (
            np.array([x[-1] if x else 0 for x in found], float),
            np.array(list(map(bool, found))),
        )
        try:
            self._episodes.record(
                rewards, dones & ~truncated, truncated, flags, np.ones_like(dones)
            )
        finally:
            self._begin(dones)
        return result

    def _keep_rollouts_of(self, length: int) -> None:
        """With 0, each episode is reported instead."""
        self._rollout_length, self._episodes.report = length, not length
        self._episodes.steps.clear()

    def _begin(self, mask: np.ndarray) -> None:
        self._episodes.begin(mask)
        self._episodes.queue(mask)

    def _send(self, levels: PyTree, mask: np.ndarray) -> None:
        for i in np.flatnonzero(mask).tolist():
            self.venv.env_method("set_wrapper_attr", NEXT, row(levels, i), indices=i)


class CurriculumCallback(BaseCallback):
    """Joins a model to the curriculum of its ``CurriculumVecEnv``.

    - Under an on-policy algorithm, the curriculum learns from each whole rollout, with the agent's
      values, advantages and TD errors. These are in the units of the environment's own rewards,
      even under ``VecNormalize``.
    - Its metrics are logged as ``curriculum/...``.
    - ``model.save`` saves it too. A loaded model's curriculum comes back when it next learns.
    """

    def __init__(self) -> None:
        super().__init__()
        self._rewards: list[np.ndarray] = []  # As the agent saw them.
        self._logged_at = 0

    def _on_training_start(self) -> None:
        env = unwrap_vec_wrapper(self.training_env, CurriculumVecEnv)
        if env is None:
            raise TypeError("CurriculumCallback needs a model whose env is in a CurriculumVecEnv")
        self._env, self._curriculum = env, env.curriculum
        self._length = self.model.n_steps if isinstance(self.model, OnPolicyAlgorithm) else 0
        if isinstance(saved := getattr(self.model, _SAVED, None), dict):
            try:
                self._curriculum.load_state_dict(saved)
            except ValueError as error:
                message = f"the model's curriculum is not this one, which starts anew: {error}"
                warnings.warn(message, stacklevel=1)
        setattr(self.model, _SAVED, _AsStateDict(self._curriculum))

    def _on_rollout_start(self) -> None:
        self._env._keep_rollouts_of(self._length)
        self._rewards.clear()

    def _on_step(self) -> bool:
        self._rewards.append(self.locals["rewards"].copy())
        return True

    def _on_rollout_end(self) -> None:
        if self._length:
            if len(self._env._episodes.steps) != self._length:
                raise RuntimeError(
                    "the environment made steps that are not the rollout's; evaluate on an "
                    "environment of its own"
                )
            drawn, played = self._env._episodes.take_rollout()
            self._curriculum.update(drawn, self._with_values(played))
        elif abs(self.num_timesteps - self._logged_at) < 1000:  # Off-policy rollouts are short.
            return
        self._logged_at = self.num_timesteps
        for name, value in self._curriculum.metrics().items():
            self.logger.record(f"curriculum/{name}", value.item())

    def _on_training_end(self) -> None:
        self._env._keep_rollouts_of(0)

    def _with_values(self, played: Trajectory) -> Trajectory:
        """Undoes GAE, since algorithms keep neither TD errors nor the values at time-outs."""
        buffer = self.model.rollout_buffer
        values, advantages = buffer.values, buffer.advantages
        following = np.pad(advantages[1:], ((0, 1), (0, 0))) * ~(
            played.terminated | played.truncated
        )
        td_errors = advantages - buffer.gamma * buffer.gae_lambda * following
        next_values = (td_errors + values - np.stack(self._rewards)) / (buffer.gamma or 1)
        unit, normalizer = 1.0, self.model.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_reward:
            unit = float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))
        return played.replace(
            value=unit * values,
            next_value=unit * next_values,
            advantage=unit * advantages,
            td_error=unit * td_errors,
        )


class _AsStateDict:
    """Is pickled as the ``state_dict`` of that moment, so that the model loads without plrjax."""

    __slots__ = ("_curriculum",)

    def __init__(self, curriculum: Stateful) -> None:
        self._curriculum = curriculum

    def __reduce__(self) -> tuple:
        return dict, (self._curriculum.state_dict(),)
