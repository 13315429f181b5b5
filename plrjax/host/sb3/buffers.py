"""plrjax's replay buffers, as Stable-Baselines3's ``replay_buffer_class``.

The transitions stay in SB3's NumPy arrays, and plrjax's buffer holds only their row numbers.
Between a network's steps the CPU's caches are cold, and any call into JAX takes 0.4 ms. So a single
call writes the new priorities, adds the new rows, and draws several batches.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import CloudpickleWrapper, VecNormalize

from plrjax import BalancedReplay, Handle, PrioritizedReplay, Replay, ReplayState
from plrjax._core import checks
from plrjax._core.types import Key
from plrjax.host import beside_torch, padding
from plrjax.host.arrays import from_tensor
from plrjax.host.sb3.callers import calling_model
from plrjax.host.stateful import Stateful
from plrjax.replay.balanced import MODE_KEYS, mode_in

_MAX_WAITING = 1024  # The most new rows that wait to be added to plrjax's buffer.
_MAX_STALE_SHARE = 1 / 16  # Once this share of the buffer is new, batches drawn ahead are dropped.
_MAX_UNSCORED = 10  # Batches in a row that a user's own `train` may leave without priorities.
_STOCK = "stable_baselines3", "sb3_contrib"  # No `train` of these packages sets priorities.
_sign_of_reward = None  # An old pickle of a BalancedBuffer names this as its default mode.


class _Drawn(NamedTuple):
    rows: np.ndarray  # [n]
    handles: np.ndarray  # [n, 2] slots and generations.
    weights: np.ndarray  # [n, 1]


class _Buffer(ReplayBuffer):
    pos: int
    _drawn: _Drawn | None  # The last batch.

    def __init__(
        self,
        buffer_size: int,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        replay: Callable[..., Replay],
        draw_ahead: int = 16,
        **options: Any,
    ) -> None:
        names = {*options, "optimize_memory_usage"} if optimize_memory_usage else set(options)
        if refused := names & {"optimize_memory_usage", "n_steps", "num_streams", "demo_bonus"}:
            raise ValueError(f"{type(self).__name__} does not support {', '.join(sorted(refused))}")
        self._draw_ahead = checks.count("draw_ahead", draw_ahead, maximum=1024)
        beside_torch.warn_unless_on_cpu()
        self.observation_space = observation_space
        given = buffer_size, observation_space, action_space, device, n_envs
        self._storage.__init__(self, *given, handle_timeout_termination=handle_timeout_termination)
        # As in SB3, `buffer_size`, `pos` and `size` now count steps of all the environments.
        self._start(replay(self.buffer_size * n_envs, **options))

    @property
    def _storage(self) -> Any:
        """SB3's buffer class for these observations, whose methods make and fill the arrays."""
        is_dict = isinstance(self.observation_space, gymnasium.spaces.Dict)
        return DictReplayBuffer if is_dict else ReplayBuffer

    @property
    def replay(self) -> Stateful:
        """The plrjax buffer inside, as a ``Stateful``, for its metrics and its floats.

        The transition at ``[step, env]`` has the slot, and the item, ``step * n_envs + env``.
        """
        self._flush()
        return self._replay

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Stores one step of every environment, as SB3's own buffers do.

        Args:
            obs: [n_envs] the observations before the step, as an array or a dict of arrays.
            next_obs: [n_envs] the observations after the step, in the same form.
            action: [n_envs] the actions.
            reward: [n_envs] the rewards.
            done: [n_envs] whether each episode ended, by termination or at a time limit.
            infos: Each environment's ``info``, whose ``"TimeLimit.truncated"`` marks a time-out.
        """
        step = obs, next_obs, action, reward, done, infos
        new_rows = list(enumerate(self._modes(*step), self.pos * self.n_envs))
        self._storage.add(self, *step)
        self._waiting += new_rows
        if len(self._waiting) >= min(
            _MAX_WAITING, self.buffer_size * self.n_envs * _MAX_STALE_SHARE
        ):
            self._ahead.clear()
        if len(self._waiting) >= _MAX_WAITING:
            self._flush()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draws a batch of transitions.

        Args:
            batch_size: The number of transitions.
            env: The ``VecNormalize`` that normalises observations and rewards, if any.

        Returns:
            SB3's ``ReplayBufferSamples``, or for dict observations its ``DictReplayBufferSamples``,
            with tensors of [batch_size].
        """
        if not self.size():
            raise ValueError("the buffer is empty")
        if (model := calling_model("train")) is not None:
            self._check_trainer(model)
        if not self._ahead or len(self._ahead[-1].weights) != batch_size:
            self._draw(checks.count("batch_size", batch_size))
        self._drawn = self._ahead.pop()
        return self._get_samples(self._drawn.rows, env)

    def reset(self) -> None:
        """Empties the buffer."""
        super().reset()
        self._start(self._replay.config)

    def _start(self, config: Replay) -> None:
        checks.instance("the result of replay", config, Replay)
        seed = np.random.randint(2**31)  # SB3 has just seeded NumPy with the model's seed.
        self._replay = Stateful(config, config.init(np.int32(0)), seed)
        self._waiting: list[tuple[int, int]] = []  # Each new row's number and mode.
        self._ahead: list[_Drawn] = []
        self._drawn = None
        self._scored: list[tuple[np.ndarray, np.ndarray]] = []  # Handles, and their priorities.
        self._progress = 0.0  # The share of training that is done. Beta rises to 1 with it.

    def _check_trainer(self, model: BaseAlgorithm) -> None:
        """Refuses ``n_steps`` above 1. SB3 would silently train on one-step targets instead."""
        if getattr(model, "n_steps", 1) > 1:
            raise ValueError(f"{type(self).__name__} does not support n_steps above 1")

    def _modes(self, *step: Any) -> list[int]:
        return [0] * self.n_envs

    def _draw(self, n: int) -> None:
        given = self._take_pending(n * self._draw_ahead) | {"progress": np.float32(self._progress)}
        static = ("n", n), ("num_batches", self._draw_ahead)
        self._ahead = list(
            map(_Drawn, *self._replay._change("sample", _apply_and_draw, given, static))
        )

    def _flush(self) -> None:
        if self._waiting or self._scored:
            self._replay._change("update", _apply_pending, self._take_pending(1), ())

    def _take_pending(self, fewest_scored: int) -> dict[str, np.ndarray]:
        """Returns and forgets the new rows and priorities, padded with the row and slot -1."""
        waiting, scored, self._waiting, self._scored = self._waiting, self._scored, [], []
        new = np.full((padding.bucket(len(waiting)), 2), -1, np.int32)
        new[: len(waiting)] = np.reshape(waiting, (-1, 2))
        size = padding.bucket(max(sum(len(values) for _, values in scored), fewest_scored))
        handles, priorities = np.full((size, 2), -1, np.int32), np.zeros(size, np.float32)
        for whole, parts in zip((handles, priorities), zip(*scored, strict=True), strict=False):
            whole[: sum(map(len, parts))] = np.concatenate(parts)
        return {"new": new, "handles": handles, "priorities": priorities}

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        at = np.divmod(batch_inds, self.n_envs)

        def observed(store: Any) -> Any:
            if not isinstance(store, dict):
                return self.to_torch(self._normalize_obs(store[at], env), copy=False)
            found: Any = self._normalize_obs({name: x[at] for name, x in store.items()}, env)
            return {name: self.to_torch(x, copy=False) for name, x in found.items()}

        terminated = self.dones[at] * (1 - self.timeouts[at])
        rewards = self._normalize_reward(self.rewards[at][:, None], env)
        kind = ReplayBufferSamples if self._storage is ReplayBuffer else DictReplayBufferSamples
        return kind(
            observations=observed(self.observations),
            actions=self.to_torch(self.actions[at], copy=False),
            next_observations=observed(self.next_observations),
            dones=self.to_torch(terminated[:, None], copy=False),
            rewards=self.to_torch(rewards, copy=False),
        )


class PrioritizedBuffer(_Buffer):
    """A buffer that draws by the priorities which ``PrioritizedDQN`` and ``PrioritizedSAC`` set.

    For another algorithm, override its ``train``: multiply each row's loss by ``weights``, and call
    ``update_priorities``. A ``train`` that sets no priorities, such as SB3's own, is refused.

    The first arguments are those of SB3's ``ReplayBuffer``. The others come from a model's
    ``replay_buffer_kwargs``.

    Args:
        replay: The buffer's class: ``plrjax.PrioritizedReplay``, ``RankedReplay`` or
            ``UnrealReplay``.
        **options: That class's options, such as ``alpha`` and ``beta``; and ``draw_ahead``, the
            number of batches that are drawn at once, by the priorities of that moment (16).
    """

    def __init__(
        self, *given: Any, replay: Callable[..., Replay] = PrioritizedReplay, **options: Any
    ) -> None:
        checks.function("replay", replay, "capacity -> Replay, such as plrjax.RankedReplay")
        super().__init__(*given, replay=replay, **options)
        if hasattr(config := self._replay.config, "num_modes"):  # The buffer draws by mode.
            raise TypeError(f"a {type(config).__name__} keeps no priorities; use BalancedBuffer")
        self._num_unscored = 0

    @property
    def weights(self) -> torch.Tensor:
        """[batch_size, 1] the importance weights of the last batch."""
        return self.to_torch(self._last().weights, copy=False)

    def update_priorities(self, priorities: ArrayLike | torch.Tensor) -> None:
        """Sets the priorities of the last batch's transitions.

        Args:
            priorities: [batch_size] or [batch_size, 1] finite numbers from 0 up, such as the
                absolute TD errors.
        """
        values, n = np.array(from_tensor(priorities), np.float32), len(self._last().rows)
        checks.shape("priorities", values, (n,), (n, 1))
        if not 0 <= values.min() <= values.max() < np.inf:
            raise ValueError("priorities must be finite and at least 0; has the network diverged?")
        self._score(values.ravel())

    def _check_trainer(self, model: BaseAlgorithm) -> None:
        super()._check_trainer(model)
        self._num_unscored += 1
        is_stock = model.train.__module__.partition(".")[0] in _STOCK
        if is_stock or self._num_unscored > _MAX_UNSCORED:
            raise TypeError(
                f"{type(model).__name__}.train sets no priorities, so a PrioritizedBuffer's draws "
                "would be uniform. Use plrjax.host.sb3.PrioritizedDQN or PrioritizedSAC, or "
                "override train and call the buffer's update_priorities"
            )

    def _score(self, priorities: np.ndarray) -> None:
        """Queues the last batch's priorities, unchecked. A bad one raises at the next draw."""
        self._scored.append((self._last().handles, priorities))
        self._num_unscored = 0

    def _last(self) -> _Drawn:
        if self._drawn is None:
            raise RuntimeError("there is no batch yet; call sample first")
        return self._drawn


class BalancedBuffer(_Buffer):
    """A buffer that gives each mode of transition an equal share of a batch, for any ``train``.

    By default a transition's mode is the ``ground_truth_mode`` of its ``info``, or else the
    ``active_mode``. That may be any label, such as a number or a string. If ``info`` has neither
    key, pass ``mode``. No importance weights undo the balance: where one action can lead to several
    modes, the rare ones look likelier than they are.

    The first arguments are those of SB3's ``ReplayBuffer``. The others come from a model's
    ``replay_buffer_kwargs``.

    Args:
        mode: A function from ``(obs, next_obs, action, reward, done, infos)``, as ``add`` gets
            them, to an integer for each environment, from 0 to ``num_modes - 1``.
        num_modes: The most modes that there may be. A mode that is absent gets no share.
        **options: The options of ``plrjax.BalancedReplay``, and ``draw_ahead``.
    """

    def __init__(
        self,
        *given: Any,
        mode: Callable[..., ArrayLike] | None = None,
        num_modes: int = 32,
        **options: Any,
    ) -> None:
        self.mode = mode
        super().__init__(*given, replay=BalancedReplay, num_modes=num_modes, **options)

    @property
    def mode(self) -> Callable[..., ArrayLike] | None:
        """The function that gives the modes, or ``None``. It can be set, as on a loaded buffer."""
        return self._mode.var

    @mode.setter
    def mode(self, mode: Callable[..., ArrayLike] | None) -> None:
        if mode is not None:
            checks.function("mode", mode, "(obs, next_obs, action, reward, done, infos) -> modes")
        self._mode = CloudpickleWrapper(mode)  # So that a buffer with a lambda can be saved.

    @functools.cached_property
    def _numbers(self) -> dict[tuple, int]:
        """The mode number of each label from ``info``, in the order of their first appearance."""
        return {}

    def _modes(self, *step: Any) -> list[int]:
        if self.mode is None:
            return list(map(self._number, step[-1]))
        modes = np.ravel(self.mode(*step)).tolist()
        allowed = range(self._replay.config.num_modes)
        if len(modes) != self.n_envs or not all(mode in allowed for mode in modes):
            raise ValueError(
                f"mode must give {self.n_envs} integers from 0 to {allowed[-1]}, got {modes}"
            )
        return list(map(int, modes))

    def _number(self, info: dict[str, Any]) -> int:
        if (mode := mode_in(info)) is None:
            raise ValueError(
                f"BalancedBuffer needs each step's mode, and info has no {' or '.join(MODE_KEYS)}. "
                "Pass mode= in replay_buffer_kwargs, or set a loaded buffer's mode: a function "
                "(obs, next_obs, action, reward, done, infos) -> an integer for each environment"
            )
        label = tuple(np.ravel(mode).tolist())
        if label not in self._numbers and len(self._numbers) == self._replay.config.num_modes:
            raise ValueError(
                f"info has given more than {len(self._numbers)} modes, the last being {mode!r}; "
                "raise num_modes in replay_buffer_kwargs"
            )
        return self._numbers.setdefault(label, len(self._numbers))


def _apply_pending(
    config: Replay, state: ReplayState, new: Any, handles: Any, priorities: Any
) -> ReplayState:
    """Writes the new priorities, and then adds the new rows."""
    handle = Handle(handles[:, 0], handles[:, 1].astype(np.uint32))
    state = config.update(state, handle, priorities)
    return config.add(state, new[:, 0], where=new[:, 0] >= 0, mode=new[:, 1])


def _apply_and_draw(
    config: Replay,
    key: Key,
    state: ReplayState,
    progress: Any,
    n: int,
    num_batches: int,
    **pending: Any,
) -> tuple[ReplayState, tuple[jax.Array, ...]]:
    """Applies what is pending, and draws ``num_batches`` batches of n rows with their weights."""
    state, beta = (
        _apply_pending(config, state, **pending),
        config.beta + (1 - config.beta) * progress,
    )
    keys = jax.random.split(key, num_batches)
    batches = jax.vmap(lambda key: config.sample(key, state, n, beta))(keys)
    handles = batches.handle.slot, batches.handle.generation.astype(np.int32)
    return state, (batches.items, jnp.stack(handles, axis=-1), batches.weight[..., None])
