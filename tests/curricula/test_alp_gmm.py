import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given

from plrjax import ALPGMM, Box, Trajectory, Uniform
from plrjax.curricula.teachers.alp_history import History
from plrjax.curricula.teachers.gmm import em
from plrjax.curricula.teachers.gmm.gaussians import GaussianMixture, Gaussians
from plrjax.envs import Hypercube
from tests.helpers import KEY, assert_drawn_from, rngs
from tests.reference import teachers as reference

BOX = Box({"fixed": (3.0, 3.0), "x": (0.0, 1000.0), "y": (-1.0, 1.0)})
TEACHER = ALPGMM(BOX, num_bootstrap=100, warm_start=True, criterion="bic")
BATCH, MANY = 1000, 20_000

add, progress = jax.jit(History.add), jax.jit(History.progress)


@given(rngs)
def test_alp_matches_a_loop_whatever_the_batches(rng):
    history, points, returns, starts = History.empty(5, 6, 2), [], [], []
    for _ in range(rng.integers(1, 12)):
        batch = (
            np.float32(rng.integers(0, 3, (12, 2)) / 2),
            np.float32(rng.random(12)),
        )  # With ties.
        where = rng.permutation(12) < rng.integers(0, 6)
        history = add(history, *batch, np.zeros(12, np.int32), where)
        starts += [len(points)] * where.sum()
        points.extend(batch[0][where])
        returns.extend(batch[1][where])
    rows = jax.device_get(progress(history))
    np.testing.assert_array_equal(rows.points[rows.valid], np.reshape(points, (-1, 2))[-5:])
    np.testing.assert_allclose(rows.alp[rows.valid], reference.alp(points, returns, starts, 6)[-5:])


def feed(state, returns, **levels):
    """Gives the teacher these outcomes in one update."""
    state, drawn = TEACHER.sample(KEY, state, BATCH)

    def padded(values):
        return np.resize(np.float32(values), BATCH)

    drawn = drawn.replace(levels=drawn.levels | {name: padded(x) for name, x in levels.items()})
    where = np.arange(BATCH) < len(returns)
    return TEACHER.update(state, drawn, Trajectory.from_episodes(padded(returns), where=where))


@pytest.mark.slow
def test_distances_are_in_the_unit_cube():
    # In the box's own units, the last task would be nearest to the first.
    state = feed(TEACHER.init(KEY, BATCH), [1, 5, 2], x=[0, 100, 0], y=[-1, 1, 1])
    rows = jax.device_get(TEACHER.progress(state))
    assert rows.alp[rows.valid].tolist() == [0, 1, 0.75]  # The returns span 4.
    assert state.history.origin[:3].tolist() == [-2] * 3


def test_fits_come_after_the_bootstrap_then_at_the_rate_and_once_a_call():
    state, rng, counts, means = TEACHER.init(KEY, BATCH), np.random.default_rng(0), [], []
    for n in (99, 1, 249, 11, 239, 1, 1000, 249, 1):
        state = feed(state, rng.random(n))
        counts.append(int(state.num_fits))
        means.append(float(state.mixture.means[0, 1]))
    assert counts == [0, 1, 1, 2, 2, 3, 4, 4, 5]
    assert (np.diff(means) != 0).tolist() == (np.diff(counts) > 0).tolist()


def test_draws_go_where_returns_change():
    state, rng = TEACHER.init(KEY, BATCH), np.random.default_rng(0)
    for n in (100, 250):
        x = rng.choice([100, 800], n) + rng.uniform(-50, 50, n)
        state = feed(state, np.where(x > 500, rng.random(n), 7), x=x)
    _, drawn = TEACHER.sample(KEY, state, MANY)
    levels, origin = jax.device_get((drawn.levels, drawn.origin))
    assert np.mean(abs(levels["x"][origin >= 0] - 800) < 100) > 0.98
    assert (levels["fixed"] == 3).all()
    metrics = TEACHER.metrics(state)
    np.testing.assert_allclose(metrics["mean_alp"], TEACHER.progress(state).alp.mean(), rtol=1e-4)


@pytest.mark.parametrize("count", [150, 250, 251, 1000])
def test_a_large_batch_is_sampled_evenly_and_so_is_its_end(count):
    history = feed(TEACHER.init(KEY, BATCH), np.arange(count)).history
    kept = np.array(history.returns)[: history.size] / count
    assert len(set(kept)) == min(count, 250)
    assert scipy.stats.kstest(kept, "uniform").statistic < 0.01
    assert scipy.stats.kstest(kept[-100:], "uniform").statistic < 0.05


def test_with_many_actors_progress_is_still_measured_against_earlier_updates():
    state, rng = TEACHER.init(KEY, BATCH), np.random.default_rng(0)
    for update in range(3):
        x = rng.uniform(0, 1000, BATCH)
        state = feed(state, np.where(x < 350, 0.1 * update, 0.1), x=x, y=0)
    points, alp, _ = jax.device_get(TEACHER.progress(state))
    np.testing.assert_allclose(alp[points[:, 1] < 0.3], 1, rtol=1e-5)  # From the usual to the best.
    assert not alp[points[:, 1] > 0.4].any()
    assert np.mean(TEACHER.sample(KEY, state, MANY)[1].levels["x"] < 350) > 0.7


def test_identical_tasks_without_progress_give_finite_draws_inside_the_box():
    state = feed(TEACHER.init(KEY, BATCH), np.ones(250), x=1000, y=0.3)
    chex.assert_tree_all_finite(jax.device_get((state, TEACHER.metrics(state))))
    _, drawn = jax.device_get(TEACHER.sample(KEY, state, MANY))
    assert 990 < drawn.levels["x"][drawn.origin >= 0].min() < drawn.levels["x"].max() == 1000
    np.testing.assert_allclose(drawn.levels["y"][drawn.origin >= 0], 0.3, atol=0.02)


def test_huge_returns_give_a_finite_mixture():
    state = feed(TEACHER.init(KEY, BATCH), np.random.default_rng(0).choice([-3e38, 0, 3e38], 250))
    assert state.num_fits == 1
    chex.assert_tree_all_finite(jax.device_get(state))


def with_mixture(alp):
    """Three components; the first is slanted, and the rest sit at corners."""
    means, scales = np.zeros((10, 4), np.float32), np.zeros((10, 4, 4), np.float32)
    means[:3, 1:3], means[:3, 3] = [[0.5, 0.5], [0, 0], [1, 1]], alp
    scales[0, 1:, 1:] = [[0.1, 0, 0], [0.03, 0.04, 0], [9, 9, 9]]
    mixture = GaussianMixture(np.float32([0.1, 0.1, 0.8] + [0] * 7), means, scales)
    return TEACHER.init(KEY, BATCH).replace(mixture=mixture, num_fits=jnp.uint32(1))


def test_a_component_is_picked_by_its_alp_and_sampled():
    _, drawn = jax.device_get(TEACHER.sample(KEY, with_mixture([3, 0, 1]), MANY))
    assert_drawn_from(drawn.origin + 1, [0.2, 0.6, 0, 0.2] + [0] * 7)
    x, y = (drawn.levels[name][drawn.origin == 0] for name in "xy")
    np.testing.assert_allclose(np.cov(x, y), [[100**2, 6], [6, 0.1**2]], rtol=0.06)
    assert scipy.stats.kstest(x, scipy.stats.norm(500, 100).cdf).pvalue > 1e-3
    assert_drawn_from(np.int32(drawn.levels["x"][drawn.origin == -1] / 100), [0.1] * 10)


def test_components_without_progress_are_picked_evenly():
    _, drawn = TEACHER.sample(KEY, with_mixture([0, 0, 0]), MANY)
    assert_drawn_from(drawn.origin + 1, [0.2] + [0.8 / 3] * 3 + [0] * 7)


def test_without_exploration_no_draw_is_uniform():
    draw = jax.jit(TEACHER.sample_without_exploration, static_argnums=2)
    assert (draw(KEY, with_mixture([0, 0, 1]), 100)["x"] == 1000).all()


def test_the_bootstrap_is_gaussian_in_the_dimensions_that_it_names():
    teacher = TEACHER.replace(bootstrap={"x": (0.0, 50.0)})
    _, drawn = jax.device_get(teacher.sample(KEY, teacher.init(KEY, BATCH), MANY))
    x, y = drawn.levels["x"], drawn.levels["y"]
    assert_drawn_from(np.int32(x > 0) + (x > 50), [0.5, 0.3413, 0.1587])  # Half are clipped.
    assert_drawn_from(np.int32((y + 1) * 2), [0.25] * 4)
    assert (drawn.origin == -2).all()


def test_under_vmap_a_step_on_which_no_lane_fits_runs_no_fit(monkeypatch):
    calls = []

    def fit(key, family, data, *_):
        jax.debug.callback(lambda: calls.append(1))
        return em.Fits(Gaussians.empty(len(family.owner), len(data)), jnp.zeros(9, "float32"))

    monkeypatch.setattr(em, "fit", fit)
    teacher = ALPGMM(BOX, fit_rate=3, history_size=1)  # No other test has these, or its trace.

    @jax.jit
    @jax.vmap
    def step(state, finished):
        state, drawn = teacher.sample(KEY, state, 1)
        return teacher.update(state, drawn, Trajectory.from_episodes([1.0], where=finished[None]))

    state, seen = jax.tree.map(lambda x: np.stack([x, x]), teacher.init(KEY, 1)), []
    for finished in ([1, 1], [1, 0], [1, 1], [0, 0], [0, 1], [1, 1]):
        state = step(state, np.array(finished, bool))
        jax.effects_barrier()
        seen.append(len(calls))
    assert seen == [0, 0, 1, 1, 2, 2]
    assert state.num_fits.tolist() == [1, 1]


def mastered(cube, curriculum, key):
    def step(carry, key):
        competence, state = carry
        state, drawn = curriculum.sample(key, state, 50)
        competence, returns = cube.play(competence, drawn.levels)
        return (
            competence,
            curriculum.update(state, drawn, Trajectory.from_episodes(returns)),
        ), None

    first = cube.init(), curriculum.init(key, 50)
    (competence, _), _ = jax.lax.scan(step, first, jax.random.split(key, 400))
    return cube.mastered(competence)


@pytest.mark.default_compiler
def test_it_masters_the_hypercube_where_uniform_draws_do_not():
    cube = Hypercube()
    run = jax.jit(functools.partial(mastered, cube))
    assert run(ALPGMM(cube.space), KEY) > 0.75
    assert run(Uniform(cube.space), KEY) < 0.06
