"""The squashed Gaussian and the Beta, against SciPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from plrjax.agents import Beta, SquashedGaussian
from plrjax.agents.bounded import _EDGE, _log_normal_cdf
from tests.helpers import KEY, draw

LOW, HIGH = np.float32([-1, 2]), np.float32([3, 2.5])
WIDTH = HIGH - LOW


def test_squashed_gaussian_agrees_with_scipy():
    mean, std = np.array([0.5, -1.0]), np.array([0.3, 0.7])
    normal = scipy.stats.norm(mean, std)
    drawn = draw(SquashedGaussian(np.tile(mean, (4000, 1)), np.log(std), LOW, HIGH))
    u = np.arctanh(2 * (drawn.action.astype(float) - LOW) / WIDTH - 1)
    assert scipy.stats.kstest(normal.cdf(u).ravel(), "uniform").pvalue > 1e-3
    expected = (normal.logpdf(u) - np.log(WIDTH / 2 / np.cosh(u) ** 2)).sum(1)
    np.testing.assert_allclose(drawn.log_prob, expected, atol=1e-4)
    np.testing.assert_allclose(drawn.mode[0], LOW + WIDTH * (1 + np.tanh(mean)) / 2, rtol=1e-6)

    entropy = (normal.entropy() + np.log(WIDTH / 2)).sum()
    for one in map(scipy.stats.norm, mean, std):
        entropy += one.expect(lambda u: -2 * np.log(np.cosh(u)), lb=-20, ub=20)
    assert drawn.entropy is None
    assert scipy.stats.ttest_1samp(drawn.estimate, entropy).pvalue > 1e-3


def test_beta_agrees_with_scipy():
    a, b = np.array([2.5, 40.0]), np.array([1.5, 90.0])
    beta = scipy.stats.beta(a, b, LOW, WIDTH)
    drawn = draw(Beta(np.tile(a, (2000, 1)), np.tile(b, (2000, 1)), LOW, HIGH))
    assert scipy.stats.kstest(beta.cdf(drawn.action).ravel(), "uniform").pvalue > 1e-3
    np.testing.assert_allclose(drawn.log_prob, beta.logpdf(drawn.action).sum(1), atol=2e-4)
    np.testing.assert_allclose(drawn.entropy, beta.entropy().sum(), atol=2e-4)
    np.testing.assert_array_equal(drawn.estimate, drawn.entropy)
    np.testing.assert_allclose(drawn.mode[0], LOW + WIDTH * (a - 1) / (a + b - 2), rtol=1e-6)


def test_the_mode_of_a_beta_with_no_peak_inside():
    flat_falling_rising_hollow = Beta(np.array([1, 1, 3, 0.1]), np.array([1, 3, 0.5, 0.3]))
    np.testing.assert_allclose(jax.jit(Beta.mode)(flat_falling_rising_hollow), [0.5, 0, 1, 0.25])


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        # From narrow, to so wide or so far out that most of the mass is on an edge.
        (SquashedGaussian, [0, 1, -2, 0, 6, -50], [-3, 0, 0.5, 3, 0, 0]),
        (Beta, [1, 1, 2, 1.2, 300, 30], [1, 5, 2, 7, 100, 1]),
    ],
)
def test_densities_integrate_to_one(kind, first, second):
    inner = scipy.special.expit(np.linspace(-1, 1, 4001) * scipy.special.logit(1 - _EDGE))
    ends = -1 + 4 * np.concatenate([[0], inner, [1]])
    distribution = kind(np.float32(first), np.float32(second), -1.0, 3.0, event_ndim=0)
    log_density = jax.jit(kind.log_prob)(distribution, (ends[1:] + ends[:-1])[:, None] / 2)
    np.testing.assert_allclose(np.diff(ends) @ np.exp(log_density), 1, atol=1e-3)


def test_an_action_on_or_beyond_a_bound_has_the_mass_of_its_edge():
    squashed = SquashedGaussian(np.float32([4.0]), np.float32([1.0]), -1.0, 3.0)
    log_prob = jax.jit(SquashedGaussian.log_prob)(squashed, np.float32([[-9], [-1], [3], [9]]))
    normal, edge = scipy.stats.norm(4, np.e), np.arctanh(1 - 2 * _EDGE)
    masses = np.repeat([normal.cdf(-edge), normal.sf(edge)], 2)
    np.testing.assert_allclose(np.exp(log_prob) * 4 * _EDGE, masses, rtol=1e-4)


def test_the_normal_tail_and_its_gradient():
    z = np.float32([-1e14, -1e4, -30, -10.01, -9.99, -3, 0, 3, 1e14])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(_log_normal_cdf)))(z)
    z = z.astype(float)
    np.testing.assert_allclose(value, scipy.stats.norm.logcdf(z), rtol=1e-5, atol=1e-7)
    expected = np.sqrt(2 / np.pi) / scipy.special.erfcx(-z / np.sqrt(2))
    np.testing.assert_allclose(slope, expected, rtol=1e-4)


@pytest.mark.parametrize("kind", [SquashedGaussian, Beta])
def test_an_element_of_zero_width_adds_nothing(kind):
    @jax.jit
    def results(x):
        both, one = kind(x, x, 2.0, jnp.array([3.0, 2.0])), kind(x[:1], x[:1], 2.0, 3.0)
        action = jnp.array([2.3, 2.0])
        estimates = [d.estimate_entropy(KEY) for d in (both, one)]
        return both.mode()[1], (both.log_prob(action), one.log_prob(action[:1])), estimates

    fixed, log_probs, estimates = results(np.float32([1.5, 2.5]))
    assert fixed == 2
    chex.assert_trees_all_close(*log_probs, atol=1e-5)
    chex.assert_trees_all_close(*estimates, atol=1e-5)
