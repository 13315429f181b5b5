"""Environments whose states say how they came about, so that Rewind's books can be checked."""

import dataclasses

import jax
import jax.numpy as jnp

from plrjax.envs import Discrete, EnvStep


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Keeps its own time, return and actions. Only ``rng`` of its two keys changes in an episode.

    Action 1 pays 1 on every third step, and two of them in a row end the episode from step 9 on.
    """

    max_steps: int = 24
    ballast: int = 0
    action_space = Discrete(2)

    def reset(self, key, level):
        state = {"time": jnp.int32(0), "total": jnp.float32(0), "actions": jnp.uint32(0)}
        state |= {"rng": key, "layout_key": jax.random.key_data(key)}
        state |= {"ballast": jnp.zeros(self.ballast, jnp.float32)}
        return self._observe(state), state

    def step(self, key, state, action):
        time, bit = state["time"], jnp.uint32(action)
        reward = jnp.float32(action * (time % 3 == 0))
        actions = state["actions"] | bit << jnp.uint32(time)
        state = state | {"time": time + 1, "total": state["total"] + reward, "actions": actions}
        state["rng"] = jax.random.fold_in(state["rng"], 1)
        terminated = (time >= 9) & (actions >> jnp.uint32(jnp.maximum(time - 1, 0)) == 3)
        truncated = ~terminated & (time + 1 >= self.max_steps)
        return EnvStep(self._observe(state), state, reward, terminated, truncated, {})

    def _observe(self, state):
        return jnp.array([state["time"], state["total"]], jnp.float32)


@dataclasses.dataclass(frozen=True)
class Lock:
    """Pays 1 for the one right sequence of actions, and ends at the first wrong action."""

    max_steps: int = 20
    action_space = Discrete(2)

    @property
    def code(self):
        return jnp.int32(jax.random.bernoulli(jax.random.key(7), shape=(self.max_steps,)))

    def reset(self, key, level):
        return self.observe(0), jnp.int32(0)

    def step(self, key, state, action):
        is_right = action == self.code[state]
        state = state + jnp.int32(is_right)
        won = state == self.max_steps
        return EnvStep(self.observe(state), state, won, won | ~is_right, False, {"success": won})

    def observe(self, state):
        return jax.nn.one_hot(state, self.max_steps, dtype=jnp.float32)

    def render(self, state):
        return jnp.tile(jnp.arange(self.max_steps) < state, (4, 1))


@dataclasses.dataclass(frozen=True)
class Masked:
    """Counts the forbidden actions taken. The mask, of 0 and -inf, forbids one of three in turn."""

    max_steps = 30
    action_space = Discrete(3)

    def reset(self, key, level):
        return self._observe(0), jnp.zeros(2, jnp.int32)

    def step(self, key, state, action):
        state += jnp.array([1, action == state[0] % 3], jnp.int32)
        return EnvStep(self._observe(state[0]), state, 0.0, False, state[0] >= 30, {})

    def _observe(self, time):
        mask = jnp.where(jnp.arange(3) == time % 3, -jnp.inf, 0)
        return {"time": jnp.float32(time), "action_mask": mask}


SHORT_LOCK = Lock(7)
