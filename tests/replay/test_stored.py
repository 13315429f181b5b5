"""Buffers and a normaliser that were stored in format 2. Never make them anew."""

import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from flax import serialization

from plrjax import SequenceReplay
from plrjax.host import Stateful
from tests.helpers import KEY

PLAIN = "uniform", "prioritized", "ranked", "lazy ranked", "unreal", "balanced"
NAMES = *PLAIN, "frames", "sequences", "short sequences", "hindsight"


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((Path(__file__).parents[1] / "stored/format-2/replay.pickle").read_bytes())


def step(start):
    """Of two streams, in episodes of one step."""
    i = np.int32([start, start + 1])
    stacks = np.stack([2 * i, 2 * i], -1), np.stack([2 * i, 2 * i + 1], -1)
    rest = {"done": i >= 0, "memory": i, "id": i, "goal": i}
    return {"observation": stacks[0], "next_observation": stacks[1]} | rest


def blank(name, replay):
    demos = {"demos": step(-2), "demo_mode": [0, 1]} if name in PLAIN else {}
    shapes = jax.eval_shape(lambda: replay.init(jax.tree.map(lambda x: x[0], step(0)), **demos))
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


@pytest.mark.parametrize("name", NAMES)
def test_a_buffer_opens_whole_however_it_was_stored(stored, name):
    saved = stored["buffers"][name]
    replay, state = saved["config"].replace(), saved["state"]
    host = Stateful(replay, empty := blank(name, replay))
    with pytest.warns(UserWarning, match="from an earlier release"):
        host.load_state_dict(saved["state_dict"])
    others = pickle.loads(saved["stateful"]).state, serialization.from_bytes(empty, saved["flax"])
    chex.assert_trees_all_equal(state, host.state, *others)
    np.testing.assert_allclose(replay.probabilities(state), saved["probabilities"], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frames", "short sequences"])
def test_a_layer_goes_on_and_every_draw_is_valid(stored, name):
    saved = stored["buffers"][name]
    replay, state = saved["config"], saved["state"]
    assert replay.sample(KEY, state, 64).valid.all() == (name != "frames")
    assert replay.sample(KEY, replay.add(state, step(2 * saved["count"])), 64).valid.all()


def test_sequences_of_the_papers_length_keep_their_default_shapes(stored):
    saved = stored["buffers"]["sequences"]
    replay = SequenceReplay(saved["config"].replay)
    chex.assert_trees_all_equal_shapes(blank("sequences", replay), saved["state"])


@pytest.mark.filterwarnings("ignore:.*from an earlier release")
def test_an_automatic_stride_gives_way_to_the_one_that_was_stored(stored):
    saved = stored["buffers"]["short sequences"]
    replay, state_dict = SequenceReplay(saved["config"].replay, 16), saved["state_dict"]
    for _ in range(2):  # Then from what it saves itself.
        host = Stateful(replay, blank("sequences", replay))
        host.load_state_dict(state_dict)
        chex.assert_trees_all_equal(host.state, saved["state"])
        assert host.stride == 40
        state_dict = host.state_dict()


def test_a_ranked_buffers_demonstrations_get_their_bonus_from_the_next_write(stored):
    saved = stored["buffers"]["ranked"]
    replay, state = saved["config"], saved["state"]
    chances = replay.probabilities(replay.update(state, state.ring.issue(np.arange(2)), [0, 0]))
    top = chances.max()  # Two items share the ranks 1 and 2, and the demonstrations 13 and 14.
    np.testing.assert_allclose(chances[:2] / top, ((1 / 13.5 + 0.1) * 1.5) ** 0.6, rtol=1e-5)


def test_a_normalizer_goes_on(stored):
    normalizer, state, data = stored["normalizer"]
    chex.assert_trees_all_equal(serialization.from_bytes(normalizer.init(0.0), data), state)
    assert normalizer.update(state, np.float32([9, 9])).mean == 6
