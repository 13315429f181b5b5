import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from plrjax.agents import (
    Categorical,
    DiagonalGaussian,
    Distribution,
    GumbelSoftmax,
    Joint,
    MultiCategorical,
)
from tests.helpers import KEY, assert_drawn_from, draw


@pytest.mark.parametrize("n", [3, 12])
def test_categorical_agrees_with_scipy(n):
    logits = np.linspace(5, 7, n)
    logits[1] = -np.inf
    p = scipy.special.softmax(logits)
    many = Categorical(jnp.tile(logits, (5000, 1)))
    actions = many.sample(KEY)
    assert_drawn_from(actions, p)
    np.testing.assert_allclose(many.log_prob(actions), np.log(p[actions]), rtol=1e-5)
    np.testing.assert_allclose(many.entropy(), scipy.stats.entropy(p), rtol=1e-5)
    assert (many.mode() == n - 1).all()


def test_gaussian_agrees_with_scipy():
    mean, std = np.array([1.0, -2.0]), np.array([0.5, 3.0])
    many, normal = (
        DiagonalGaussian(jnp.tile(mean, (2000, 1)), jnp.log(std)),
        scipy.stats.norm(mean, std),
    )
    actions = many.sample(KEY)
    assert scipy.stats.kstest(np.ravel((actions - mean) / std), "norm").pvalue > 1e-3
    np.testing.assert_allclose(many.log_prob(actions), normal.logpdf(actions).sum(1), rtol=1e-5)
    np.testing.assert_allclose(many.entropy(), normal.entropy().sum(), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        Categorical,
        lambda x: Categorical(jnp.where(x == 0, -jnp.inf, x)),
        lambda x: DiagonalGaussian(x, x),
    ],
)
def test_values_and_gradients_stay_finite_for_huge_outputs(make):
    outputs = jnp.array([1e6, -1e6, 0.0])
    action = make(outputs).sample(KEY)
    objective = jax.value_and_grad(lambda x: make(x).log_prob(action) + make(x).entropy())
    chex.assert_tree_all_finite((action, objective(outputs)))


@pytest.mark.parametrize("sizes", [(2, 3), (3, 3)])
def test_multi_categorical_agrees_with_scipy(sizes):
    logits = np.array([0.5, -0.5, 1.0, -np.inf, 0.0, 2.0])[: sum(sizes)]
    p = np.outer(*map(scipy.special.softmax, np.split(logits, sizes[:1])))
    drawn = draw(MultiCategorical(np.tile(logits, (4000, 1)), sizes))
    pairs = np.ravel_multi_index(drawn.action.T, sizes)
    assert_drawn_from(pairs, p.ravel())
    np.testing.assert_allclose(drawn.log_prob, np.log(p.ravel()[pairs]), rtol=1e-5)
    np.testing.assert_allclose(drawn.entropy, scipy.stats.entropy(p.ravel()), rtol=1e-5)
    assert (drawn.mode == np.unravel_index(p.argmax(), sizes)).all()


def test_gumbel_softmax_of_two_weights_is_a_squashed_logistic():
    drawn = draw(GumbelSoftmax(np.tile([1.0, 0.2], (4000, 1)), 0.5))
    logistic, weights = scipy.stats.logistic(0.8 / 0.5, 1 / 0.5), drawn.action.astype(float)
    log_odds = np.log(weights[:, 0] / weights[:, 1])
    assert scipy.stats.kstest(log_odds, logistic.cdf).pvalue > 1e-3
    expected = logistic.logpdf(log_odds) - np.log(weights).sum(1)
    np.testing.assert_allclose(drawn.log_prob, expected, atol=1e-4)
    np.testing.assert_allclose(drawn.estimate, -expected, atol=1e-4)  # The key is the same.
    np.testing.assert_allclose(drawn.mode[0], scipy.special.softmax([2.0, 0.4]), rtol=1e-6)
    assert drawn.entropy is None


def test_gumbel_softmax_integrates_to_one_and_rounds_to_a_categorical():
    logits = np.array([0.3, -0.4, 1.0])
    x, y = np.meshgrid(*2 * [np.linspace(-15, 15, 151)])  # Log-ratios to the last weight.
    weights = scipy.special.softmax(np.stack([x, y, 0 * x], -1), axis=-1)
    log_density = jax.jit(GumbelSoftmax.log_prob)(GumbelSoftmax(logits, 1.5), weights)
    assert (np.exp(log_density) * weights.prod(-1)).sum() * 0.2**2 == pytest.approx(1, abs=1e-4)
    samples = jax.jit(GumbelSoftmax.sample)(GumbelSoftmax(np.tile(logits, (4000, 1)), 1.5), KEY)
    assert_drawn_from(np.argmax(samples, 1), scipy.special.softmax(logits))


class Exponential(Distribution):
    """A user's own, which gives no entropy."""

    scale: jax.Array

    def sample(self, key):
        return self.scale * jax.random.exponential(key, self.scale.shape)

    def mode(self):
        return 0 * self.scale

    def log_prob(self, action):
        return -action / self.scale - jnp.log(self.scale)


def test_a_joint_sums_over_independent_parts():
    coin, p = Categorical(np.tile(np.log([0.3, 0.7]), (4000, 1))), np.array([0.3, 0.7])
    drawn = draw(
        Joint({"coins": (coin, Joint({"b": coin})), "wait": Exponential(np.full(4000, 2.0))})
    )
    (first, second), wait = jax.tree.leaves(drawn.action["coins"]), drawn.action["wait"]
    assert_drawn_from(2 * first + second, np.outer(p, p).ravel())
    exponential = scipy.stats.expon(scale=2)
    expected = np.log(p[first] * p[second]) + exponential.logpdf(wait)
    np.testing.assert_allclose(drawn.log_prob, expected, rtol=1e-5)
    assert jax.tree.map(np.mean, drawn.mode) == {"coins": (1, {"b": 1}), "wait": 0}

    assert drawn.entropy is None
    exact = 2 * scipy.stats.entropy(p)  # Only the part that needs it is estimated.
    np.testing.assert_allclose(drawn.estimate, exact - exponential.logpdf(wait), rtol=1e-5)
    np.testing.assert_allclose(jax.jit(Joint.entropy)(Joint((coin, coin))), exact, rtol=1e-5)


ONE, TWO = Categorical(np.zeros(2)), Categorical(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultiCategorical(np.zeros(4), (2, 3)).mode(), r"logits must have shape \(5,\)"),
        (lambda: MultiCategorical(np.zeros(4), (2, 2)).log_prob(np.zeros(1)), "action must have"),
        (lambda: GumbelSoftmax(np.zeros(3)).log_prob(np.ones(1)), r"must have shape \(3,\)"),
        (lambda: Joint({"a": ONE}).log_prob({"b": 0}), r"action must be built as \{'a': \*\}"),
        (lambda: Joint((ONE, TWO)).entropy(), "parts must share their batch axes"),
    ],
)
def test_bad_shapes(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call)
