"""What an adapter costs a step, and how long a run compiles, against each suite used bare.

python -m bench.speed suites [SUITE...]
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

import jax

import plrjax
from bench import timing
from plrjax import runs
from plrjax.envs.base import key_of_seed
from plrjax.runs import imports
from plrjax.runs.suites import SUITES

NUM_ACTORS, NUM_STEPS = 64, 128  # The presets'.


def bare(suite, adapter):
    """``reset(key)`` and ``step(key, state, action)`` of the package's own environment."""
    env = adapter.env

    def like_brax(key, state, action):
        state = env.step(state, action)
        return state, (state.obs, state.reward, state.done)

    def xminigrid(key, state, action):
        state = env.step(adapter.params, state, action)
        return state, (state.observation, state.reward, state.step_type, state.discount)

    def jumanji(key, state, action):
        state, after = env.step(state, action)
        return state, (after.observation, after.reward, after.step_type, after.discount)

    def craftax(key, state, action):
        observation, state, reward, done, _ = env.step(key, state, action, adapter.params)
        return state, (observation, reward, done)

    return {
        "xminigrid": (lambda key: env.reset(adapter.params, key), xminigrid),
        "jumanji": (lambda key: env.reset(key)[0], jumanji),
        "craftax": (lambda key: env.reset(key, adapter.params)[1], craftax),
    }.get(suite, (env.reset, like_brax))


def adapted(adapter, level):
    def step(key, state, action):
        step = adapter.step(key, state, action)
        return step.state, (step.observation, step.reward, step.terminated, step.truncated)

    return lambda key: adapter.reset(key, level(key))[1], step


def inputs(adapter):
    keys = jax.random.split(key_of_seed(0), (NUM_STEPS, NUM_ACTORS))
    act = jax.vmap(jax.vmap(lambda key: plrjax.envs.random_action(key, adapter.action_space)))
    return jax.block_until_ready((keys, jax.jit(act)(keys)))


def steps(step, state, keys, actions):
    return jax.lax.scan(lambda state, x: jax.vmap(step)(x[0], state, x[1]), state, (keys, actions))


def rollout(reset, step):
    """One reset and a scan of steps, with no policy and no further resets."""
    return jax.jit(lambda keys, actions: steps(step, jax.vmap(reset)(keys[0]), keys, actions))


def environment(suite):
    return imports.env(runs.preset(suite).env)


def step_costs(suite):
    adapter = environment(suite)
    given, sides = inputs(adapter), [bare(suite, adapter), adapted(adapter, lambda key: {})]
    if SUITES[suite].has_physics:
        names = "mass_scale", "gain_scale", "gravity_scale"
        sides.append(adapted(adapter, plrjax.Box(dict.fromkeys(names, (0.9, 1.1))).sample))

    def timer(reset, step):
        """The state is an argument, as in training. XLA would else fold a reset's constants."""
        arguments = jax.jit(jax.vmap(reset))(given[0][0]), *given
        compiled = jax.jit(functools.partial(steps, step)).lower(*arguments).compile()
        return lambda: timing.timed(compiled, *arguments)[0]

    return timing.medians([timer(*side) for side in sides], rounds=41)


def seconds_to_compile(suite, what):
    """Tracing is counted, and importing the suite is not. It runs in a process of its own."""
    adapter = environment(suite)
    if what != "bare":
        config = runs.preset(suite).replace(updates=1, curriculum=what)
        with tempfile.TemporaryDirectory() as folder:
            run = runs.train(config, folder, progress=False)
        return run.summary["seconds"]["compile"]
    given, began = inputs(adapter), time.perf_counter()
    rollout(*bare(suite, adapter)).lower(*given).compile()
    return time.perf_counter() - began


def in_new_process(suite, what):
    command = [sys.executable, "-m", __spec__.name, "--compile", suite, what]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main(suites):
    print(timing.machine())
    columns = "Steps a second", "Adapter", "With physics", "Bare compiles in", "Uniform", "Rewind"
    timing.heading("Suite", *columns)
    for suite in suites:
        own, *ours = step_costs(suite)
        costs = [f"{1 - own / x:+.1%}" for x in ours] + [""] * (2 - len(ours))
        times = (f"{in_new_process(suite, what):.1f} s" for what in ("bare", "uniform", "rewind"))
        timing.row(suite, f"{NUM_ACTORS * NUM_STEPS / own:,.0f}", *costs, *times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--compile"]:
        print(seconds_to_compile(*sys.argv[2:]))
    else:
        main(sys.argv[1:] or SUITES)
