import numpy as np
import pytest
from hypothesis import given

from plrjax import n_step
from tests.helpers import rngs
from tests.reference import replay as reference


def test_a_time_out_bootstraps_from_the_last_observation_and_a_termination_does_not():
    terminated, truncated = np.zeros((2, 2, 3), bool)
    terminated[0], truncated[0] = [False, True, True], [True, False, True]
    next_values = np.array([[5.0] * 3, [2.0] * 3])  # The second row is of the next episode.
    ahead = n_step(np.ones((2, 3)), terminated, truncated, np.ones((2, 3), bool), 0.9)
    np.testing.assert_allclose(ahead.reward + ahead.discount * ahead.pick(next_values), [5.5, 1, 1])


@given(rng=rngs)
def test_agrees_with_the_reference(rng):
    terminated, truncated, ended = rng.random((3, 5, 30)) < 0.15
    rewards = np.where(ended, np.nan, rng.normal(size=(5, 30)))
    ahead = n_step(rewards, terminated, truncated, ~ended, 0.8)
    columns = zip(rewards.T, terminated.T, truncated.T, ~ended.T, strict=True)
    expected = np.transpose([reference.n_step(*column, 0.8) for column in columns])
    np.testing.assert_allclose([ahead.reward, ahead.last, ahead.discount], expected, atol=1e-5)
    np.testing.assert_array_equal(ahead.valid, ~ended[0])


def test_bad_arguments():
    yes = np.ones((2, 3), bool)
    with pytest.raises(ValueError, match=r"truncated must have shape \(2, 3\), got \(3,\)"):
        n_step(np.ones((2, 3)), yes, yes[0], yes, 0.9)
    with pytest.raises(ValueError, match=r"reward must have shape \[length, n\]"):
        n_step(np.ones(3), yes[0], yes[0], yes[0], 0.9)
    with pytest.raises(ValueError, match=r"window\['x'\] must have shape \(2, 3, ...\)"):
        n_step(np.ones((2, 3)), yes, yes, yes, 0.9).pick({"x": np.ones((1, 3))})
