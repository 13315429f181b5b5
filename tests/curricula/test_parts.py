"""Scorers and proposers of a user's own."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import (
    ACCEL,
    PLR,
    Box,
    Edits,
    Finite,
    Proposal,
    Proposer,
    Scorer,
    TaskPLR,
    TaskSampler,
    Trajectory,
    Uniform,
)
from plrjax.host import Stateful
from tests.helpers import KEY

BOX, ONE = Box({"x": (0.0, 1.0)}), Finite({"x": np.float32([10.0])})


class Running(Scorer):
    """The level, the best return, and all the steps that it has ever had, in different digits."""

    scale: float = 1.0

    def init(self):
        return {"steps": 0.0}

    def score(self, memory, totals, levels):
        steps = memory["steps"] + totals.steps
        return {"steps": steps}, self.scale * (100 * levels["x"] + 10 * totals.best_return + steps)


def scores_after_each(curriculum, rollouts):
    state, found = curriculum.init(KEY, 2), []
    for returns in rollouts:
        state, drawn = curriculum.sample(KEY, state, 2)
        state = curriculum.update(state, drawn, Trajectory.from_episodes(returns))
        found.append(curriculum.scored_levels(state).scores[0])
    return jnp.stack(found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TaskPLR, lambda *x, **k: PLR(*x, capacity=1, **k)])
def test_a_scorer_sees_the_level_pools_its_episodes_remembers_and_can_be_swept(kind):
    rollouts = [[[1.0, 3.0], [2.0, 0.0]], [[2.0, 2.0]]]
    curriculum = kind(ONE, score=Running())
    scales = jax.tree.map(lambda x: jnp.stack([x, x]), curriculum)
    scales = jax.tree_util.tree_map_with_path(
        lambda path, x: x * jnp.array([1, 2]) if "scale" in str(path) else x, scales
    )
    found = jax.jit(jax.vmap(lambda c: scores_after_each(c, rollouts)))(scales)
    assert found.tolist() == [[1034, 1036], [2068, 2072]]


def test_a_task_is_scored_once_on_however_many_episodes_and_a_bad_score_is_counted():
    class Count(Scorer):
        def score(self, memory, totals, levels):
            return memory, jnp.where(levels == 1, jnp.nan, totals.episodes)

    sampler = TaskSampler(3, num_actors=2, strategy=Count(), alpha=0.5)
    rollout = Trajectory.from_episodes(np.ones((300, 2)))
    state = sampler.update_with_rollouts(sampler.init(), [0, 1], rollout)
    assert (state.scores.tolist(), state.num_rejected) == ([150, 0, 0], 1)
    assert state.unseen.tolist() == [False, True, True]


@pytest.mark.slow
def test_a_level_that_takes_anothers_slot_starts_with_no_memory():
    plr = PLR(BOX, score=Running(), capacity=1, replay_prob=0.0)
    state, drawn = plr.sample(KEY, plr.init(KEY, 1), 1)
    update = jax.jit(plr.update)
    for x in (0.25, 0.25, 0.5):
        drawn = drawn.replace(levels={"x": jnp.float32([x])}, serial=drawn.serial + 1)
        state = update(state, drawn, Trajectory.from_episodes([0.0]))
    assert (state.buffer.scores[0], state.buffer.extras["steps"][0]) == (51, 1)


class Climbing(Proposer):
    """Proposes the best return so far, plus a little, and counts what it is told of."""

    def init(self, key, space, num_actors):
        return {"best": 0.0, "episodes": 0.0}

    def propose(self, key, state, space, n):
        return state, Proposal({"x": state["best"] + jnp.arange(1.0, n + 1)})

    def update(self, state, feedback):
        best = jnp.maximum(state["best"], feedback.totals.best_return.max())
        return {"best": best, "episodes": state["episodes"] + feedback.totals.episodes.sum()}


def play(key, levels):
    return Trajectory.from_episodes(levels["x"], score=levels["x"])


def run(curriculum, count=3):
    def step(state, key):
        state = curriculum.scout(key, state, play)
        state, drawn = curriculum.sample(key, state, 2)
        return curriculum.update(state, drawn, play(key, drawn.levels)), drawn.levels["x"]

    return jax.lax.scan(step, curriculum.init(KEY, 2), jax.random.split(KEY, count))


@pytest.mark.slow
def test_a_proposer_learns_from_the_rollouts_that_are_trained_on():
    state, levels = run(PLR(BOX, score="given", capacity=8, replay_prob=0.0, proposer=Climbing()))
    assert levels.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert state.proposer == {"best": 6, "episodes": 6}


@pytest.mark.slow
def test_a_proposer_learns_between_scouted_batches_through_stateful_too():
    plr = PLR(BOX, robust=True, score="given", capacity=6, min_fill=1.0, proposer=Climbing())
    host = Stateful(plr, plr.init(KEY, 2))
    host.scout(lambda levels: play(None, levels))
    for state in (host.state, plr.scout(KEY, plr.init(KEY, 2), play)):
        assert state.buffer.levels["x"].tolist() == [1, 2, 3, 4, 5, 6]
        assert state.proposer["episodes"] == 6


@pytest.mark.slow
def test_accel_is_plr_with_edits_around_any_proposer():
    options = {"score": "given", "capacity": 16, "min_fill": 0.1, "replay_prob": 0.5}
    accel, _ = run(ACCEL(BOX, proposer=Climbing(), num_edits=2, **options))
    plr, _ = run(PLR(BOX, robust=True, proposer=Edits(num_edits=2, fresh=Climbing()), **options))
    chex.assert_trees_all_equal(vars(accel), vars(plr))
    assert {*accel.buffer.num_edits.tolist()} == {0, 2}
    assert accel.buffer.levels["x"].max() == 8  # A batch to warm up, and one in each update.
    overridden = vars(ACCEL).keys() & vars(PLR).keys()
    assert [x for x in overridden if x[0] == "_" and x[1] != "_" and x != "_abc_impl"] == []


def test_only_a_uniform_that_draws_and_learns_as_uniform_does_is_fixed():
    class Empty(Uniform):
        pass

    class Own(Uniform):
        def update(self, state, drawn, trajectory):
            return state

    assert [kind(BOX).is_fixed for kind in (Uniform, Empty, Own, PLR)] == [True, True, False, False]


def test_parts_that_break_the_protocol_are_named():
    class Bare(Scorer):
        def score(self, memory, totals, levels):
            return totals.returns

    class Short(Proposer):
        def propose(self, key, state, space, n):
            return state, Proposal(space.sample_batch(key, 1))

    with pytest.raises(TypeError, match=r"Bare.score must return \(memory, scores\)"):
        run(PLR(BOX, score=Bare()))
    with pytest.raises(ValueError, match=r"proposed levels\['x'\] must have shape \(2,\)"):
        run(PLR(BOX, score="given", proposer=Short()))
    with pytest.raises(TypeError, match=r"must be an instance, such as Bare\(\)"):
        PLR(BOX, score=Bare)
    with pytest.raises(TypeError, match="proposer must be a plrjax Proposer, got the class Short"):
        PLR(BOX, proposer=Short)
