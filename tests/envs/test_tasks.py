"""The small bundled tasks: the hypercube, bit flipping, the continuous grid and Imagination."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings

from plrjax import ACCEL, Trajectory
from plrjax.envs import (
    BitFlipping,
    BitLevel,
    Continuous,
    ContinuousGrid,
    Discrete,
    Hypercube,
    Imagination,
    RandomBits,
)
from tests.helpers import KEY, assert_drawn_from, episode, rngs
from tests.reference import teachers as reference

KEYS = jax.random.split(KEY, 4000)
CUBE = Hypercube(num_dims=3, num_cells=3, num_irrelevant=1)
play_cube = jax.jit(CUBE.play)


@settings(max_examples=15)
@given(rngs)
def test_the_hypercube_matches_a_loop(rng):
    competence = np.int32(rng.choice([0, 73, 74, 99], (3, 3, 3), p=[0.7, 0.1, 0.15, 0.05]))
    points = np.float32(rng.uniform(-0.2, 1.2, (200, 4)).clip(0, 1))
    after, returns = play_cube(
        competence.copy(), dict(zip(CUBE.space.bounds, points.T, strict=True))
    )
    expected = [reference.hypercube_episode(competence, point[:3]) for point in points]
    np.testing.assert_allclose(returns, expected, rtol=1e-6)
    np.testing.assert_array_equal(after, competence)


def test_a_cell_at_75_unlocks_the_next_and_is_mastered_above_that():
    cube = Hypercube(num_dims=1, num_cells=2)
    competence, returns = cube.play(jnp.int32([74, 0]), {"x0": np.float32([1, 0, 1, np.nan])})
    np.testing.assert_allclose(returns, [0, 0.75, 0.01, np.nan])
    assert (cube.mastered(competence), cube.mastered(competence + 1)) == (0, 0.5)


def test_bit_flipping_by_hand():
    level = BitLevel(np.array([1, 0, 0]), np.array([1, 1, 1]))
    first, won = episode(BitFlipping(3), level, [1, 2])
    assert first.tolist() == [1, 0, 0, 1, 1, 1]
    assert won.observation[:, :3].tolist() == [[1, 1, 0], [1, 1, 1]]
    assert won.reward.tolist() == [-1, 0]
    assert won.terminated.tolist() == won.info["success"].tolist() == [False, True]
    _, lost = episode(BitFlipping(3), level, [0, 0, 1])
    assert lost.truncated.tolist() == [False, False, True]
    assert not lost.terminated.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("max_distance", "expected"),
    [(None, np.array([0, 4, 6, 4, 1]) / 15), (2, [0, 0.5, 0.5, 0, 0])],
)
def test_random_bits_have_the_stated_distances(max_distance, expected):
    levels = jax.device_get(jax.jit(jax.vmap(RandomBits(4, max_distance).sample))(KEYS))
    assert_drawn_from(levels.distance, expected)
    assert_drawn_from(levels.start @ [1, 2, 4, 8], [1 / 16] * 16)
    assert np.ptp((levels.start != levels.goal).mean(axis=0)) < 0.05


@pytest.mark.parametrize(
    ("goal", "expected"), [([1, 0, 0], [0, 0.5, 0.5]), ([1, 1, 0], [1 / 3] * 3)]
)
def test_an_edit_flips_one_bit_of_the_goal_and_never_solves_the_level(goal, expected):
    level = BitLevel(np.zeros(3, bool), np.array(goal, bool))
    edited = jax.device_get(jax.jit(jax.vmap(RandomBits(3).mutate, (0, None)))(KEYS, level))
    changed = edited.goal != level.goal
    assert (changed.sum(axis=1) == 1).all()
    assert not edited.start.any()
    assert_drawn_from(changed.argmax(axis=1), expected)


@pytest.mark.default_compiler
def test_accel_grows_the_distance():
    """The learner gains most on the levels nearest to a distance of 8."""
    accel = ACCEL(RandomBits(16, 1), score="given", capacity=16, num_edits=1)

    def play(key, levels):
        return Trajectory.from_episodes(levels.distance, score=10.0 - abs(levels.distance - 8))

    def step(state, key):
        state, drawn = accel.sample(key, accel.scout(key, state, play), 8)
        return accel.update(state, drawn, play(key, drawn.levels)), drawn.levels.distance

    distances = jax.jit(lambda: jax.lax.scan(step, accel.init(KEY, 8), KEYS[:40])[1])()
    assert distances[0].max() == 1
    assert np.median(distances[-5:]) == 8


def test_the_grid_by_hand():
    grid = ContinuousGrid(size_y=1.5, max_steps=3, reward=lambda position: position.sum())
    first, steps = episode(grid, {"size_x": 0.75}, [[0.5, 9.0], [0.5, 1.0], [-1.0, -0.25]])
    assert first.tolist() == [0, 0]
    assert steps.observation.tolist() == [[0.5, 1], [0.75, 1.5], [0, 1.25]]
    assert steps.reward.tolist() == [1.5, 2.25, 1.25]
    assert steps.truncated.tolist() == [False, False, True]
    assert not steps.terminated.any()


def test_the_grid_s_noise_and_starts():
    grid = ContinuousGrid(2000, 1000, random_start=True, noise_prob=0.3)
    run = jax.jit(jax.vmap(lambda key: episode(grid, {"sigma": 0.1}, [[0.0, 0.0]], key, False)))
    starts, steps = jax.device_get(run(KEYS))
    assert_drawn_from(np.int32(starts // 500) @ [2, 1], [1 / 8] * 8)
    moves = steps.observation[:, 0] - starts
    is_noisy = moves.any(axis=1)
    assert_drawn_from(is_noisy, [0.7, 0.3])
    assert scipy.stats.kstest(moves[is_noisy].ravel(), scipy.stats.norm(0, 0.1).cdf).pvalue > 1e-3
    assert not steps.reward.any()
    seeded = jax.vmap(lambda key: grid.reset(key, {"seed": 7})[0])(KEYS[:3])
    assert len(np.unique(seeded)) == 2


def two_members(state, action):
    return state + action + jnp.array([[-10.0], [10.0]]), jnp.array([[0.01], [4.0]])


def test_imagination_samples_one_member_a_step_and_pays_the_measure():
    env = Imagination(two_members, Continuous((1,), -1, 1), max_steps=2)
    run = jax.jit(jax.vmap(lambda key: episode(env, np.float32([5]), [[3.0], [0.0]], key, False)))
    starts, steps = jax.device_get(run(KEYS))
    moves = np.diff(steps.observation[..., 0], prepend=starts) - [1, 0]  # The action is clipped.
    assert_drawn_from((moves > 0) @ [2, 1], [0.25] * 4)
    assert scipy.stats.kstest(moves[moves > 0], scipy.stats.norm(10, 2).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(moves[moves < 0], scipy.stats.norm(-10, 0.1).cdf).pvalue > 1e-3
    np.testing.assert_allclose(steps.reward, 100, rtol=1e-5)
    assert (steps.truncated == [False, True]).all()
    assert not (steps.terminated | steps.info["non_finite"]).any()


def test_a_measure_gets_the_whole_step():
    def measure(state, action, next_state, means, variances):
        return (1000 * state + 100 * action + next_state)[0] + means.max() + variances.sum()

    _, steps = episode(Imagination(two_members, Discrete(3), 5, measure), np.float32([1]), [2])
    np.testing.assert_allclose(steps.reward, 1200 + steps.observation[0] + 13 + 4.01, rtol=1e-6)


@pytest.mark.parametrize(
    ("mean", "variance", "reward"), [(np.nan, 1, 1), (1, np.inf, 1), (1, -1, 1), (1, 1, np.nan)]
)
def test_a_bad_prediction_ends_the_episode_and_is_reported(mean, variance, reward):
    predictions = np.float32([[0], [mean]]), np.float32([[1], [variance]])
    env = Imagination(lambda *_: predictions, Discrete(1), 5, lambda *_: reward)
    step = env.step(KEY, env.reset(KEY, np.float32([3]))[1], 0)
    assert step.terminated & step.info["non_finite"]
    assert (step.reward, step.observation) == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hypercube(num_dims=12), r"num_cells \*\* num_dims must be at most"),
        (lambda: CUBE.play(CUBE.init(), {"x0": np.zeros(2)}), "lacks the dimension 'x1'"),
        (
            lambda: BitFlipping(3).reset(KEY, RandomBits(4).sample(KEY)),
            r"start must have shape \(3,",
        ),
        (lambda: BitFlipping(3).reset(KEY, {}), "must be a plrjax BitLevel"),
        (lambda: RandomBits(3, 4), "max_distance must be at most 3"),
        (lambda: ContinuousGrid(noise_prob=2), "noise_prob must be between"),
        (lambda: ContinuousGrid().reset(KEY, {"sigm": 1.0}), "did you mean 'sigma'"),
        (lambda: ContinuousGrid().reset(KEY, {"seed": 1}), "got 'seed'"),
        (lambda: episode(ContinuousGrid(reward=lambda p: p), {}, [[0, 0]]), "result of reward"),
        (lambda: Imagination(two_members, 3, 5), "action_space must be"),
        (
            lambda: episode(Imagination(lambda s, a: (s, s), Discrete(1), 5), np.ones(2), [0]),
            "members",
        ),
    ],
)
def test_bad_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
