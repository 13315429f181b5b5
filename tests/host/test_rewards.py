import numpy as np
import pytest

from plrjax.host.rewards import Rewards

NAN = np.nan


def combined(*functions, weights=None, success=(), normalizes=False):
    """Each function is its [prompts, answers] rewards."""
    rewards = Rewards(list("abc")[: len(functions)], list(success), normalizes)
    weights = np.ones(len(functions)) if weights is None else np.array(weights)
    return rewards, *rewards.combine(np.stack(functions, axis=-1).astype(np.float32), weights)


def test_normalized_rewards_by_hand():
    right = [[0, 1, 1], [0, 0, 0], [1, 1, 1], [NAN, 0, 1], [NAN] * 3]
    style = [[500, 500, 500], [500, 700, 500], [500, 500, 700], [500, 500, 500], [NAN] * 3]
    by_prompt = [[1] * 3, [9] * 3, [5] * 3, [2] * 3, [NAN] * 3]  # TRL gets no gradient from it.
    _, total, success = combined(right, style, by_prompt, weights=[1, 0.5, 1], normalizes=True)
    expected = [[0, 1, 1], [0, 0.5, 0], [1, 1, 1.5], [0.5, 0, 1], [NAN] * 3]
    np.testing.assert_array_equal(total, expected)
    assert success is None


def test_a_freak_reward_does_not_change_a_functions_scale():
    _, total, _ = combined([[0, 1], [0, 1], [-1e6, 1]], normalizes=True)
    np.testing.assert_array_equal(total, [[0, 1], [0, 1], [-1e6, 1]])


def test_success_by_hand():
    *_, success = combined([[2, -1, 2, NAN]], [[1, 1, 0.5, NAN]], [[0, 0, 0, 9]], success=[0, 1])
    np.testing.assert_array_equal(success, [[1, 0, 0.5, NAN]])
    with pytest.raises(ValueError, match="success_reward a gave both 20 and 90"):
        combined([[0, 20, 90]], success=[0])
    with pytest.raises(ValueError, match="function b gave an infinite reward"):
        combined([[0, 1]], [[0, np.inf]])


@pytest.mark.parametrize(
    ("functions", "weights", "candidates"),
    [
        ([[1, 1], [0, 0]], [1, 1], []),
        ([[1, 1], [0, 1]], [1, 1], []),
        ([[0, 1], [0, 0]], [1, 1], ["a", "b"]),
        ([[0, 1], [1, 1], [1, 0]], [1, 1, 1], ["a", "c"]),
        ([[0, 1], [1, 0]], [1, 0], []),
        ([[0, 1, NAN, NAN], [NAN, NAN, 1, 0]], [1, 1], []),
    ],
)
def test_which_functions_could_mean_success(functions, weights, candidates):
    rewards, *_ = combined(*([x] for x in functions), weights=weights)
    resumed = Rewards(rewards.names, [], False)
    resumed.load_state_dict(rewards.state_dict())
    assert rewards.success_candidates() == resumed.success_candidates() == candidates
