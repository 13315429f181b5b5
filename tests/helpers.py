"""Small environments, policies and assertions that several test files use."""

import dataclasses
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from hypothesis import strategies as st

from plrjax import Decision, Policy, Trajectory
from plrjax.envs import Discrete, EnvStep

KEY = jax.random.key(0)

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def column(done, **fields):
    """A trajectory of one actor. ``done`` steps are terminations."""
    done = np.array(done, bool)[:, None]
    fields = {name: np.array(values)[:, None] for name, values in fields.items()}
    defaults = {"reward": np.zeros(done.shape), "truncated": np.zeros_like(done)}
    return Trajectory(terminated=done, **(defaults | fields))


def assert_drawn_from(draws, probabilities):
    """No impossible value is drawn, and a chi-squared test finds nothing wrong with the rest."""
    probabilities = np.asarray(probabilities, np.float64)
    np.testing.assert_allclose(probabilities.sum(), 1, rtol=1e-4)
    counts = np.bincount(np.ravel(draws), minlength=len(probabilities))
    possible = probabilities > 0
    assert not counts[~possible].any()
    if possible.sum() > 1:
        expected = probabilities[possible] * counts.sum() / probabilities.sum()
        assert scipy.stats.chisquare(counts[possible], expected).pvalue > 1e-4


def assert_lowers_for_accelerators(function):
    """Lowers ``function(key)`` for CUDA and TPU, which raises if either lacks an operation.

    The program must call neither the host nor LAPACK, which only a CPU has.
    """
    flat = jax.jit(lambda key: jax.tree.leaves(function(key)))
    program = jax.export.export(flat, platforms=["cuda", "tpu"])(KEY).mlir_module()
    assert re.findall(r"custom_call @\w*(?:callback|lapack)\w*", program) == []


def draw(distribution):
    """A sample as ``action``, and the results of the other methods, from one compiled program."""

    @jax.jit
    def results(d):
        action = d.sample(KEY)
        entropies = {"entropy": d.entropy(), "estimate": d.estimate_entropy(KEY)}
        return {"action": action, "log_prob": d.log_prob(action), "mode": d.mode()} | entropies

    return types.SimpleNamespace(**jax.device_get(results(distribution)))


@dataclasses.dataclass(frozen=True)
class Countdown:
    """Lasts ``level["length"]`` steps and pays ``level["pay"]`` on the last.

    It shows its time, a random number drawn at the reset, and its pay.
    """

    times_out: bool = False
    action_space = Discrete(2)

    def reset(self, key, level):
        state = (level, jnp.int32(0), jax.random.uniform(key, dtype=jnp.float32))
        return self.observe(state), state

    def step(self, key, state, action):
        level, time, start = state
        state = (level, time + 1, start)
        done = time + 1 >= level["length"]
        terminated, truncated = done & (not self.times_out), done & self.times_out
        return (
            self.observe(state),
            state,
            jnp.where(done, level["pay"], 0),
            terminated,
            truncated,
            {},
        )

    def observe(self, state):
        level, time, start = state
        return jnp.array([time, start, level["pay"]], jnp.float32)


def countdowns(lengths, pays):
    return {"length": jnp.array(lengths, jnp.int32), "pay": jnp.array(pays, jnp.float32)}


def constant_policy(action=0, value=lambda observation: jnp.zeros(len(observation))):
    def act(key, memory, observation):
        actions = jnp.broadcast_to(action, (len(observation), *jnp.shape(action)))
        return memory, Decision(actions, value=value(observation))

    return Policy(act)


def episode(env, level, actions, key=KEY, on_host=True):
    """The first observation, and a stacked ``EnvStep`` with a row for each action."""

    @jax.jit
    def play(key, actions):
        def one(state, inputs):
            step = EnvStep(*env.step(inputs[0], state, inputs[1]))
            return step.state, step

        observation, state = env.reset(key, level)
        keys = jax.random.split(jax.random.fold_in(key, 1), len(actions))
        return observation, jax.lax.scan(one, state, (keys, actions))[1]

    result = play(key, jnp.asarray(actions))
    return jax.device_get(result) if on_host else result


def unstack(tree):
    """The rows of a stacked pytree, in NumPy."""
    tree = jax.device_get(tree)
    return [jax.tree.map(lambda x, i=i: x[i], tree) for i in range(len(jax.tree.leaves(tree)[0]))]
