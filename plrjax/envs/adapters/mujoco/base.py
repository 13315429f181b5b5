"""What the adapters of Brax and MuJoCo Playground share, as their environments are alike."""

import abc
import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import Continuous, clip_action
from plrjax.envs.adapters.base import SuiteEnv, as_flag, in_dtype_of
from plrjax.envs.adapters.wrapping import KnownWrappers
from plrjax.envs.base import EnvStep, joined_steps

if TYPE_CHECKING:
    from plrjax.envs.adapters.mujoco.physics import Physics

# The modules whose tasks pay from 0 to 1 a step. A subclass or a wrapper elsewhere may pay more.
_PAY_0_TO_1 = ("mujoco_playground._src.dm_control_suite.", "brax.envs.inverted_pendulum")

_WRAPPERS = KnownWrappers(
    packages=("brax", "mujoco_playground"),
    inner="env",
    removed=("AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "VmapWrapper"),
    kept=("Wrapper",),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation(SuiteEnv):
    """A Brax or Playground environment. A state's ``settings`` are the model's changed fields.

    Attributes:
        action_repeat: The number of the suite's steps in one step of the adapter. The repeats stop
            at an ending, their rewards are summed, and a success on any of them counts.
    """

    action_repeat: int

    @classmethod
    def of(cls, env: Any, length: int, repeat: int, max_steps: int | None) -> Self:
        """Returns the adapter of an environment, without the wrappers that reset, batch or count.

        Args:
            env: The suite's environment, wrapped or not.
            length: The suite's steps in an episode, unless an ``EpisodeWrapper`` says otherwise.
            repeat: The suite's steps for each action, unless an ``EpisodeWrapper`` says otherwise.
            max_steps: The time limit in actions, or ``None`` to derive it from the two above.
        """
        env, removed = _WRAPPERS.unwrap(env)
        counters = [x for x in removed if type(x).__name__ == "EpisodeWrapper"]
        settings = [(x.episode_length, x.action_repeat) for x in counters] or [(length, repeat)]
        limits, total = [], 1
        for length, repeat in settings:  # An outer wrapper repeats the inner one's repeats.
            total *= repeat
            limits.append(math.ceil(length / total))
        actions = Continuous((env.action_size,), -1.0, 1.0)  # The suites' policies end in a tanh.
        return cls(env, actions, min(limits) if max_steps is None else max_steps, total)

    @property
    def parameters(self) -> list[str]:
        """The names of the physical parameters that a level may set."""
        return self._physics.names

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The bounds of an episode's return, for the tasks whose steps pay from 0 to 1."""
        if self.max_steps is None or not type(self.env).__module__.startswith(_PAY_0_TO_1):
            return None
        return 0.0, float(self.max_steps * self.action_repeat)

    @functools.cached_property
    def _physics(self) -> "Physics":
        from plrjax.envs.adapters.mujoco.physics import Physics  # This imports MuJoCo.

        with jax.ensure_compile_time_eval():
            return Physics(*self._models())

    @abc.abstractmethod
    def _models(self) -> tuple[Any, Any, dict[str, str]]:
        """Returns the arguments of ``Physics``: the MJX model, the ``MjModel`` and ``ignored``."""

    @abc.abstractmethod
    def _changed(self, settings: dict[str, jax.Array]) -> contextlib.AbstractContextManager:
        """Returns a context within which the environment's model has these fields."""

    def _draw(self, mj_model: Any, **pose: Any) -> np.ndarray:
        """Draws a pose as the suites do, but reuses one renderer, since making one is slow."""
        import mujoco

        if "_renderer" not in vars(self):
            vars(self)["_renderer"] = mujoco.Renderer(mj_model, height=240, width=320)
            weakref.finalize(self, vars(self)["_renderer"].close)  # Before OpenGL is unloaded.
        renderer, data = vars(self)["_renderer"], mujoco.MjData(mj_model)
        for name, value in pose.items():
            setattr(data, name, np.asarray(value))
        mujoco.mj_forward(mj_model, data)
        renderer.update_scene(data, camera=0 if mj_model.ncam else -1)
        return renderer.render()

    @contextlib.contextmanager
    def _using(self, settings: dict[str, jax.Array]) -> Iterator[None]:
        changed = self._changed(settings) if settings else contextlib.nullcontext()
        # A GPU's default precision, TF32, is too coarse for a simulation.
        with jax.default_matmul_precision("highest"), changed:
            yield

    def _reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        settings = self._physics.fields(fields) if fields else {}
        with self._using(settings):
            state = self.env.reset(key)
        return state.obs, state, settings

    def _step(self, key: Key, inner: PyTree, settings: PyTree, action: PyTree) -> EnvStep:
        action = clip_action(self.action_space, action)

        def repeat(so_far: EnvStep, _: None) -> tuple[EnvStep, None]:
            before = jax.tree.map(lambda x: x, so_far.state)  # A step changes its dicts in place.
            step = jax.tree.map(in_dtype_of, _as_step(self.env.step(before, action)), so_far)
            return joined_steps(so_far, step), None

        with self._using(settings):
            if self.action_repeat == 1:
                return _as_step(self.env.step(inner, action))
            nothing = jax.tree.map(jnp.zeros_like, _as_step(inner))._replace(state=inner)
            return jax.lax.scan(repeat, nothing, length=self.action_repeat)[0]


def _as_step(state: Any) -> EnvStep:
    """Returns a suite's state as a step. A NaN or an infinity ends the episode, for no reward."""
    # Extreme physics can make a simulation diverge. One NaN would then end a whole run.
    shown = state.obs, jnp.asarray(state.reward, jnp.float32)
    diverged = ~jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(shown)]).all()
    observation, reward = jax.tree.map(lambda x: jnp.where(diverged, 0, x), shown)
    # info["time_out"] is not read as a time-out, since some environments set it when they fail.
    ended, info = as_flag(state.done) | diverged, state.metrics | {"diverged": diverged}
    return EnvStep(observation, state, reward, ended, as_flag(False), info)
