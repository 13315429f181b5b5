"""Methods as a user would write them, outside the package."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp

import plrjax
from plrjax import runs
from plrjax.agents import Agent, AgentState
from plrjax.training import Learner


@dataclasses.dataclass(frozen=True)
class NearOptions:
    reach: float = dataclasses.field(default=2.0, metadata={"help": "the farthest 100% of goals"})
    limit: int | None = None
    label: str = "Mixed Case"
    sizes: tuple[int, ...] = (1,)


def _near(setup, options):
    return plrjax.Uniform(plrjax.Box({"distance": (1.0, options.reach)}))


Near = runs.Method(_near, {"near": NearOptions})
NEAR = plrjax.Box({"distance": (1.0, 1.5)})


def small_plr(space):
    return plrjax.PLR(space, capacity=4, score="learnability")


def seven(trajectory):
    return jnp.full_like(trajectory.reward, 7)


class Distance(plrjax.Scorer):
    factor: float = 1.0

    def score(self, memory, totals, levels):
        return memory, self.factor * levels["distance"]


@dataclasses.dataclass(frozen=True)
class FarOptions:
    factor: float = 1.0


far = runs.Method(lambda setup, options: Distance(options.factor), {"far": FarOptions})


class Hasty(Agent):
    """It walks on with a chance that grows by a fixed step, and reports no loss."""

    step: float = 0.25

    def init(self, key, observation):
        return AgentState(0.0, None, jnp.int32(0))

    def policy(self, params, greedy=False):
        def act(key, memory, observation):
            action = jax.random.uniform(key, (len(observation),)) < params
            return memory, plrjax.Decision(jnp.int32(action))

        return plrjax.Policy(act)

    def add_advantages(self, trajectory):
        return trajectory

    def update(self, key, state, trajectory, steps, progress=0.0):
        return AgentState(state.params + self.step, None, state.num_updates + 1), {}


def hasty(action_space):
    return Hasty()


class Counting(Learner):
    """A whole loop with nothing but what is required, whose state is a dict."""

    steps_per_update = 5

    def init(self, key):
        return {"chance": 0.0}

    def step(self, key, state):
        return {"chance": state["chance"] + 0.25}, {"mine/chance": state["chance"]}

    def params(self, state):
        return state["chance"]

    def policy(self, params, greedy=False):
        return Hasty().policy(params)


counting = Counting()


@dataclasses.dataclass(frozen=True)
class Odd:
    where: set = frozenset()


odd = runs.Method(_near, {"odd": Odd})
clash = runs.Method(_near, {"ppo": NearOptions})
shadow = runs.Method(_near, {"seeds": NearOptions})


@dataclasses.dataclass(frozen=True)
class PowerOptions:
    power: float = 1.0

    def __post_init__(self):
        assert self.power > 0, "it must be positive"


power = runs.Method(
    lambda setup, options: lambda t: seven(t) ** options.power, {"power": PowerOptions}
)


@dataclasses.dataclass(frozen=True)
class Unreadable:
    size: Nowhere = 1  # noqa: F821


class Stamping(Counting):
    def step(self, key, state):
        return state, {"update": state["chance"]}


class Growing(Counting):
    def step(self, key, state):
        return {"chance": jnp.zeros(2)}, {}


unreadable = runs.Method(_near, {"unreadable": Unreadable})
stamping, growing = Stamping(), Growing()


def computed(space):
    parts = [plrjax.Uniform(space), plrjax.PLR(space, min_fill=jnp.exp(-1.0))]
    return plrjax.Mixture(parts, jnp.array([1.0, 3.0]))
