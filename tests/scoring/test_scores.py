import numpy as np
import pytest

from plrjax import Trajectory
from plrjax.scoring.scores import SCORES, signal
from plrjax.scoring.trajectory import checked
from tests.helpers import column
from tests.reference import scoring as reference


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in SCORES if name not in ("max_mc", "learnability")]
)
def test_agrees_with_the_reference(name):
    rng = np.random.default_rng(0)
    advantage, td_error, score = rng.normal(size=(3, 6, 2))
    logits = 3 * rng.normal(size=(6, 2, 4)) + 100
    logits[:3, :, 1] = -np.inf
    logits[0, 0] = [7, -np.inf, 7, 1]
    done = np.zeros((6, 2), bool)
    trajectory = Trajectory(
        score, done, done, advantage=advantage, td_error=td_error, logits=logits, score=score
    )
    expected = reference.signal(name, trajectory)
    np.testing.assert_allclose(signal(name, checked(trajectory)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mixed", "certain"),
    [("policy_entropy", 0.946395, 0), ("least_confidence", 0.5, 0), ("min_margin", 0.75, 0)],
)
def test_policy_scores_by_hand(name, mixed, certain):
    trajectory = column([0, 1], logits=[np.log([2, 1, 1]), [-np.inf, 4, -np.inf]])
    np.testing.assert_allclose(signal(name, checked(trajectory))[:, 0], [mixed, certain], atol=1e-6)
    assert signal(name, checked(column([1], logits=[[3.0]]))) == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("value_l1", "trajectory.advantage.*add_advantages"),
        ("one_step_td_error", "trajectory.td_error"),
        ("min_margin", "trajectory.logits"),
        ("max_mc", "trajectory.value"),
        ("given", "trajectory.score"),
    ],
)
def test_a_missing_field_is_named(name, message):
    with pytest.raises(ValueError, match=f"'{name}' needs {message}"):
        signal(name, checked(column([1])))


def test_a_score_function_of_the_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"score function must have shape \(2, 1\), got \(1,\)"):
        signal(lambda trajectory: trajectory.reward.mean(0), checked(column([0, 1])))
