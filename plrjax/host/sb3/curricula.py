"""A curriculum in charge of a ``VecEnv``, and the callback that shows it the agent's values."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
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
from plrjax.envs.adapters.wrapping import layers
from plrjax.envs.base import success_of
from plrjax.host import beside_torch
from plrjax.host.episodes import NEXT, Episodes, row
from plrjax.host.sb3 import wrappers
from plrjax.host.sb3.callers import calling_model
from plrjax.host.stateful import Stateful
from plrjax.saving.descriptions import check_same, describe

_SAVED = "plrjax_curriculum"  # The model's attribute that carries the curriculum in a saved file.


class CurriculumVecEnv(VecEnvWrapper):
    """A wrapper that starts each episode of a ``VecEnv`` on a level that a curriculum draws.

    A ``VecEnv`` resets within the step that ends an episode, so a level is drawn one episode ahead.
    On its own, the wrapper reports each episode's return and any success flag. Add a
    ``CurriculumCallback`` for a score that needs values, and for metrics.

    A model that has learned on this wrapper saves the curriculum with itself. When a loaded model
    starts to learn, its saved state replaces the curriculum's state, before any level is drawn.

    Args:
        venv: A ``DummyVecEnv`` or ``SubprocVecEnv`` of ``plrjax.host.gymnasium.LevelEnv``s. It may
            be wrapped only in SB3's own wrappers.
        curriculum: A curriculum, or a ``Stateful`` of one with an actor for each environment. The
            attribute of this name is always a ``Stateful``.
        seed: The seed of a curriculum that is not yet a ``Stateful``. ``None`` means the model's
            seed, or else a random one.
        success_at: Whether ``info`` must flag success on an episode's ``"last"`` step, or on
            ``"any"``.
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
        wrappers.check_within(venv)
        super().__init__(venv)
        self._takes_seed = seed is None and not isinstance(curriculum, Stateful)
        if not isinstance(curriculum, Stateful):
            checks.instance("curriculum", curriculum, Curriculum)
            seed = np.random.randint(2**31) if seed is None else seed
            curriculum = beside_torch.make_stateful(curriculum, self.num_envs, seed)
        self.curriculum, self._success_at = curriculum, success_at
        self._forget_episodes()
        self._has_stepped = False  # Whether there has been a step since the last reset.
        self._inner_normalizer, self._is_checked = unwrap_vec_normalize(venv), False

    @property
    def levels(self) -> PyTree:
        """The level of each environment's latest observation; ``None`` before ``reset``."""
        return self._episodes.levels

    def seed(self, seed: int | None = None) -> Any:
        """Seeds the environments. A model calls this with its own seed.

        The curriculum is seeded too, unless it was given a seed or has already drawn a level.

        Args:
            seed: The seed, or ``None`` to leave the choice to the ``VecEnv``.

        Returns:
            Each environment's seed, as in SB3.
        """
        if seed is not None and self._takes_seed and self._episodes.playing is None:
            seeded = beside_torch.make_stateful(self.curriculum.config, self.num_envs, seed)
            self.curriculum.load_state_dict(seeded.state_dict())
        return self.venv.seed(seed)

    def reset(self) -> Any:
        """Resets every environment, each on a level that the curriculum has drawn.

        An episode that this cuts short is not reported. In a rollout, it ends at a time-out.

        Returns:
            The [n_envs] first observations.
        """
        if self._attach(calling_model("learn")):
            self._forget_episodes()  # The levels that were waiting came from the old state.
        self._has_stepped = False
        return self._episodes.reset(np.ones(self.num_envs, bool), self.venv.reset)

    def step_wait(self) -> Any:
        """Finishes the step that ``step_async`` began, and records it for the curriculum.

        Returns:
            The observations, rewards, dones and infos of the wrapped ``VecEnv``, unchanged.
        """
        result = _, rewards, dones, infos = self.venv.step_wait()
        if self._episodes.playing is None:
            raise RuntimeError("call reset before step")
        if not self._has_stepped:  # A model that is loaded with force_reset=False does not reset.
            self._has_stepped = True
            self._attach(calling_model("learn"))
        if len(self._episodes.steps) >= self._rollout_length:  # No callback takes the steps.
            self._keep_rollouts_of(0)
        if self._episodes.report and not self._is_checked:
            self._episodes.check_can_report("an on-policy algorithm and a CurriculumCallback")
            self._is_checked = True
        if self._inner_normalizer is not None:
            rewards = self._inner_normalizer.get_original_reward()
        dones = np.asarray(dones, bool)
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        found = list(map(success_of, infos))
        is_flagged = np.array([x is not None for x in found])
        flags = np.array([0 if x is None else x for x in found], float), is_flagged
        self._episodes.record(rewards, dones & ~truncated, truncated, flags, np.ones_like(dones))
        self._last_rewards = result[1].copy()
        return result

    def _forget_episodes(self) -> None:
        given = self.curriculum, self.num_envs, self._send, True, self._success_at
        self._episodes, self._rollout_length = Episodes(*given, resets_in_step=True), 0

    def _attach(self, model: BaseAlgorithm | None) -> bool:
        """Makes a model save this curriculum. Returns whether the model brought a saved state."""
        if model is None or self not in layers(model.env, "venv", VecEnvWrapper):
            return False
        saved = getattr(model, _SAVED, None)
        is_restored = isinstance(saved, dict) and self._restore(saved)
        setattr(model, _SAVED, _AsStateDict(self.curriculum))
        return is_restored

    def _restore(self, saved: dict[str, Any]) -> bool:
        """Loads a saved state. That of another config warns, and one that should fit raises."""
        try:
            self.curriculum.load_state_dict(saved)
        except ValueError as error:
            if self._is_config_of(saved):
                raise ValueError(
                    f"the model's curriculum does not fit: {error}. Use as many environments as it "
                    f"was saved with, or load with custom_objects={{{_SAVED!r}: None}} to drop it"
                ) from error
            message = f"the model's curriculum is not this one, so this one starts anew: {error}"
            warnings.warn(message, stacklevel=1)
            return False
        return True

    def _is_config_of(self, saved: dict[str, Any]) -> bool:
        try:
            check_same(saved["config"], describe(self.curriculum.config), saved["format_version"])
        except ValueError:
            return False
        return True

    def _keep_rollouts_of(self, length: int) -> None:
        """Keeps this many steps for the callback. With 0, each episode is reported instead."""
        self._rollout_length, self._episodes.report = length, not length
        self._episodes.steps.clear()

    def _send(self, levels: PyTree, mask: np.ndarray) -> None:
        for i in np.flatnonzero(mask).tolist():
            self.venv.env_method("set_wrapper_attr", NEXT, row(levels, i), indices=i)


class CurriculumCallback(BaseCallback):
    """A callback that connects a model to the curriculum of its ``CurriculumVecEnv``.

    - Under an on-policy algorithm, the curriculum learns from each whole rollout, with the agent's
      values, advantages and TD errors. These are in the units of the environment's own rewards,
      even under ``VecNormalize``.
    - The curriculum's metrics are logged as ``curriculum/...``.
    """

    def __init__(self) -> None:
        super().__init__()
        self._rewards: list[np.ndarray] = []  # The rollout's rewards, as the agent saw them.
        self._logged_at = 0

    def _on_training_start(self) -> None:
        env = unwrap_vec_wrapper(self.training_env, CurriculumVecEnv)
        if env is None:
            raise TypeError("CurriculumCallback needs a model whose env is in a CurriculumVecEnv")
        self._env, self._curriculum = env, env.curriculum
        self._length = self.model.n_steps if isinstance(self.model, OnPolicyAlgorithm) else 0
        env._attach(self.model)
        *around, _ = layers(self.training_env, "venv", VecEnvWrapper)
        self._unknown = wrappers.unknown([x for x in around if x is not env])

    def _on_rollout_start(self) -> None:
        self._env._keep_rollouts_of(self._length)
        self._rewards.clear()

    def _on_step(self) -> bool:
        self._rewards.append(self.locals["rewards"].copy())
        if self._length and self._unknown:
            self._check_rewards()
        return True

    def _check_rewards(self) -> None:
        """Refuses any wrapper but ``VecNormalize`` that changes the rewards, and so the values."""
        expected, normalizer = self._env._last_rewards, self.model.get_vec_normalize_env()
        if normalizer is not None and self._env._inner_normalizer is None:
            expected = normalizer.normalize_reward(expected)
        if not np.allclose(self._rewards[-1], expected, atol=0, equal_nan=True):
            raise TypeError(
                f"{' or '.join(self._unknown)} changes the rewards, so the agent's values are not "
                "in the curriculum's units. Change them in each environment, within its LevelEnv; "
                "or leave out the CurriculumCallback"
            )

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
        """Adds the agent's values, advantages and TD errors to a trajectory.

        SB3 keeps neither TD errors nor the values at time-outs, so both are recovered by undoing
        GAE.
        """
        buffer = self.model.rollout_buffer
        values, advantages = buffer.values, buffer.advantages
        done = played.terminated | played.truncated
        following = np.pad(advantages[1:], ((0, 1), (0, 0))) * ~done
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
    """A stand-in that pickles as the current ``state_dict``, so a model loads without plrjax."""

    __slots__ = ("_curriculum",)

    def __init__(self, curriculum: Stateful) -> None:
        self._curriculum = curriculum

    def __reduce__(self) -> tuple:
        return dict, (self._curriculum.state_dict(),)
