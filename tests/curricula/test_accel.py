import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import ACCEL, Finite, Generated, Space, Trajectory
from tests.helpers import KEY


def sample(key):
    return {"family": jax.random.randint(key, (), 0, 10**6), "depth": 0, "noise": 0.0}


def mutate(key, level):
    return level | {"depth": level["depth"] + 1, "noise": jax.random.uniform(key)}


SPACE = Generated(sample, mutate)


def play(key, levels):
    return Trajectory.from_episodes(levels["noise"], score=levels["depth"] + levels["family"] / 1e6)


def one_generation(curriculum, where=None):
    """The replayed ticket, and how many children of each family the next scout stores."""

    def scout(state, key):
        return (curriculum.scout(key, state, play),) * 2

    @jax.jit
    def run():
        keys = jax.random.split(KEY, 4)
        state = curriculum.scout(keys[0], curriculum.init(KEY, 6), play)
        state, drawn = curriculum.sample(keys[1], state, 6, where)
        state = curriculum.update(state, drawn, play(KEY, drawn.levels))
        return drawn, jax.lax.scan(scout, state, keys[2:])[1].buffer

    drawn, buffers = jax.device_get(run())
    assert buffers.size[0] == buffers.size[1]  # A replay has its children once.
    levels, size = jax.tree.map(lambda x: x[0], (buffers.levels, buffers.size))
    np.testing.assert_array_equal(buffers.num_edits[0], levels["depth"])
    families, depths = levels["family"][:size], levels["depth"][:size]
    assert set(drawn.levels["family"]) <= set(families[depths == 0])  # Parents stay.
    assert set(depths) == {0, curriculum.num_edits}
    return drawn, collections.Counter(families[depths > 0].tolist())


BASE = ACCEL(SPACE, score="given", capacity=60, min_fill=0.2, replay_prob=1.0, temperature=3.0)


def test_each_replayed_level_gets_one_child():
    drawn, children = one_generation(BASE.replace(num_scouts=3))
    assert children == collections.Counter(drawn.levels["family"].tolist())


@pytest.mark.slow
def test_the_best_few_distinct_levels_share_the_children_and_masked_rows_get_none():
    where = np.arange(6) > 0
    drawn, children = one_generation(BASE.replace(num_parents=2, num_edits=2), where)
    assert children == dict.fromkeys(sorted(set(drawn.levels["family"][where].tolist()))[-2:], 3)


@pytest.mark.slow
def test_with_a_ticket_per_step_the_parents_come_from_the_whole_rollout():
    state = BASE.init(KEY, 2)
    levels = SPACE.sample_batch(KEY, 12)
    state = state.replace(buffer=BASE.buffer.insert(state.buffer, levels, np.ones(12)))
    state, drawn = BASE.sample(KEY, state, 6)
    drawn = jax.tree.map(lambda x: x.reshape(3, 2), drawn)
    state = BASE.update(
        state, drawn, Trajectory.from_episodes(np.ones((3, 2)), score=np.ones((3, 2)))
    )
    assert state.proposer.parents.serial.tolist() == [1, 4]


@pytest.mark.slow
def test_edits_compound_and_new_levels_keep_their_share():
    curriculum = ACCEL(SPACE, score="given", capacity=16, replay_prob=0.5)

    def step(state, key):
        scout_key, draw_key = jax.random.split(key)
        state, drawn = curriculum.sample(draw_key, curriculum.scout(scout_key, state, play), 4)
        return curriculum.update(state, drawn, play(key, drawn.levels)), drawn

    state, drawn = jax.lax.scan(step, curriculum.init(KEY, 4), jax.random.split(KEY, 20))
    np.testing.assert_array_equal(drawn.num_edits, drawn.levels["depth"])
    assert drawn.num_edits[-1].min() >= 40
    assert int(state.scouted_steps) == 4 * (2 + 20 + 19)  # Warm-up, new levels, children.


@pytest.mark.slow
def test_without_scouting_children_are_drawn_in_their_share_and_offered():
    curriculum = BASE.replace(robust=False, replay_prob=0.5, edit_prob=0.8, num_edits=2)

    @jax.jit
    def step(state, key):
        state, drawn = curriculum.sample(key, curriculum.scout(key, state, play), 2000)
        return curriculum.update(state, drawn, play(key, drawn.levels)), drawn

    state, drawn = jax.lax.scan(step, curriculum.init(KEY, 2000), jax.random.split(KEY, 3))
    depths, families = np.asarray(drawn.levels["depth"]), np.asarray(drawn.levels["family"])
    assert not depths[:2].any()  # The first replays, in the second draw, are the first parents.
    assert (depths[2] == 2).mean() == pytest.approx(0.4, abs=0.04)
    assert drawn.replayed[2].mean() == pytest.approx(0.5, abs=0.04)
    assert set(families[2, depths[2] > 0]) <= set(families[1, drawn.replayed[1]])
    np.testing.assert_array_equal(drawn.num_edits, depths)
    assert (state.buffer.num_edits == 2).all()  # They score highest.
    assert int(state.scouted_steps) == 0


def test_a_space_must_mutate_and_keep_its_shapes():
    class Own(Space):
        def sample(self, key):
            return jnp.zeros(2)

        def mutate(self, key, level):
            return level[:1]

    for space in (Finite(np.arange(3)), Generated(sample)):
        with pytest.raises(TypeError, match="needs a space that can mutate"):
            ACCEL(space)
    with pytest.raises(ValueError, match="edit_prob must be between 0 and 1"):
        ACCEL(SPACE, edit_prob=2.0)
    curriculum = ACCEL(Own())
    with pytest.raises(
        ValueError, match=r"mutate\(levels\) must have shape \(4, 2\), got \(4, 1\)"
    ):
        curriculum.scout(KEY, curriculum.init(KEY, 4), play)
