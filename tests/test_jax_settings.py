"""The library under the JAX settings that users turn on."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import envs, runs
from plrjax.agents import PPO, ActorCritic
from plrjax.runs.engine.experiment import Experiment
from plrjax.sampling.transforms import TRANSFORMS
from plrjax.scoring.scores import SCORES
from plrjax.training import Trainer
from tests.curricula.test_conformance import BOX, CURRICULA, FINITE, run
from tests.helpers import KEY, Countdown, constant_policy
from tests.replay.test_conformance import BUFFERS, DEMO_MODE, DEMOS, LAZY, ROWS
from tests.runs.helpers import TINY, traced


@contextlib.contextmanager
def no_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def strictly(function):
    """Traces it, which takes both platforms' routines."""
    with no_promotion():
        return jax.eval_shape(function)


MORE_CURRICULA = {
    "warm-alp-gmm": lambda x: plrjax.ALPGMM(
        BOX, warm_start=True, criterion="aicc", num_restarts=2, bootstrap={"x": (0.5, x)}
    ),
    "few-parents": lambda x: plrjax.ACCEL(BOX, num_parents=2, evict="lowest_weight_parallel"),
    "finite-forecast": lambda x: plrjax.Forecast(FINITE, return_range=(0, 1), outcome="return"),
    "scorer": lambda x: plrjax.TaskPLR(FINITE, score=plrjax.Scorer()),
    "learnability": lambda x: plrjax.TaskPLR(FINITE, score="learnability"),
}


@pytest.mark.parametrize("name", CURRICULA | MORE_CURRICULA)
def test_curricula_need_no_promotion(name):
    _, (levels, _) = strictly(lambda: run((CURRICULA | MORE_CURRICULA)[name](1.0), KEY))
    assert levels["x"].dtype == jnp.float32


@pytest.mark.slow
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_samplers_need_no_promotion(transform):
    options = {"score_transform": transform, "staleness_transform": transform}
    n = 300 if transform == "rank" else 4  # Past the sizes at which the routines change.

    def use():
        sampler, buffer = plrjax.TaskSampler(999, 2, **options), plrjax.LevelBuffer(999, **options)
        state = sampler.update_scores(sampler.init(), jnp.arange(n), jnp.ones(n))
        draws = [sampler.sample(KEY, state, n)[1]]
        for strategy in (None, "random", "sequential"):
            draws += [sampler.sample(KEY, state, n, False, jnp.zeros(999, bool), strategy)[1]]
        kept = buffer.insert(buffer.init(0), jnp.arange(n), jnp.ones(n))
        return [*draws, buffer.sample(KEY, kept, n)[1].levels]

    assert [x.shape for x in strictly(use)] == [(n,)] * 5


@pytest.mark.slow
@pytest.mark.parametrize("score", SCORES)
def test_scores_need_no_promotion(score):
    def use():
        sampler, ones, flags = plrjax.TaskSampler(5, 2, score), jnp.ones((3, 2)), jnp.eye(3, 2) > 0
        trajectory = plrjax.Trajectory(ones, flags, flags, ones, ones, success=flags, score=ones)
        trajectory = plrjax.add_advantages(trajectory.replace(logits=jnp.ones((3, 2, 4))), 0.9, 0.9)
        given = {"actors": jnp.arange(2), "where": flags[0]}
        state = sampler.update_with_rollouts(sampler.init(), jnp.arange(2), trajectory, **given)
        return sampler.after_update(state).scores

    assert strictly(use).dtype == jnp.float32


@pytest.mark.slow
@pytest.mark.parametrize("name", BUFFERS | LAZY)
def test_replay_needs_no_promotion(name):
    def use():
        replay, rows = (BUFFERS | LAZY)[name], jnp.ones(ROWS, jnp.int32)
        state = replay.init(np.int32(0), DEMOS, demo_mode=DEMO_MODE)
        state = replay.cut(replay.add(state, rows, jnp.ones(ROWS), mode=rows))
        batch = replay.sample(KEY, state, 8)
        replay.window(state, batch.handle, 2)
        replay.replace(stratified=not replay.stratified).sample(KEY, state, 8, uniform=True)
        return replay.probabilities(replay.update(state, batch.handle, batch.weight))

    assert strictly(use).dtype == jnp.float32


@pytest.mark.parametrize("kind", [plrjax.SumTree, plrjax.MinTree, plrjax.MaxTree])
def test_trees_need_no_promotion(kind):
    def use():
        tree = kind.from_values(jnp.arange(5000)).set(jnp.arange(3), jnp.ones(3))
        if kind is plrjax.SumTree:
            tree.find(jnp.ones(3)), tree.sample(KEY, 4), tree.sample(KEY, 4, stratified=True)
        return tree.reduce(), tree.reduce(1, 9), tree.reduce(jnp.arange(3), -1)

    assert [x.shape for x in strictly(use)] == [(), (), (3,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("maze", {"maze": {"encoder": "conv"}}),
        ("maze-paired", {}),
        ("multi-task", {}),
        ("multi-task", {"multi_task": {"sharing": "trunk", "task_input": True}}),
        ("bit-flipping", {"agent": "dqn", "dqn": {"normalize_observations": True}}),
    ],
)
def test_whole_updates_need_no_promotion(preset, changes):
    with no_promotion():
        _, outcome, _ = traced(Experiment(runs.preset(preset).replace(**changes)))
    assert outcome.metrics["agent/loss"].dtype == jnp.float32


@pytest.mark.slow
@pytest.mark.parametrize("continuous", ["gaussian", "squashed", "beta"])
def test_wrappers_and_distributions_need_no_promotion(continuous):
    env = envs.TransitionNoise(envs.RewardDelay(envs.RewardNoise(envs.ContinuousGrid(), 1), 2), 1)
    env = envs.FrameStack(envs.IrrelevantFeatures(env, Countdown(), "n", {"length": 2, "pay": 1.0}))
    agent = PPO(ActorCritic(env.action_space, continuous=continuous))
    trainer = Trainer(env, plrjax.Uniform(plrjax.Box({"n": (0, 3)})), agent, 4, 4)
    assert strictly(lambda: trainer.step(KEY, trainer.init(KEY))[1])["agent/loss"].shape == ()


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_a_seed_fixes_its_reset_under_any_default_generator(generator):
    env = envs.from_gymnax("CartPole-v1")
    raw = env.env.reset
    seven, eight = (raw(jax.random.key(seed), env.params)[0] for seed in (7, 8))

    @jax.jit
    def starts(seeds):
        return plrjax.start(jax.random.key(0), env, constant_policy(), {"seed": seeds}).observation

    with jax.default_prng_impl(generator):
        np.testing.assert_allclose(starts(jnp.array([7, 8])), [seven, eight], atol=1e-7)
        np.testing.assert_allclose(starts(jnp.array([8, 7])), [eight, seven], atol=1e-7)
        keys = jax.vmap(jax.random.key)(jnp.array([7, 8]))
        for seeds in (keys, jax.random.key_data(keys)):
            first, second = np.asarray(starts(seeds))
            assert first.tolist() != second.tolist()
            np.testing.assert_array_equal(starts(seeds[::-1]), [second, first])


def test_a_runs_levels_do_not_depend_on_the_default_generator():
    expected, _ = Experiment(TINY).levels
    with jax.default_prng_impl("rbg"):
        np.testing.assert_array_equal(Experiment(TINY).levels[0]["distance"], expected["distance"])
