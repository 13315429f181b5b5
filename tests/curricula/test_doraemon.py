import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from plrjax import DORAEMON, Box, Trajectory
from plrjax.curricula.teachers import doraemon_step as betas
from plrjax.envs import Discrete, Driven, EnvStep
from tests.helpers import KEY
from tests.reference import teachers as reference

BOX = Box({"a": (0.0, 10.0), "b": (-1.0, 1.0)})
solve = jax.jit(betas.step)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, pytest.param(4, marks=pytest.mark.default_compiler)])
@pytest.mark.parametrize(
    ("shape", "max_kl", "share"),
    [
        (100, 0.05, 1.0),  # Only the KL binds.
        (100, 0.001, 0.55),  # A KL too small for float32's closed form.
        (5, 0.1, 0.52),  # The success binds.
        (5, 0.05, 0.45),  # It is too low, and can be regained.
        (20, 0.05, 0.2),  # It cannot.
        (1.2, 0.05, 0.9),  # The uniform distribution is within reach.
    ],
)
def test_a_step_is_the_one_that_scipy_finds(size, shape, max_kl, share):
    rng = np.random.default_rng(size)
    old = np.maximum(shape * rng.uniform(0.8, 1.2, (2, size)), 1.01)
    points = rng.beta(*old, (256, size))
    z = (points - points.mean(axis=0)) / points.std(axis=0)
    hardness = z[:, 0] / 2 + (z**2).mean(axis=1)
    success = np.float32(hardness <= np.quantile(hardness, share))

    logs = betas.statistics(jnp.float32(points))
    drawn = betas.log_density(jnp.float32(old), logs)
    found, expected = solve(jnp.float32(old), logs, drawn, success, 0.5, max_kl, 400.0)
    found, best = np.float64(found), reference.doraemon_step(old, points, success, 0.5, max_kl)
    assert reference.beta_divergence(old, found) <= max_kl * 1.001
    assert reference.beta_divergence(best, found) < 0.01 * max_kl
    assert reference.beta_entropy(found) == pytest.approx(reference.beta_entropy(best), abs=2e-3)
    for shapes in (found, best):
        wanted = reference.weighted_success(shapes, old, points, success)
        assert expected == pytest.approx(wanted, abs=3e-3)


def test_first_draws_are_beta_around_the_start():
    teacher = DORAEMON(BOX, {"a": 2.5}, concentration=42)
    levels = teacher.sample(KEY, teacher.init(KEY, 1), 4000)[1].levels
    assert scipy.stats.kstest(levels["a"] / 10, scipy.stats.beta(11, 31).cdf).pvalue > 1e-3
    assert scipy.stats.kstest((levels["b"] + 1) / 2, scipy.stats.beta(21, 21).cdf).pvalue > 1e-3


@jax.jit
def taught(teacher, limit):
    def one_round(state, key):
        state, drawn = teacher.sample(key, state, 256)
        returns = jnp.float32(drawn.levels["a"] < limit)
        return teacher.update(state, drawn, Trajectory.from_episodes(returns)), None

    return jax.lax.scan(one_round, teacher.init(KEY, 256), jax.random.split(KEY, 60))[0]


@pytest.mark.slow
@pytest.mark.parametrize(("start", "limit"), [(1.0, 2.0), (5.0, 4.7), (0.0, 2.0), (5.0, 11.0)])
def test_it_widens_until_half_of_its_draws_succeed(start, limit):
    teacher = DORAEMON(BOX, {"a": start}, return_range=(0, 1))
    state = taught(teacher, limit)
    assert state.num_rounds == 60
    # At most the uniform's share, where that is over a half; and the idle dimension is uniform.
    share = scipy.stats.beta(*state.shapes[:, 0]).cdf(limit / 10)
    assert share == pytest.approx(max(0.5, min(limit / 10, 1)), abs=0.07)
    assert teacher.metrics(state)["std/b"] == pytest.approx(2 / 12**0.5, rel=0.1)


@pytest.mark.slow
def test_it_stays_where_nothing_succeeds_and_a_dimension_may_have_no_width():
    teacher = DORAEMON(Box({"a": (0.0, 10.0), "b": (3.0, 3.0)}), {"a": 5.0}, return_range=(0, 1))
    state = taught(teacher, -1.0)
    np.testing.assert_array_equal(state.shapes, teacher.init(KEY, 1).shapes)
    metrics = teacher.metrics(state)
    assert "no episode is a success" in teacher.diagnose(metrics)["stuck"]
    assert teacher.metrics(taught(teacher, 11.0))["entropy"] > -0.01


@pytest.mark.parametrize("num_rounds", [1, 20])
def test_a_late_outcome_is_weighed_by_the_round_of_its_draw(num_rounds):
    teacher, won = (
        DORAEMON(BOX, round_size=8, return_range=(0, 1)),
        Trajectory.from_episodes(jnp.ones(8)),
    )
    state, late = teacher.sample(KEY, teacher.init(KEY, 8), 8)
    for key in jax.random.split(KEY, num_rounds):
        state = teacher.update(*teacher.sample(key, state, 8), won)
    assert state.shapes.max() < 90
    state = teacher.update(state, late, won)
    wanted = scipy.stats.beta(100, 100).logpdf(BOX.to_unit(late.levels)).sum(axis=1)
    np.testing.assert_allclose(state.played.log_density, wanted, atol=2e-3)


@pytest.mark.slow
def test_long_successes_count_though_short_failures_fill_many_rounds():
    class Robot:
        """On every level, three episodes in four last 200 steps, and the others under 90."""

        action_space = Discrete(1)

        def reset(self, key, level):
            lasts, length = jax.random.uniform(key, (2,))
            return jnp.float32(0), jnp.where(lasts < 0.75, 200, jnp.int32(5 + 85 * length))

        def step(self, key, left, action):
            return EnvStep(jnp.float32(0), left - 1, jnp.float32(1), left <= 1, False, {})

    envs = Driven(Robot(), DORAEMON(BOX, return_range=(0, 200), round_size=32), update_every=8)

    def step(state, key):
        state = envs.step(key, state, jnp.zeros(2048, int)).state
        return state, envs.metrics(state)

    first = jax.jit(envs.reset, static_argnums=1)(KEY, 2048)[1]
    metrics = jax.lax.scan(step, first, jax.random.split(KEY, 3000))[1]
    assert metrics["expected_success"][-1000:].mean() == pytest.approx(0.75, abs=0.08)
    assert metrics["entropy"][-1] > -0.2


def test_of_more_outcomes_than_a_round_holds_it_keeps_early_and_late_ones():
    teacher = DORAEMON(BOX, round_size=8, return_range=(0, 1))
    state, drawn = teacher.sample(KEY, teacher.init(KEY, 64), 64)
    state = teacher.update(state, drawn, Trajectory.from_episodes(jnp.arange(64) >= 32))
    assert state.played.success.mean() == 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": {"a": 11}}, r"start\['a'\]"),
        ({"max_kl": 0}, "max_kl"),
        ({"success_rate": 1}, "success_rate"),
        ({"concentration": 1}, "concentration"),
        ({"success_return": 5, "return_range": (0, 10)}, "for scaled returns"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        DORAEMON(BOX, **options)
