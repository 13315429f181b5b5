import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from plrjax.agents import Categorical, DiagonalGaussian
from tests.helpers import KEY, assert_drawn_from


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
