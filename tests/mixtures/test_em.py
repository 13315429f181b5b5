import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from plrjax.curricula.teachers.gmm import em
from plrjax.curricula.teachers.gmm.family import Family
from plrjax.curricula.teachers.gmm.gaussians import Gaussians, factorise
from tests.helpers import KEY, rngs
from tests.reference import teachers as reference

FAMILY, NUM_ROWS, SIZE = Family(2, 6), 250, 3
ALL = np.ones(NUM_ROWS, bool)
NOTHING = Gaussians.empty(len(FAMILY.owner), SIZE)


@functools.partial(jax.jit, static_argnames="num_restarts")
def _fit(key, rows, valid, previous, num_restarts):
    fits = em.fit(key, FAMILY, rows.T, valid, num_restarts, previous)
    return fits, em.choose(FAMILY, fits, "bic", valid.sum(), SIZE)


def fit(rows, valid=ALL, previous=NOTHING, key=KEY, num_restarts=1):
    return jax.device_get(_fit(key, np.float32(rows), valid, previous, num_restarts))


def clusters(rng, count, spread=0.02):
    """Slanted ones, at corners of the cube."""
    centres = 0.2 + 0.6 * rng.permutation(list(np.ndindex(2, 2, 2)))[:count]
    shapes = spread * (np.eye(SIZE) + rng.uniform(-0.4, 0.4, (count, SIZE, SIZE)))
    labels = np.arange(NUM_ROWS) % count
    noise = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(NUM_ROWS, SIZE)))
    return centres[labels] + noise, labels


@jax.jit
def em_step(rows, shares):
    components = Gaussians.of(rows.T, shares, len(rows))
    mixture = components.mixture
    return mixture.weights, mixture.means, mixture.covariances, components.log_joint(rows.T)


@given(rngs)
def test_a_step_matches_numpy(rng):
    rows = rng.random((40, 4)) @ (np.eye(4) + rng.uniform(-0.2, 0.2, (4, 4)))
    shares = rng.dirichlet([0.5] * 3, 40).T
    mixture = reference.maximise(rows, shares)
    expected = *mixture, reference.log_joint(rows, *mixture)
    chex.assert_trees_all_close(em_step(rows, shares), expected, rtol=1e-4, atol=2e-6)


def test_a_tight_cluster_far_from_the_origin_keeps_its_covariance():
    rng = np.random.default_rng(0)
    rows = np.float32([1, 1, 1, 1000] + rng.normal(size=(40, 4)) * [1e-4, 1e-3, 0, 0.05])
    shares = rng.dirichlet([1] * 3, 40).T
    _, _, expected = reference.maximise(np.float64(rows), shares)
    variances = np.diagonal(em_step(rows, shares)[2], axis1=1, axis2=2)
    np.testing.assert_allclose(variances, np.diagonal(expected, axis1=1, axis2=2), rtol=0.01)


def test_a_singular_matrix_whose_rounding_exceeds_the_jitter_has_a_root():
    directions = np.random.default_rng(0).normal(size=(50, 3, 1)) * [[0.3], [0.3], [1000]]
    matrices = np.float32(directions @ directions.mT)
    scales, whiteners = jax.device_get(jax.jit(factorise)(matrices))
    assert np.isfinite(whiteners).all()
    assert (np.diagonal(scales, axis1=1, axis2=2) >= 0.999e-3).all()
    np.testing.assert_allclose(scales @ scales.mT, matrices, rtol=1e-4, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 4, 5, 6])
def test_separate_clusters_are_counted_and_fitted_as_well_as_from_their_labels(count):
    rows, labels = clusters(np.random.default_rng(count), count)
    fits, best = fit(rows)
    assert (best.weights > 0).tolist() == [i < count for i in range(6)]
    expected = reference.em(rows, labels, num_steps=3)
    np.testing.assert_allclose(fits.log_likelihood[count - 2], expected, atol=1e-3)
    chosen = best.weights, best.means, best.scales @ best.scales.mT
    actual = reference.log_likelihood(rows, *(np.float64(x[:count]) for x in chosen))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.both_platforms
def test_em_separates_crossing_clusters_that_k_means_cannot():
    rng, labels = np.random.default_rng(0), np.arange(NUM_ROWS) % 2
    spreads = np.array([[0.2, 0.02, 0.05], [0.02, 0.2, 0.05]])
    rows = (
        0.5
        + np.array([[0, 0, 0], [0.1, 0, 0]])[labels]
        + spreads[labels] * rng.normal(size=(NUM_ROWS, 3))
    )
    assert fit(rows)[0].log_likelihood[0] > reference.em(rows, labels, 50) - 0.01


def test_masked_rows_are_ignored_whatever_they_hold():
    rows, labels = clusters(np.random.default_rng(0), 3)
    valid = np.arange(NUM_ROWS) >= 100
    fits, best = fit(np.where(valid[:, None], rows, np.nan), valid)
    np.testing.assert_allclose(best.weights, [1 / 3] * 3 + [0] * 3, atol=1e-5)
    expected = reference.em(rows[valid], labels[valid], num_steps=3)
    np.testing.assert_allclose(fits.log_likelihood[1], expected, atol=1e-3)


@pytest.mark.parametrize("num_distinct", [1, 2, 3])
@pytest.mark.parametrize("scale", [0, 1, 1e12])
@pytest.mark.parametrize("num_valid", [1, NUM_ROWS])
def test_degenerate_rows_give_a_proper_mixture(num_distinct, scale, num_valid):
    distinct = np.random.default_rng(0).random((num_distinct, SIZE)) * [1, 1, scale]
    rows = distinct[np.arange(NUM_ROWS) % num_distinct]
    fits, best = fit(rows, np.arange(NUM_ROWS) < num_valid)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((fits, best)))
    np.testing.assert_allclose(best.weights.sum(), 1, rtol=1e-5)
    np.testing.assert_allclose(best.weights @ best.means, rows[:num_valid].mean(axis=0), rtol=1e-4)


def test_restarts_raise_the_likelihood():
    rows, keys = np.random.default_rng(0).random((NUM_ROWS, SIZE)) ** 3, jax.random.split(KEY, 5)
    once, often = (
        np.mean([fit(rows, key=key, num_restarts=n)[0].log_likelihood for key in keys])
        for n in (1, 6)
    )
    assert often > once + 0.02


def test_a_warm_start_goes_on_from_the_last_fit_unless_a_component_has_no_rows():
    rows, labels = clusters(np.random.default_rng(0), 4)
    first, _ = fit(rows)
    again, _ = fit(rows, previous=first.components, key=jax.random.key(1))
    fresh, _ = fit(rows, key=jax.random.key(1))
    old, warm, cold = (f.components.mixture.means[FAMILY.owner == 2] for f in (first, again, fresh))
    np.testing.assert_allclose(warm, old, atol=1e-5)
    assert not np.allclose(cold, old, atol=0.1)  # The same clusters, in another order.

    moved = rows * 0.3  # All are now nearest to one old component.
    after, _ = fit(moved, previous=first.components)
    np.testing.assert_allclose(after.log_likelihood[2], reference.em(moved, labels, 3), atol=1e-3)


@pytest.mark.parametrize(
    ("criterion", "count", "expected"),
    [
        ("aic", 20, 3),
        ("aicc", 20, 2),
        ("bic", 20, 2),
        ("bic", 200, 1),
        ("aicc", 6, 1),
        ("aicc", 3, 1),
    ],
)
def test_criteria_by_hand(criterion, count, expected):
    # In one dimension, 1, 2 and 3 components have 2, 5 and 8 parameters. With 2L of 0, 14 and 21,
    # AIC is 4, -4, -5. For 20 rows AICc is 4.7, 0.3, 8.1 and BIC 6.0, 1.0, 3.0; for 200, BIC is
    # 10.6, 12.5, 21.4.
    family, blank = Family(1, 3), Gaussians.empty(6, 1)
    components = blank.replace(mixture=blank.mixture.replace(weights=jnp.ones(6)))
    fits = em.Fits(components, np.float32([0, 14, 21]) / (2 * count))
    assert (em.choose(family, fits, criterion, count, 1).weights > 0).sum() == expected
