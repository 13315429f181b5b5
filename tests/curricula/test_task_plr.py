import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

from plrjax import Finite, TaskPLR, TaskTicket, Trajectory, rollout, start
from tests.helpers import (
    KEY,
    Countdown,
    assert_drawn_from,
    column,
    constant_policy,
    countdowns,
    rngs,
)
from tests.reference.task_sampler import Scorer, random_rollout

PLAIN = TaskPLR(Finite(jnp.arange(10)), score="given")
ROBUST = PLAIN.replace(robust=True)


def ticket(tasks, serials):
    tasks = jnp.array(tasks)
    return TaskTicket(tasks, jnp.array(serials, jnp.uint32), tasks >= 0, tasks)


@jax.jit
def scout(curriculum, state, scores, ends=True):
    """Each task scores ``scores[task]`` on both of two steps."""

    def play(key, tasks):
        score = jnp.stack([scores[tasks]] * 2)
        done = jnp.full(score.shape, ends)
        return Trajectory(jnp.zeros_like(score), done, done & False, score=score)

    return curriculum.scout(KEY, state, play)


@pytest.mark.slow
@pytest.mark.parametrize("score", ["given", "max_mc", "learnability"])
@settings(max_examples=15)
@given(rng=rngs)
def test_stacked_tickets_agree_with_the_reference(score, rng):
    curriculum = PLAIN.replace(score=score, alpha=0.5, return_range=(-1, 2))
    state, reference = curriculum.init(KEY, 4), Scorer(curriculum, score, 10, 4, drop_stubs=True)
    serials = 100 * np.arange(4)[None]
    task_of_draw = rng.integers(0, rng.choice([2, 10]), 500)
    for _ in range(5):
        trajectory = Trajectory(**random_rollout(rng, 8, 4, rng.choice([0.02, 0.4])))
        serials = serials[-1] + np.cumsum(rng.random((8, 4)) < 0.1, axis=0)
        state = curriculum.update(state, ticket(task_of_draw[serials], serials), trajectory)
        reference.update(task_of_draw[serials], serials, trajectory, np.ones((8, 4), bool))
        np.testing.assert_allclose(state.sampler.scores, reference.scores, atol=1e-4)
        np.testing.assert_array_equal(state.sampler.unseen, reference.unseen)
        assert state.num_rejected == reference.num_rejected


@pytest.mark.parametrize("next_task", [0, 1])
def test_a_stub_does_not_overwrite_a_whole_episode(next_task):
    state = PLAIN.update(PLAIN.init(KEY, 1), ticket([0], [1]), column([1, 0, 0], score=[5, 0, 0]))
    state = PLAIN.update(state, ticket([next_task], [2]), column([0, 0, 0], score=[1, 1, 1]))
    assert state.sampler.scores[0] == 5
    assert state.sampler.partial_steps[0] == 3


def test_an_episode_may_outlast_a_rollout():
    state = PLAIN.update(PLAIN.init(KEY, 1), ticket([0], [1]), column([0, 0, 0], score=[1, 1, 1]))
    ended = PLAIN.update(state, ticket([0], [1]), column([1, 0, 0], score=[9, 0, 0]))
    assert ended.sampler.scores[0] == 3
    abandoned = PLAIN.update(state, ticket([0], [2]), column([0, 0, 0], score=[9, 9, 9]))
    assert (abandoned.sampler.scores[0], abandoned.sampler.unseen[0]) == (1, False)


def test_a_masked_row_earns_no_credit():
    state, drawn = PLAIN.sample(KEY, PLAIN.init(KEY, 1), 1, where=[False])
    state = PLAIN.update(state, drawn, column([1, 0, 0], score=[5, 0, 0]))
    assert state.sampler.unseen.all()
    assert state.num_rejected == 0


def test_every_episode_of_a_rollout_is_on_the_drawn_level():
    curriculum = TaskPLR(Finite(countdowns([2, 3, 3], [1, 100, 100])), score="max_mc")
    env, policy = Countdown(), constant_policy()
    actors = start(KEY, env, policy, curriculum.space[jnp.array([0])])
    _, trajectory, steps = rollout(KEY, env, policy, actors, 10)
    state = curriculum.update(curriculum.init(KEY, 1), ticket([0], [1]), trajectory)
    assert trajectory.done.sum() == 5
    assert (steps.level["pay"] == 1).all()
    assert state.sampler.best_return.tolist() == [1, -np.inf, -np.inf]


def test_plain_plr_does_not_scout():
    assert scout(PLAIN, PLAIN.init(KEY, 2), jnp.ones(10)).sampler.unseen.all()


def test_scouting_warms_up_to_rho_then_takes_one_batch_a_call():
    curriculum, scores = ROBUST.replace(rho=0.6), jnp.arange(10.0)
    state, progress = curriculum.init(KEY, 2), []
    for _ in range(4):
        state = scout(curriculum, state, scores)
        progress.append((int((~state.sampler.unseen).sum()), int(state.scouted_steps)))
    assert progress == [(6, 12), (8, 16), (10, 20), (10, 20)]
    np.testing.assert_array_equal(state.sampler.scores, scores)


def test_robust_plr_only_replays():
    curriculum = ROBUST.replace(rho=0.3)
    state = scout(curriculum, curriculum.init(KEY, 2), jnp.ones(10))
    seen = ~np.asarray(state.sampler.unseen)
    assert seen.sum() == 4
    _, drawn = curriculum.sample(KEY, state, 5000, where=np.arange(5000) > 50)
    assert_drawn_from(drawn.levels[51:], seen / 4)
    assert seen[drawn.levels].all()


@pytest.mark.slow
def test_robust_draws_before_any_scouting_are_counted():
    for state, count in (
        (ROBUST.init(KEY, 2), 5000),
        (scout(ROBUST, ROBUST.init(KEY, 2), jnp.ones(10)), 0),
    ):
        state, _ = ROBUST.sample(KEY, state, 5000, where=np.ones(5000, bool))
        assert ROBUST.metrics(state)["unseen_draws"] == count


def test_scouting_leaves_the_actors_open_episodes_alone():
    state = ROBUST.update(ROBUST.init(KEY, 1), ticket([0], [1]), column([0, 0, 0], score=[1, 2, 3]))
    state = scout(ROBUST, state, jnp.ones(10))
    assert (state.sampler.partial_scores[0], state.sampler.partial_steps[0]) == (2, 3)


def test_no_gradient_passes_through_scouting():
    def total(scores):
        return scout(ROBUST, ROBUST.init(KEY, 2), scores).sampler.scores.sum() + scores[0]

    value, gradient = jax.value_and_grad(total)(jnp.ones(10))
    assert (value, gradient.tolist()) == (11, [1] + [0] * 9)


class TestWarmUpEnds:
    def test_with_fewer_levels_than_scouts(self):
        curriculum = ROBUST.replace(space=Finite(jnp.arange(3)), num_scouts=8, alpha=0.5)
        state = scout(curriculum, curriculum.init(KEY, 2), jnp.full(3, 4.0))
        assert state.sampler.scores.tolist() == [3, 3, 3]  # Two episodes each, none for padding.
        assert int(state.scouted_steps) == 16

    def test_on_episodes_that_never_end(self):
        state = scout(ROBUST, ROBUST.init(KEY, 2), jnp.arange(10.0), False)
        assert state.sampler.scores.tolist() == list(range(10))

    def test_on_scores_that_are_all_nan(self):
        state = scout(ROBUST, ROBUST.init(KEY, 2), jnp.full(10, jnp.nan))
        assert (state.num_rejected, state.sampler.scores.sum()) == (20, 0)
        _, drawn = ROBUST.sample(KEY, state, 5000, where=np.ones(5000, bool))
        assert_drawn_from(drawn.levels, np.full(10, 0.1))
        # Rejected tasks are tried again, a batch a call.
        assert (~scout(ROBUST, state, jnp.ones(10)).sampler.unseen).sum() == 2


def test_bad_arguments():
    with pytest.raises(ValueError, match="score must be one of"):
        PLAIN.replace(score="random")
    with pytest.raises(ValueError, match="temperature must be positive"):
        PLAIN.replace(temperature=-1.0)
    with pytest.raises(TypeError, match="robust must be True or False"):
        PLAIN.replace(robust="no")
    with pytest.raises(ValueError, match=r"num_actors\) must have shape \(1, 2\), got \(1, 1\)"):
        PLAIN.update(PLAIN.init(KEY, 2), ticket([0], [1]), column([1], score=[1]))
    with pytest.raises(ValueError, match=r"from play must have shape \(1, 2\), got \(1, 1\)"):
        ROBUST.scout(KEY, ROBUST.init(KEY, 2), lambda key, levels: column([1], score=[1]))
