import numpy as np
import pytest
from hypothesis import given

from plrjax import Trajectory, add_advantages
from tests.helpers import column, rngs
from tests.reference import scoring as reference


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(0, 1, 5.5), (1, 0, 1.0), (1, 1, 1.0)]
)
def test_a_time_out_bootstraps_from_the_last_observation(terminated, truncated, target):
    trajectory = column(
        [terminated, 0], truncated=[truncated, 0], reward=[1, 7], value=[3, 2], next_value=[5, 9]
    )
    result = add_advantages(trajectory, 0.9, 0.95)
    assert result.advantage[0, 0] + 3 == pytest.approx(target)


@pytest.mark.both_platforms
@given(rng=rngs)
def test_agrees_with_the_definition(rng):
    reward, value, next_value = rng.normal(size=(3, 12, 3))
    terminated, truncated = rng.random((2, 12, 3)) < 0.15
    rates = rng.random(2).tolist()
    trajectory = Trajectory(reward, terminated, truncated, value, next_value)
    result = add_advantages(trajectory, *rates)
    expected = reference.advantages(reward, value, next_value, terminated, truncated, *rates)
    np.testing.assert_allclose([result.td_error, result.advantage], expected, atol=1e-5)


@pytest.mark.both_platforms
def test_nan_does_not_cross_an_ending():
    trajectory = column([1, 0], reward=[1, np.nan], value=[0, 0], next_value=[np.nan, 0])
    assert add_advantages(trajectory, 0.9, 0.9).advantage[0, 0] == 1


@pytest.mark.both_platforms
def test_invalid_rows_are_passed_over():
    trajectory = column(
        [0, 1, 0],
        reward=[1, np.nan, 4],
        value=[0] * 3,
        next_value=[0] * 3,
        valid=[True, False, True],
    )
    assert add_advantages(trajectory, 0.5, 1.0).advantage[:, 0].tolist() == [3, 0, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next_value": None}, "add_advantages needs trajectory.next_value"),
        (
            {"value": np.zeros((2, 1, 1))},
            r"trajectory.value must have shape \(2, 1\), got \(2, 1, 1\)",
        ),
        ({"logits": np.zeros((2, 1))}, r"logits must have shape \(2, 1, actions\)"),
        ({"reward": np.zeros(2)}, r"reward must have a non-empty shape \[T, B\]"),
    ],
)
def test_bad_fields(changes, message):
    trajectory = column([0, 1], value=[0, 0], next_value=[0, 0]).replace(**changes)
    with pytest.raises(ValueError, match=message):
        add_advantages(trajectory, 0.9, 0.9)


def test_bad_arguments():
    with pytest.raises(ValueError, match="gamma must be between 0 and 1, got 99"):
        add_advantages(column([1]), 99, 0.9)
    with pytest.raises(ValueError, match=r"success must have shape \(5,\), got \(5, 1\)"):
        Trajectory.from_episodes(np.zeros(5), success=np.zeros((5, 1)))
