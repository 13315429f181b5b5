"""Mixture and Stages."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import PLR, Box, Finite, Mixture, Stages, TaskPLR, Trajectory, Uniform, Until
from plrjax.host import Stateful
from tests.helpers import KEY, assert_drawn_from

LOW, MIDDLE, HIGH = (Box({"x": (i, i + 0.5)}) for i in range(3))
TASKS = Finite({"x": np.float32([2.0, 2.1, 2.2])})


def play(key, levels):
    return Trajectory.from_episodes(levels["x"], score=levels["x"])


def run(curriculum, count, play=play, n=4):
    def step(state, key):
        state = curriculum.scout(key, state, play)
        state, drawn = curriculum.sample(key, state, n)
        state = curriculum.update(state, drawn, play(key, drawn.levels))
        return state, (drawn, curriculum.metrics(state))

    return jax.lax.scan(step, curriculum.init(KEY, n), jax.random.split(KEY, count))


def test_parts_are_drawn_by_weight_and_give_their_own_levels():
    mixture = Mixture([Uniform(x) for x in (LOW, MIDDLE, HIGH)], weights=np.array([1, 0, 3]))
    state, drawn = jax.jit(lambda: mixture.sample(KEY, mixture.init(KEY, 4), 4000))()
    assert_drawn_from(drawn.part, [0.25, 0, 0.75])
    np.testing.assert_array_equal(np.floor(drawn.levels["x"]), drawn.part)
    counts = [mixture.metrics(state)[f"uniform_{i}/num_draws"] for i in range(3)]
    assert counts == np.bincount(drawn.part).tolist()
    assert int(state.num_draws) == 4000


def test_each_part_learns_from_its_own_draws_alone_and_the_counts_add_up():
    def faulty(key, levels):
        x = levels["x"]
        return Trajectory.from_episodes(x, score=jnp.where((x > 1) & (x < 2), jnp.nan, x))

    parts = [
        PLR(LOW, robust=True, score="given", capacity=8, replay_prob=0.5),
        PLR(MIDDLE, score="given", capacity=8),
        TaskPLR(TASKS, robust=True, score="given"),
        PLR(HIGH, robust=True, score="given", capacity=8),
    ]
    mixture = Mixture(parts, [1, 1, 1, 0], names=["low", "bad", "tasks", "idle"])
    state, (drawn, metrics) = run(mixture, 10, faulty)
    low, bad, tasks, idle = state.parts
    assert low.buffer.size == 8
    np.testing.assert_array_equal(low.buffer.scores, low.buffer.levels["x"])
    assert low.buffer.scores.max() <= 0.5
    np.testing.assert_array_equal(tasks.sampler.scores, TASKS.levels["x"])
    assert (bad.buffer.size, low.num_rejected, tasks.num_rejected) == (0, 0, 0)
    assert state.num_rejected == bad.num_rejected == (drawn.part == 1).sum() > 0
    chex.assert_trees_all_equal(idle.buffer.size, 0)
    # A batch to warm up and one in each update, and one for the three tasks.
    assert [int(x.scouted_steps) for x in (low, tasks, idle, state)] == [44, 4, 0, 48]
    assert (metrics["scouted_steps"][-1], metrics["low/size"][-1]) == (48, 8)
    kept = mixture.scored_levels(state)
    assert sorted(kept.scores[kept.present]) == sorted([*low.buffer.scores, *TASKS.levels["x"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("until", "updates"),
    [
        (Until(steps=16), 2),
        (Until(steps=17), 3),
        (Until(episodes=9), 3),
        (Until(success=0.5), 2),  # The window of 6 is not full after one.
        (Until(mean_return=0.7), 2),
        (Until(mean_return=0.71), None),
        (Until(mean_return=9, episodes=4), 1),
    ],
)
def test_a_stage_ends_as_soon_as_a_number_is_reached(until, updates):
    def two_steps(key, levels):
        reward, done = np.tile([[0.2], [0.5]], 4), np.tile([[False], [True]], 4)
        return Trajectory(reward, done, done & False, success=np.tile([1, 0], (2, 2)))

    stages = Stages([Uniform(LOW), Uniform(HIGH)], [until], window=6)
    _, (drawn, metrics) = run(stages, 5, two_steps)
    expected = np.arange(5) >= (updates or 5)
    np.testing.assert_array_equal(drawn.levels["x"] >= 2, np.tile(expected[:, None], 4))
    assert metrics["stage"][-1] == bool(updates)


def test_the_recent_return_is_the_mean_of_the_last_episodes_in_time_order():
    stages, rng = Stages([Uniform(LOW)] * 2, [Until(steps=1e9)], window=5), np.random.default_rng(0)
    state, drawn = stages.sample(KEY, stages.init(KEY, 2), 2)
    update, returns, open_returns = jax.jit(stages.update), [], np.zeros(2)
    for chance in (0.2, 0.3, 0.9, 0.1, 0.5):
        reward, done = rng.normal(size=(4, 2)), rng.random((4, 2)) < chance
        state = update(state, drawn, Trajectory(reward, done, done & False))
        for t, b in np.ndindex(4, 2):
            open_returns[b] += reward[t, b]
            if done[t, b]:
                returns.append(open_returns[b])
                open_returns[b] = 0
        metrics = stages.metrics(state)
        assert metrics["stage_episodes"] == len(returns)
        assert metrics["stage_mean_return"] == pytest.approx(np.mean(returns[-5:]), abs=1e-5)


@pytest.mark.slow
def test_only_the_present_stage_scouts_and_its_scouted_steps_count():
    robust = [PLR(x, robust=True, score="given", capacity=16, replay_prob=1.0) for x in (LOW, HIGH)]
    _, (_, metrics) = run(Stages(robust, [Until(steps=16)]), 4)
    assert metrics["stage"].tolist() == [0, 1, 1, 1]
    assert metrics["plr_1/scouted_steps"].tolist() == [0, 0, 8, 8]
    assert metrics["scouted_steps"].tolist() == [8, 8, 16, 16]


@pytest.mark.slow
def test_a_late_episode_teaches_its_own_stage_and_does_not_end_the_next():
    first = PLR(LOW, score="given", capacity=4)
    stages = Stages([first, Uniform(MIDDLE), Uniform(HIGH)], [Until(steps=1), Until(episodes=1)])
    state, drawn = stages.sample(KEY, stages.init(KEY, 1), 1)
    for done in np.array([[[False]], [[True]]]):
        state = stages.update(state, drawn, Trajectory(done * 1.0, done, ~done & done, score=done))
    assert (state.stage, state.parts[0].buffer.size, state.parts[0].buffer.scores[0]) == (1, 1, 0.5)


@pytest.mark.slow
def test_they_nest_and_work_through_stateful():
    robust = PLR(MIDDLE, robust=True, score="given", capacity=8)
    stages = Stages([Uniform(LOW), Mixture([robust, Uniform(HIGH)])], [Until(episodes=6)])
    host, seen = Stateful(stages, stages.init(KEY, 3)), []
    for _ in range(6):
        host.scout(lambda levels: play(None, levels))
        drawn = host.sample(3)
        host.update(drawn, play(None, drawn.levels))
        seen.append({*np.floor(drawn.levels["x"])})
    assert seen[0] == seen[1] == {0}
    assert set().union(*seen[2:]) == {1, 2}
    metrics = host.metrics()
    assert metrics["scouted_steps"] == metrics["mixture/plr/scouted_steps"] > 0
    other = Stateful(stages, stages.init(KEY, 3))
    other.load_state_dict(host.state_dict())
    chex.assert_trees_all_equal(other.sample(3), host.sample(3))


@pytest.mark.slow
def test_a_part_that_does_nothing_is_warned_of():
    mixture = Mixture([Uniform(LOW), PLR(HIGH, robust=True, score="given", capacity=8)])
    host = Stateful(mixture, mixture.init(KEY, 3))
    drawn = host.sample(3)
    with pytest.warns(UserWarning, match="in its part plr, scout has not been called"):  # noqa: PT031
        for _ in range(10):
            host.update(drawn, play(None, drawn.levels))


TWO = [Uniform(LOW), Uniform(HIGH)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mixture([]), "list of one or more curricula"),
        (lambda: Mixture([LOW]), r"curricula\[0\] must be a plrjax Curriculum, got Box"),
        (lambda: Mixture(TWO, [1]), "weights must be a list of 2"),
        (lambda: Mixture(TWO, [1, -1]), "weights must be finite and at least 0"),
        (lambda: Mixture(TWO, [0, 0]), "must not all be 0"),
        (lambda: Mixture(TWO, names=["a", "a"]), "2 different strings"),
        (
            lambda: Mixture([TWO[0], PLR(Box({"y": (0, 1)}))]).init(KEY, 1),
            r"uniform draws \{'x': 'float32\[\]'\} and plr draws \{'y'",
        ),
        (lambda: Stages(TWO, []), "until must be a list of 1"),
        (lambda: Stages(TWO, [100]), r"until\[0\] must be a plrjax Until"),
        (lambda: Until(), "needs one of steps"),
        (lambda: Until(success=80), "success must be between 0 and 1"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
