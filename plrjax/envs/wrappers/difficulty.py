"""Wrappers that make a task harder, after MDP Playground (Rajan et al., arXiv 1909.07750).

Each wrapper has one *setting*: a number, or the name of a level's field, which a curriculum can
then vary. The wrapper takes that field out, and hands on the rest of the level. A level that is not
a dict goes beside the settings, as ``{"level": maze, "delay": 3}``.

At a setting of 0 the episode is exactly the wrapped environment's, for the same keys.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from plrjax._core import checks, nests, rules
from plrjax._core.arrays import positions
from plrjax._core.control import strongly_typed, when_or_masked
from plrjax._core.nodes import Node
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import Continuous, Discrete, MultiDiscrete, Simplex, random_action
from plrjax.envs.base import Env, EnvStep, check_env, fields_except, settled_reset
from plrjax.envs.wrappers import Wrapper

Setting: TypeAlias = float | str

_MAX_DELAY = 2**16


class DifficultyState(Node):
    """The wrapped environment's state, the episode's setting, and the wrapper's own memory."""

    inner: PyTree
    setting: jax.Array
    memory: PyTree = None


class _Difficulty(Wrapper):
    """A wrapper with one setting, which is a number or the name of a level's field."""

    _has_state = True
    _setting_name: ClassVar[str]  # The subclass's attribute that holds the setting.

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, DifficultyState]:
        setting = getattr(self, self._setting_name)
        value = jnp.inf if setting is None else setting
        if isinstance(setting, str):
            reads = f"{type(self).__name__} reads the field {setting!r}"
            advice = f"{reads}, so make it {{'level': level, {setting!r}: value}}"
            rest = fields_except(level, setting, advice)
            if setting not in level:
                raise ValueError(
                    f"{reads}, and its level has {list(level)}; a wrapper takes its field out of "
                    "the level, so two wrappers cannot share one"
                )
            value, level = level[setting], rest["level"] if set(rest) == {"level"} else rest
        checks.shape(f"the setting {setting!r}", value, ())
        observation, inner = self.env.reset(key, level)
        value = jnp.fmax(jnp.asarray(value, jnp.float32), 0)  # A negative or NaN field reads as 0.
        return observation, DifficultyState(inner, value)


@dataclasses.dataclass(frozen=True)
class RewardDelay(_Difficulty):
    """A wrapper that pays each reward ``delay`` steps late. An episode's last step pays the rest.

    Attributes:
        delay: A number of steps, or the name of a level's field, whose value is rounded.
        max_delay: The longest delay, to which a level's field is clipped. It may be ``None`` only
            if ``delay`` is a number.
    """

    delay: int | str
    max_delay: Annotated[int, rules.size(minimum=0, maximum=_MAX_DELAY)] | None = None

    _setting_name = "delay"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.delay, str):
            limit = _MAX_DELAY if self.max_delay is None else self.max_delay
            checks.size("delay", self.delay, minimum=0, maximum=limit)
        elif self.max_delay is None:
            raise ValueError(f"a delay from the level's field {self.delay!r} needs a max_delay")

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, DifficultyState]:
        longest = self.max_delay if isinstance(self.delay, str) else self.delay
        assert longest is not None
        observation, state = super().reset(key, level)
        delay, owed = jnp.minimum(state.setting, longest), jnp.zeros(longest + 1, jnp.float32)
        return observation, state.replace(setting=delay, memory=owed)

    def step(self, key: Key, state: DifficultyState, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state.inner, action)
        falls_due = positions(state.memory, jnp.float32) == jnp.round(state.setting)
        owed = state.memory + jnp.where(falls_due, jnp.float32(step.reward), 0)
        return step._replace(
            state=state.replace(inner=step.state, memory=jnp.pad(owed[1:], (0, 1))),
            reward=jnp.where(step.done, owed.sum(), owed[0]),
        )


@dataclasses.dataclass(frozen=True)
class RewardNoise(_Difficulty):
    """A wrapper that adds ``std * noise(key)`` to every reward.

    Attributes:
        std: The factor on the noise, or the name of a level's field that holds it. For the default
            noise this is the standard deviation.
        noise: ``key -> a number``. ``None`` is standard normal noise.
    """

    std: Setting = 1.0
    noise: Annotated[Callable[[Key], ArrayLike], rules.function("key -> noise")] | None = None

    _setting_name = "std"

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.std):
            raise TypeError("std must be a number or a field's name; give a function as noise=")
        if not isinstance(self.std, str):
            checks.non_negative("std", self.std)

    @property
    def return_range(self) -> None:
        """Always ``None``, because the noise can take a return anywhere."""
        return None

    def step(self, key: Key, state: DifficultyState, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state.inner, action)
        key = _own_key(key, state)
        drawn = _normal(key, state.setting) if self.noise is None else self.noise(key)
        checks.shape("the result of noise", drawn, ())
        noise = jnp.where(state.setting > 0, state.setting * jnp.asarray(drawn, jnp.float32), 0)
        return step._replace(state=state.replace(inner=step.state), reward=step.reward + noise)


@dataclasses.dataclass(frozen=True)
class TransitionNoise(_Difficulty):
    """A wrapper that disturbs the agent's action before the environment takes it.

    Each part of a nested action, and each element of a ``MultiDiscrete``, is disturbed on its own.

    Attributes:
        amount: A number, or the name of a level's field that holds one. For discrete actions, it is
            the probability that another action is taken, chosen uniformly. For continuous actions,
            it is the factor on the noise that is added. The action is clipped to its bounds before
            and after.
        noise: ``(key, action) -> noise``, for continuous actions. ``None`` is standard normal
            noise.
    """

    amount: Setting
    noise: Callable[[Key, jax.Array], jax.Array] | None = None

    _setting_name = "amount"

    def __post_init__(self) -> None:
        super().__post_init__()
        parts = nests.parts(self.action_space, "env.action_space")
        for label, part in parts.items():
            if isinstance(part, Simplex):
                raise TypeError(f"{label} must be discrete or Continuous to get noise, got {part}")
        is_continuous = [isinstance(part, Continuous) for part in parts.values()]
        if not isinstance(self.amount, str):
            (checks.non_negative if all(is_continuous) else checks.fraction)("amount", self.amount)
        if self.noise is not None:
            checks.function("noise", self.noise, "(key, action) -> noise")
            if not any(is_continuous):
                raise ValueError("noise is for continuous actions, and these are discrete")

    def step(self, key: Key, state: DifficultyState, action: PyTree) -> EnvStep:
        space, disturb = self.action_space, functools.partial(self._disturbed, state.setting)
        keys = nests.split(_own_key(key, state), space)
        action = nests.each(disturb, space, key=keys, action=nests.plain(action))
        step = self._inner_step(key, state.inner, action)
        return step._replace(state=state.replace(inner=step.state))

    def _disturbed(
        self,
        amount: jax.Array,
        space: Discrete | MultiDiscrete | Continuous,
        key: Key,
        action: jax.Array,
    ) -> jax.Array:
        action = jnp.asarray(action)
        if not isinstance(space, Continuous):
            n = jnp.array(space.n if isinstance(space, Discrete) else space.sizes, jnp.int32)
            coin, choice = jax.random.uniform(key, (2, *n.shape), jnp.float32)
            other = (action + 1 + (choice * jnp.float32(n - 1)).astype(jnp.int32)) % n
            return jnp.where(coin < amount, other.astype(action.dtype), action)
        noise = _normal(key, action) if self.noise is None else self.noise(key, action)
        checks.shape("the result of noise", noise, action.shape)
        # Clipped first, or an agent could escape the noise by acting far beyond the bounds.
        disturbed = (action.clip(*space.corners) + amount * noise).clip(*space.corners)
        return jnp.where(amount > 0, disturbed, action)


@dataclasses.dataclass(frozen=True, eq=False)
class IrrelevantFeatures(_Difficulty):
    """A wrapper that also shows the observation of a second, unrelated environment.

    The second environment takes random actions, and starts again whenever its episode ends. Its
    observation is flattened. If the wrapped environment's observation is a vector, these features
    are appended to it. Otherwise the result is ``{"observation": ..., "irrelevant": ...}``.

    Attributes:
        other: The second environment.
        num_features: How many of the second environment's features are shown, or the name of a
            level's field that holds this number, which is rounded. ``None`` shows all. Shapes
            cannot differ by level, so with a field all features are appended, and the hidden ones
            are 0.
        other_level: The level that ``other`` plays; by default ``{}``.
    """

    other: Env
    num_features: int | str | None = None
    other_level: PyTree = dataclasses.field(default_factory=dict)

    _setting_name = "num_features"

    # Compared by identity: the level may hold arrays, and the base class compares only `env`.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        check_env("other", self.other)
        features = jax.eval_shape(lambda: self._start_other(jax.random.key(0))[0])
        if not isinstance(self.num_features, str | None):
            checks.size("num_features", self.num_features, 0, len(features))

    def reset(self, key: Key, level: PyTree) -> tuple[PyTree, DifficultyState]:
        observation, state = super().reset(key, level)
        features, memory = self._start_other(_own_key(key, state))
        return self._joined(observation, features, state.setting), state.replace(memory=memory)

    def step(self, key: Key, state: DifficultyState, action: PyTree) -> EnvStep:
        step = self._inner_step(key, state.inner, action)
        action_key, step_key, reset_key = jax.random.split(_own_key(key, state), 3)
        other_action = random_action(action_key, self.other.action_space)
        other = EnvStep(*self.other.step(step_key, state.memory, other_action))
        going_on = nests.as_matrix(other.observation, 1)[0], strongly_typed(other.state)
        features, memory = when_or_masked(
            other.done, lambda _: self._start_other(reset_key), going_on
        )
        return step._replace(
            observation=self._joined(step.observation, features, state.setting),
            state=state.replace(inner=step.state, memory=memory),
        )

    def _start_other(self, key: Key) -> tuple[jax.Array, PyTree]:
        observation, state = settled_reset(self.other, key, self.other_level)
        return nests.as_matrix(observation, 1)[0], state

    def _joined(self, observation: PyTree, features: jax.Array, count: jax.Array) -> PyTree:
        if isinstance(self.num_features, str):
            features = jnp.where(positions(features, jnp.float32) < jnp.round(count), features, 0)
        elif self.num_features == 0:
            return observation
        else:
            features = features[: self.num_features]
        if getattr(observation, "ndim", None) == 1:
            return jnp.concatenate([observation, features])
        return {"observation": observation, "irrelevant": features}


def _normal(key: Key, like: jax.Array) -> jax.Array:
    return jax.random.normal(key, like.shape, jnp.float32)


def _own_key(key: Key, state: DifficultyState) -> Key:
    """Returns a key for the wrapper's noise. The wrapped environment keeps the original key.

    A wrapper's state has more leaves than the state inside it, so nested wrappers get different
    keys. Counting down from 2**32 avoids the keys that ``split`` gives.
    """
    return jax.random.fold_in(key, jnp.uint32(2**32 - 1 - len(jax.tree.leaves(state.inner))))
