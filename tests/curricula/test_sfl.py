import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import SFL, Box, Finite, Trajectory
from tests.helpers import KEY, assert_drawn_from

RATES = np.float32([0, 1, 0.25, 0.75, 0.5])
FIVE = SFL(Finite(np.arange(5)), num_candidates=99, capacity=3, search_every=3, search_steps=7)


def play(rates, key, levels):
    """Four episodes a level, of which exactly its rate are won."""
    won = jnp.arange(4)[:, None] < 4 * rates[levels]
    return Trajectory.from_episodes(won + 0 * rates[levels])


@jax.jit
def scout(state, rates):
    return FIVE.scout(KEY, state, functools.partial(play, rates))


def kept(state):
    levels, scores = state.buffer.levels.tolist(), state.buffer.scores.tolist()
    return dict(zip(levels[: state.buffer.size], scores, strict=False))


def test_a_search_keeps_the_most_learnable_until_the_next():
    state = scout(FIVE.init(KEY, 10), RATES)
    assert kept(state) == {2: 0.1875, 3: 0.1875, 4: 0.25}
    for _ in range(2):
        state = scout(state, RATES[::-1])
        assert kept(state) == {2: 0.1875, 3: 0.1875, 4: 0.25}
        assert int(state.scouted_steps) == 100 * 8  # Ten chunks of ten, and two plays of four.
    assert kept(scout(state, RATES[::-1])) == {0: 0.25, 1: 0.1875, 2: 0.1875}


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "size", "rejected"), [(0.0, 3, 0), (np.nan, 0, 99 * 8)])
def test_with_nothing_to_learn_the_levels_are_still_valid(rate, size, rejected):
    state = scout(FIVE.init(KEY, 10), np.full(5, rate, np.float32))
    state, drawn = FIVE.sample(KEY, state, 10)
    metrics = FIVE.metrics(state)
    assert (metrics["size"], metrics["num_rejected"], metrics["num_learnable"]) == (
        size,
        rejected,
        0,
    )
    assert metrics["unseen_draws"] == (5 if size else 10)
    assert np.isfinite(list(metrics.values())).all()
    assert set(drawn.levels.tolist()) <= set(range(5))


def test_draws_mix_the_kept_levels_with_new_ones():
    state = scout(FIVE.init(KEY, 10), RATES)
    _, drawn = FIVE.replace(replay_prob=0.6).sample(KEY, state, 5000)
    assert_drawn_from(drawn.levels, 0.4 / 5 + np.array([0, 0, 0.2, 0.2, 0.2]))


def test_the_share_is_exact_and_every_row_is_as_likely():
    state, where = scout(FIVE.init(KEY, 10), RATES), np.arange(8) % 4 > 0
    state = state.replace(buffer=state.buffer.replace(levels=np.full(3, -1, np.int32)))

    def is_kept(key, rho):
        return FIVE.replace(replay_prob=rho).sample(key, state, 8, where)[1].levels < 0

    keys = jax.random.split(KEY, 2000)
    half, some = jax.jit(jax.vmap(jax.vmap(is_kept, (0, None)), (None, 0)))(
        keys, jnp.array([0.5, 0.3])
    )
    assert (half.sum(axis=1) == 3).all()
    assert set(some.sum(axis=1).tolist()) == {1, 2}
    np.testing.assert_allclose(some.mean(axis=0), 0.3 * where, atol=0.04)


@pytest.mark.slow
def test_a_search_plays_in_chunks_and_only_when_some_lane_is_due():
    curriculum, batches = (
        SFL(Box({"x": (0, 1)}), num_candidates=6, capacity=2, search_every=4, num_scouts=3),
        [],
    )

    def counted(key, levels):
        jax.debug.callback(lambda x: batches.append(len(x)), levels["x"])
        return Trajectory.from_episodes(levels["x"])

    step = jax.jit(jax.vmap(lambda key, state: curriculum.scout(key, state, counted)))
    keys = jax.random.split(KEY, 2)
    state = jax.vmap(lambda key: curriculum.init(key, 50))(keys)
    for _ in range(4):
        state = step(keys, state)
    jax.effects_barrier()
    assert batches == [3] * 4  # Two lanes, two chunks, one search.


def test_bad_options():
    with pytest.raises(ValueError, match=r"capacity must be at most num_candidates \(10\)"):
        SFL(FIVE.space, num_candidates=10)
    with pytest.raises(ValueError, match="search_steps must be at least 1"):
        FIVE.replace(search_steps=0)
