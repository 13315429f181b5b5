"""XLand-MiniGrid's environments as an ``Env``."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import checks
from plrjax._core.errors import needing
from plrjax._core.types import Key, PyTree
from plrjax.envs.actions import Discrete
from plrjax.envs.adapters.base import SuiteEnv, SuiteState, require
from plrjax.envs.adapters.wrapping import KnownWrappers, layers
from plrjax.envs.base import Env, EnvStep

NUM_CODES = 13
"""An observation's tiles and colours are integers below this."""

_WRAPPERS = KnownWrappers(
    packages=("xminigrid",),
    inner="_env",
    removed=("DmEnvAutoResetWrapper", "GymAutoResetWrapper"),
    kept=(
        "DirectionObservationWrapper",
        "RGBImgObservationWrapper",
        "RulesAndGoalsObservationWrapper",
        "Wrapper",
    ),
)


def from_xminigrid(env: Any, *, params: Any = None) -> Env:
    """Makes an ``Env`` of an XLand-MiniGrid environment. It needs the extra ``xminigrid``.

    A level is a dict with a ``"seed"`` that fixes the layout, for XLand a ``"ruleset"``, or both.
    XLand's own default ruleset has no goal. So where neither the level nor ``params`` gives one,
    the reset draws a single object, and the goal is to pick it up. An episode that the game ends
    with a reward is a success.

    Args:
        env: A registered name, such as ``"MiniGrid-DoorKey-8x8"``, or an environment.
        params: The environment's parameters. ``None`` means those that are registered with the
            name, or else ``env.default_params()``.

    Returns:
        An ``Env`` with discrete actions, a ``max_steps`` and a ``render``.
    """
    with needing("xminigrid"):
        import xminigrid

    if isinstance(env, str):
        checks.one_of("the XLand-MiniGrid environment", env, xminigrid.registered_environments())
        env, registered = xminigrid.make(env)
        params = registered if params is None else params
    require(env, "XLand-MiniGrid", "num_actions", "observation_shape", "default_params")
    params = env.default_params() if params is None else params
    lacks_goal = hasattr(params, "ruleset") and not np.any(params.ruleset.goal)
    env, _ = _WRAPPERS.unwrap(env)
    actions = Discrete(env.num_actions(params))
    return _XMiniGrid(env, actions, params.max_steps, params, lacks_goal)


@dataclasses.dataclass(frozen=True, eq=False)
class _XMiniGrid(SuiteEnv):
    params: Any
    lacks_goal: bool

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The bounds of an episode's return, unless a class of the user's may change rewards."""
        return (0.0, 1.0) if _WRAPPERS.is_unchanged(self.env) else None

    def _reset(self, key: Key, fields: dict[str, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        for name in fields:
            known = ["seed", "ruleset"] if hasattr(self.params, "ruleset") else ["seed"]
            checks.one_of("a level's field", name, known)
        if self.lacks_goal and not fields:
            task_key, key = jax.random.split(key)
            fields = {"ruleset": _pick_up(task_key, self.params.ruleset)}
        first = self.env.reset(self.params.replace(**fields), key)
        return first.observation, first, fields

    def _step(self, key: Key, inner: PyTree, settings: PyTree, action: PyTree) -> EnvStep:
        params = self.params.replace(**settings)
        after = judged = self.env.step(params, inner, action)
        ended = after.last() & (after.discount == 0)
        if not _WRAPPERS.is_unchanged(self.env) and hasattr(inner.state, "goal_encoding"):
            # A wrapper of the user's may shape the rewards, so the game itself is asked too.
            judged = layers(self.env, _WRAPPERS.inner)[-1].step(params, inner, action)
        # The game's own step need not end where a wrapper repeats or changes the action.
        reward = jnp.where(judged.discount == 0, judged.reward, after.reward)
        info = {"success": ended & (reward > 0)}
        return EnvStep(after.observation, after, after.reward, ended, after.last() & ~ended, info)

    def render(self, state: SuiteState) -> np.ndarray:
        return self.env.render(self.params.replace(render_mode="rgb_array"), state.inner)


def _pick_up(key: Key, empty: Any) -> Any:
    """Returns a ruleset with no rules, whose goal is to pick up one of 6 shapes in 6 colours."""
    from xminigrid.core.constants import Colors, Tiles
    from xminigrid.core.goals import AgentHoldGoal

    shapes = Tiles.BALL, Tiles.SQUARE, Tiles.PYRAMID, Tiles.KEY, Tiles.HEX, Tiles.STAR
    shape, colour = jax.random.randint(key, (2,), 0, len(shapes))
    tile = jnp.stack([jnp.array(shapes)[shape], Colors.RED + colour]).astype(jnp.uint8)
    return empty.replace(goal=AgentHoldGoal(tile=tile).encode(), init_tiles=tile[None])
