import jax
import numpy as np
import pytest
from hypothesis import given

from plrjax import TaskSampler
from plrjax.sampling.transforms import TRANSFORMS, Prioritization
from tests.helpers import rngs
from tests.reference import task_sampler as reference

weights = jax.jit(Prioritization.weights)


def prioritization(*values):
    names = "score_transform temperature eps staleness_coef staleness_transform"
    return Prioritization(
        top_k=3, **dict(zip([*names.split(), "staleness_temperature"], values, strict=True))
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(rng=rngs)
def test_agrees_with_the_reference(transform, rng):
    temperatures = rng.uniform(0.1, 2, 2).tolist()
    eps, coef = rng.choice([0, 0.3, 1], 2).tolist()
    other = TRANSFORMS[TRANSFORMS.index(transform) - 1]
    config = prioritization(transform, temperatures[0], eps, coef, other, temperatures[1])
    scores = np.float32(rng.integers(-3, rng.integers(-1, 6), 12) / 2)
    staleness = np.float32(rng.integers(0, rng.integers(1, 9), 12))
    present = rng.random(12) < rng.choice([0, 0.2, 0.7, 1])
    expected = reference.weights(config, scores, staleness, present)
    actual = weights(config, scores, staleness, present, None)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(rng=rngs)
def test_stays_a_distribution_at_the_extremes(transform, rng):
    other = TRANSFORMS[TRANSFORMS.index(transform) - 1]
    config = prioritization(transform, 0.01, 0.05, float(rng.choice([0, 0.5])), other, 0.01)
    scores = np.float32(rng.choice([1e-8, 1e8, -1e8, 3e-8, 0], 12))
    present = (rng.random(12) < 0.5) | (np.arange(12) == 3)
    result = np.asarray(
        weights(config, scores, np.float32(10 ** rng.uniform(0, 12, 12)), present, None)
    )
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result[present].sum(), 1, rtol=1e-5)


@pytest.mark.parametrize("transform", ["rank", "power", "softmax"])
def test_a_temperature_that_is_annealed_to_nothing_is_greedy(transform):
    sampler = TaskSampler(4, score_transform=transform, staleness_coef=0.0)
    state = sampler.update_scores(sampler.init(), [0, 1, 2], [3.0, 2.0, 1.0])
    weights = jax.jit(lambda x: sampler.replace(temperature=x).sample_weights(state))
    for temperature in (2e-38, 1e-38, 0.0):
        assert weights(temperature).tolist() == [1, 0, 0, 0]
    assert weights(3e38).tolist() == pytest.approx([1 / 3] * 3 + [0])
