import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Decision, Policy, rollout, start
from plrjax.envs import Transformed
from plrjax.training import Evaluation, evaluate, evaluate_worst
from plrjax.training.evaluation import episode_metrics
from tests.helpers import KEY, Countdown, constant_policy, countdowns

FLAGGED = Transformed(Countdown(), success=lambda step: step.reward > 0)


@pytest.mark.slow
def test_short_episodes_do_not_count_more():
    env, policy, levels = FLAGGED, constant_policy(), countdowns([1, 9], [1, 0])
    assert evaluate(KEY, env, policy, levels, 9).metrics()["success"] == 0.5
    _, trajectory, steps = rollout(KEY, env, policy, start(KEY, env, policy, levels), 9)
    wanted = {"episodes": 10, "num_rejected": 0, "return": 0.5, "success": 0.5}
    assert episode_metrics(trajectory, steps) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("max_steps", [2, 300])
def test_without_a_flag_there_is_no_success_and_the_worst_levels_go_by_return(max_steps):
    levels = countdowns([1] * 4, [3, -1, 2, -4])
    first, worst, _ = evaluate_worst(
        KEY, Countdown(), constant_policy(), levels, max_steps, worst_share=0.75
    )
    assert np.isnan(first.success).all()
    assert worst.tolist() == [3, 1, 2]
    wanted = {"return": 0, "worst_decile_return": -4, "finished": 1, "num_rejected": 0}
    wanted |= {"lowest_return": -4, "highest_return": 3}
    wanted |= dict.fromkeys(("success", "worst_decile_success"), np.nan)
    assert first.metrics() == pytest.approx(wanted, nan_ok=True)


@pytest.mark.slow
def test_a_rollouts_metrics_make_up_no_success_and_leave_out_nan():
    env, policy, levels = Countdown(), constant_policy(), countdowns([1, 2, 2], [1, np.nan, 4])
    _, trajectory, steps = rollout(KEY, env, policy, start(KEY, env, policy, levels), 2)
    wanted = {"episodes": 4, "num_rejected": 1, "return": 2.5, "success": np.nan}
    assert episode_metrics(trajectory, steps) == pytest.approx(wanted, nan_ok=True)


@pytest.mark.slow
def test_levels_that_give_nan_or_infinity_are_counted_and_the_means_are_of_the_others():
    returns = np.float32([[np.nan, -np.inf, 50, *range(1, 11)], [np.nan] * 13])
    success = np.float32([[1, 1, np.nan, *[0, 1] * 5], [1] * 13])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        metrics = jax.jit(Evaluation.metrics)(Evaluation(returns, success, np.ones_like(returns)))
    assert metrics.pop("num_rejected").tolist() == [3, 13]
    assert metrics.pop("finished").tolist() == [1, 1]
    wanted = {"return": 5.5, "worst_decile_return": 1, "success": 0.5, "worst_decile_success": 0}
    wanted |= {"lowest_return": 1, "highest_return": 10}
    assert {name: x[0] for name, x in metrics.items()} == pytest.approx(wanted)
    assert np.isnan([x[1] for x in metrics.values()]).all()

    levels = countdowns([1] * 4, [np.nan, 3, -np.inf, 2])
    result = evaluate_worst(KEY, FLAGGED, constant_policy(), levels, 2, worst_share=0.5)
    assert result.indices.tolist() == [3, 1]


def test_each_level_gets_its_own_mean_and_unfinished_episodes_are_reported():
    levels = countdowns([1, 3, 4], [5, -2, 7])
    result = evaluate(KEY, FLAGGED, constant_policy(), levels, max_steps=3, num_episodes=2)
    assert result.episode_return.tolist() == [5, -2, 0]
    assert result.success.tolist() == [1, 0, 0]
    assert result.finished.tolist() == [1, 1, 0]


@pytest.mark.slow
def test_the_worst_decile_rounds_up():
    values = jnp.array(np.random.default_rng(0).permutation(21), float)
    metrics = Evaluation(values, values / 20, jnp.ones(21)).metrics()
    assert metrics == pytest.approx(
        {
            "return": 10,
            "lowest_return": 0,
            "highest_return": 20,
            "worst_decile_return": 1,
            "success": 0.5,
            "worst_decile_success": 0.05,
            "finished": 1,
            "num_rejected": 0,
        }
    )


@pytest.mark.slow
def test_many_levels_are_played_in_turns():
    pays = np.arange(1703)
    result = evaluate(KEY, Countdown(), constant_policy(), countdowns(1 + pays % 2, pays), 2, 5)
    np.testing.assert_allclose(result.episode_return, pays, rtol=1e-6)


class Lottery(Countdown):
    """Pays 1 with the probability ``level["pay"]``."""

    def step(self, key, state, action):
        observation, state, chance, *rest = super().step(key, state, action)
        return observation, state, jax.random.uniform(key) < chance, *rest


@pytest.mark.slow
def test_the_worst_levels_are_scored_without_the_luck_that_chose_them():
    levels = countdowns([1] * 3000, [0.5] * 3000)
    first, worst, second = evaluate_worst(
        KEY, Lottery(), constant_policy(), levels, 1, 2, worst_share=0.07
    )
    assert (len(worst), first.episode_return[worst].max()) == (210, 0)
    assert second.episode_return.mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.slow
def test_the_worst_levels_are_ordered_by_success_and_then_return():
    env = Transformed(Countdown(), success=lambda step: step.reward < 5)
    levels = countdowns([1] * 5, [3, -1, 2, -4, 9])
    result = evaluate_worst(KEY, env, constant_policy(), levels, 1, worst_share=0.5)
    assert result.indices.tolist() == [4, 3, 1]
    assert result.second_pass.episode_return.tolist() == [9, -4, -1]


def test_a_long_limit_is_kept_to_the_step_and_stops_once_all_have_ended():
    calls = []

    class Lasting:
        def reset(self, key, level):
            return level, level

        def step(self, key, state, action):
            return state - 1, state - 1, jnp.float32(1), state == 1, jnp.bool_(False), {}

    def act(key, memory, observation):
        jax.debug.callback(lambda: calls.append(1))
        return memory, Decision(observation)

    found = evaluate(KEY, Lasting(), Policy(act), jnp.array([3, 300, 601, 602]), max_steps=601)
    assert found.episode_return.tolist() == [3, 300, 601, 601]
    assert found.finished.tolist() == [1, 1, 1, 0]
    calls.clear()
    assert evaluate(KEY, Lasting(), Policy(act), jnp.array([3]), 100_000).episode_return == 3
    assert len(calls) <= 256
