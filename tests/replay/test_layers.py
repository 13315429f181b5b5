"""Frames, sequences and hindsight, over each way of drawing and through ``Stateful``."""

import collections
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import plrjax
from plrjax import FrameReplay, HindsightReplay, SequenceReplay, UniformReplay
from plrjax.agents import DQN, QNetwork, Transition
from plrjax.host import Stateful
from plrjax.training import Trainer
from tests.helpers import KEY, assert_drawn_from
from tests.reference import layers as reference
from tests.reference.replay import Buffer

CAPACITY, STREAMS, ROWS = 24, 3, 5
KINDS = plrjax.UniformReplay, plrjax.PrioritizedReplay, plrjax.RankedReplay
KINDS += plrjax.UnrealReplay, plrjax.BalancedReplay
PLAIN = UniformReplay(CAPACITY, num_streams=STREAMS)


def stacked(rows):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def history(replay, make_step, num_adds=14, share=0.8, seed=0):
    """Yields the state and each stream's steps after each add. Steps have ids in their order.

    ``make_step(rng, stream)`` gives the fields of the next one. Streams are cut now and then.
    """
    rng, streams, count = np.random.default_rng(seed), [[] for _ in range(STREAMS)], 0
    blank = make_step(rng, []) | {"id": np.int32(-1)}
    state = jax.jit(replay.init)(blank)
    for _ in range(num_adds):
        where, rows = rng.random((ROWS, STREAMS)) < share, []
        for t, b in np.ndindex(where.shape):
            rows.append(make_step(rng, streams[b]) | {"id": np.int32(count if where[t, b] else -1)})
            if where[t, b]:
                streams[b].append(rows[-1] | {"ends": rows[-1]["done"]})
                count += 1
        items = jax.tree.map(lambda x: x.reshape(ROWS, STREAMS, *x.shape[1:]), stacked(rows))
        state = replay.add(state, items, 1.0 + items["id"] % 3, where, mode=items["id"] % 5 > 1)
        for b in np.flatnonzero(cut := rng.random(STREAMS) < 0.15):
            for step in streams[b][-1:]:
                step["ends"] = True
        state = replay.cut(state, cut)
        yield state, streams


def frame_step(rng, stream, axis=-1, padding="repeat", ending=0.15):
    """Pictures often stand still. Stacks of three pixels are joined along the axis."""

    def frame():
        return rng.integers(1, 4, (2, 1)).astype(np.uint8)

    if stream and not stream[-1]["ends"]:
        frames = np.split(stream[-1]["next_observation"], 3, axis)
    else:
        first = frame()
        frames = {"repeat": [first] * 3, "zeros": [0 * first] * 2 + [first]}.get(padding)
        frames = frames or [frame() for _ in range(3)]
    later = [frame() for _ in range(3)] if padding == "noise" else [*frames[1:], frame()]
    stacks = {"observation": frames, "next_observation": later}
    return {k: np.concatenate(x, axis) for k, x in stacks.items()} | {"done": rng.random() < ending}


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "padding"), [(-1, "repeat"), (0, "zeros"), (0, "noise")])
@pytest.mark.parametrize("spare", [0.0, 6.0])
def test_stacks_come_back_as_they_went_in(axis, padding, spare):
    replay, lost = FrameReplay(PLAIN, 3, axis=axis, spare=spare), 0
    make = functools.partial(frame_step, axis=axis, padding=padding, ending=0.5)
    for state, streams in history(replay, make):
        by_id = {step["id"]: step for stream in streams for step in stream}
        batch = replay.sample(KEY, state, 64)
        found = jax.device_get(replay.window(state, batch.handle, 2))
        for items, valid in (jax.device_get((batch.items, batch.valid)), found):
            for i in zip(*np.nonzero(valid), strict=True):
                for name in ("observation", "next_observation"):
                    np.testing.assert_array_equal(items[name][i], by_id[items["id"][i]][name])
        assert batch.valid.all()
        lost += min(len(by_id), CAPACITY) - state.size
    assert bool(lost) == (not spare)


def episodes(length, start, count, streams):
    """Steps of stacks of four frames, padded with the first. No two frames are alike."""
    time = np.arange(start, start + count)[:, None, None]
    first, stream = time // length * length, np.arange(streams)[:, None]
    frames = np.maximum(time + np.arange(-3, 2), first) + first // length
    frames = np.int32(frames * streams + stream)
    ids = np.int32(time * streams + stream)[..., 0]
    return {"observation": frames[..., :-1], "next_observation": frames[..., 1:], "id": ids}


@pytest.mark.parametrize("length", [100, 22, 5, 1])
def test_every_draw_is_valid_however_short_the_episodes(length):
    replay = FrameReplay(plrjax.PrioritizedReplay(1000, alpha=1.0, beta=1.0, num_streams=2))
    state = jax.jit(replay.init)(jax.tree.map(lambda x: x[0, 0], episodes(length, 0, 1, 2)))
    for start in range(0, 1300, 100):
        items = episodes(length, start, 100, 2)
        state = replay.add(state, items, 1e4 - items["id"])  # The oldest are drawn the most.
    batch, steps = jax.device_get(replay.sample(KEY, state, 4000)), episodes(length, 0, 1300, 2)
    assert batch.valid.all()
    jax.tree.map(
        lambda x, all_: np.testing.assert_array_equal(x, all_[np.divmod(batch.items["id"], 2)]),
        batch.items,
        steps,
    )
    # There is room for 1,036 frames, and an item takes 1 + 1 / length of them.
    assert state.size == pytest.approx(min(1000, 1036 / (1 + 1 / length)), abs=10)
    kept = 1e4 - np.arange(2600 - state.size, 2600)
    np.testing.assert_allclose(batch.probability, (1e4 - batch.items["id"]) / kept.sum(), 1e-4)
    np.testing.assert_allclose(batch.weight, kept.min() / (1e4 - batch.items["id"]), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "inner",
    [kind(CAPACITY, num_streams=STREAMS) for kind in KINDS]
    + [
        pytest.param(kind(CAPACITY, num_streams=STREAMS, rerank_every=3), marks=pytest.mark.slow)
        for kind in KINDS[2:4]
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_a_buffer_short_of_frames_draws_as_one_that_holds_only_the_newest_items(inner):
    replay, make = FrameReplay(inner, 3), functools.partial(frame_step, padding="zeros", ending=0.5)
    for state, streams in history(replay, make):
        count, chances = sum(map(len, streams)), np.asarray(replay.probabilities(state))
        ids = np.arange(count - state.size, count)
        assert sorted(np.asarray(state.items["id"])[chances > 0]) == ids.tolist()
        if getattr(inner, "rerank_every", 1) == 1:
            plain = Buffer(inner)
            plain.add(ids, 1.0 + ids % 3, np.ones(len(ids)), ids % 5 > 1)
            np.testing.assert_allclose(
                chances[ids % CAPACITY], plain.probabilities()[: len(ids)], rtol=1e-5
            )
        batch = replay.sample(KEY, state, 2000)
        assert batch.valid.all()
        assert_drawn_from(batch.handle.slot, chances)
    assert state.size < CAPACITY


def test_a_stream_that_waits_does_not_lose_its_frames_to_the_others():
    replay = FrameReplay(UniformReplay(200, num_streams=2, stratified=True), spare=0.0)
    state = jax.jit(replay.init)(jax.tree.map(lambda x: x[0, 0], episodes(1, 0, 1, 2)))
    steps = episodes(999, 0, 600, 2)
    for t in range(600):
        now = jax.tree.map(lambda x, t=t: x[[t, t // 40], [0, 1]], steps)
        state = replay.add(state, now, where=np.array([True, t % 40 == 0]))
        assert replay.sample(KEY, state, 200).valid.all()
    assert state.size > 185


def test_under_vmap_each_buffer_drops_its_own_items():
    replay = FrameReplay(plrjax.PrioritizedReplay(100, num_streams=2))
    steps = stacked([episodes(length, 0, 200, 2) for length in (1, 999)])

    def fill(steps):
        state = replay.add(replay.init(jax.tree.map(lambda x: x[0, 0], steps)), steps)
        return state.size, jnp.count_nonzero(replay.probabilities(state))

    np.testing.assert_array_equal(jax.jit(jax.vmap(fill))(steps), [[58, 100]] * 2)


@pytest.mark.parametrize(("padding", "extra"), [("repeat", 1), ("zeros", 2)])
def test_a_step_takes_one_frame_and_an_episode_one_or_two_more(padding, extra):
    replay = FrameReplay(PLAIN, 3, spare=6.0)
    *_, (state, streams) = history(replay, functools.partial(frame_step, padding=padding))
    steps, episodes = (
        sum(map(len, streams)),
        STREAMS + sum(x["ends"] for s in streams for x in s[:-1]),
    )
    frames = round(float(replay.metrics(state)["frames_per_item"]) * steps)
    assert steps + extra * (episodes - 5) <= frames <= steps + extra * episodes  # Some repeat.


@pytest.mark.slow
def test_frames_that_never_repeat_are_warned_of():
    replay = FrameReplay(plrjax.PrioritizedReplay(1000, alpha=1.0, num_streams=1), num_frames=2)
    frames = np.arange(4000, dtype=np.int32).reshape(1000, 1, 2, 2)
    rows = {name: {"x": frames[:, :, i]} for i, name in enumerate(replay.fields)}
    buffer = Stateful(replay, replay.init(jax.tree.map(lambda x: x[0, 0], rows)))
    buffer.add(rows)
    buffer.beta = 0.5
    assert (buffer.beta, buffer.alpha, buffer.config.replay.beta) == (0.5, 1, 0.5)

    def learn():
        for _ in range(10):
            batch = buffer.sample(1024)
            buffer.update(batch.handle, batch.weight)
        return batch

    with pytest.warns(UserWarning, match="takes 4.00 frames, so the buffer can fill only 26%"):
        batch = learn()
    assert batch.valid.all()
    np.testing.assert_array_equal(
        batch.items["next_observation"]["x"], frames[batch.handle.slot, 0, 1]
    )


def plain_step(rng, stream):
    return {"done": rng.random() < 0.2, "memory": rng.random(2, np.float32)}


@pytest.mark.slow
@pytest.mark.parametrize(("burn_in", "stride"), [(2, 2), (0, 1), (1, 4), (4, 7)])
@pytest.mark.parametrize("share", [1.0, 0.7])
def test_sequences_are_those_of_each_stream(burn_in, stride, share):
    inner = plrjax.PrioritizedReplay(7, alpha=1.0, eps=0.0, num_streams=STREAMS)
    replay = SequenceReplay(inner, 3, burn_in=burn_in, stride=stride)
    for state, streams in history(replay, plain_step, share=share):
        whole = {}
        for stream in streams:
            for before, step in zip([{"ends": True}, *stream], stream, strict=False):
                step["at_start"] = before["ends"]
            whole |= reference.sequences(stream, burn_in + 3, stride)
        assert state.size == min(len(whole), 7) or (share < 1 and 0 < state.size < 7)
        batch = jax.device_get(replay.sample(KEY, state, 64))
        assert batch.valid.all() == bool(whole)
        for i in np.flatnonzero(batch.valid):
            steps = whole[batch.items["id"][0, i]]
            assert batch.items["id"][:, i].tolist() == [x["id"] for x in steps]
            assert batch.at_start[:, i].tolist() == [x["at_start"] for x in steps]
            np.testing.assert_array_equal(batch.memory[i], steps[0]["memory"])
        if share == 1 and whole:  # The newest are all there, each by its last step's priority.
            newest = sorted(whole)[-7:]
            assert sorted(set(batch.items["id"][0])) == newest
            total = sum(1 + whole[first][-1]["id"] % 3 for first in newest)
            wanted = (1 + batch.items["id"][-1] % 3) / total
            np.testing.assert_allclose(batch.probability, wanted, rtol=1e-5)


def test_a_sequence_is_dropped_when_its_steps_are_overwritten():
    replay = SequenceReplay(UniformReplay(2, num_streams=2), 2, burn_in=0, stride=2)
    state, step = replay.init({"done": False}), {"done": np.zeros(2, bool)}
    for _ in range(5):  # The one stream that moves has room for four steps.
        state = replay.add(state, step, where=np.array([False, True]))
    batch = replay.sample(KEY, state, 32)
    assert (state.size, set(batch.handle.slot.tolist())) == (1, {1})
    assert batch.valid.all()


def test_a_stream_that_starts_late_and_runs_alone_leaves_no_lost_sequence():
    replay = SequenceReplay(UniformReplay(30, num_streams=3, stratified=True), 1, burn_in=0)
    state, step = jax.jit(replay.init)({"done": False}), {"done": np.zeros(3, bool)}
    for where in [[True, True, False]] * 8 + [[False, False, True]] * 15:
        state = replay.add(state, step, where=np.array(where))
        assert replay.sample(KEY, state, 30).valid.all()
    assert state.size == 11


@pytest.mark.slow
@pytest.mark.parametrize(("length", "burn_in"), [(16, 40), (1, 0), (7, 3), (100, 40)])
def test_by_default_every_step_after_the_first_burn_in_is_learned_from(length, burn_in):
    inner = UniformReplay(400, num_streams=1, stratified=True)
    replay, time = SequenceReplay(inner).replace(length=length, burn_in=burn_in), np.arange(400)

    def learned():
        steps = {"time": time[:, None], "done": time[:, None] % 40 == 39}
        state = replay.add(replay.init({"time": 0, "done": False}), steps)
        return replay.sample(KEY, state, 400).items["time"][burn_in:]

    found = np.unique(jax.jit(learned)())
    assert found.tolist() == list(range(burn_in, found[-1] + 1))
    assert found[-1] >= 400 - min(length, 40)  # The newest wait for their sequence to be whole.


def test_of_more_steps_than_fit_the_newest_sequences_stay():
    replay = SequenceReplay(UniformReplay(2, num_streams=1), 3, burn_in=0, stride=2)
    steps = {"time": np.arange(50)[:, None], "done": np.zeros((50, 1), bool)}
    batch = replay.sample(KEY, replay.add(replay.init({"time": 0, "done": False}), steps), 32)
    assert batch.valid.all()
    assert np.unique(batch.items["time"].T, axis=0).tolist() == [[44, 45, 46], [46, 47, 48]]


def test_the_priority_of_a_sequence_by_hand():
    found = SequenceReplay(PLAIN, 2).priorities([[1.0, 0.0], [-3.0, 0.0]])
    np.testing.assert_allclose(found, [0.9 * 3 + 0.1 * 2, 0])


def with_goal(item, goal):
    return item | {"goal": goal, "done": item["id"] == goal}


def reached(item):
    return item["id"]


def goal_step(rng, stream):
    return {"done": rng.random() < 0.25, "goal": np.int32(-5)}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_are_drawn_evenly_from_the_steps_that_the_strategy_allows(strategy):
    replay = HindsightReplay(
        PLAIN, reached, with_goal, 24, strategy, is_done=lambda x: x["done"].all()
    )
    for state, streams in history(replay, goal_step, num_adds=6):
        oldest = sum(map(len, streams)) - CAPACITY
        allowed = {
            (step["id"], other["id"]): 1 / len(others)
            for stream in streams
            for i, step in enumerate(stream)
            for others in [reference.goal_steps(stream, i, strategy, oldest)]
            for other in others
            if step["id"] >= oldest
        }
        batch = jax.device_get(replay.sample(KEY, state, 4000))
        changed = batch.handle.is_relabelled
        assert changed.mean() == pytest.approx(0.8, abs=0.025)
        assert (batch.items["goal"][~changed] == -5).all()
        pairs = zip(batch.items["id"][changed], batch.items["goal"][changed], strict=True)
        counts = collections.Counter(pairs)
        assert counts.keys() == allowed.keys()
        expected = np.array(list(allowed.values())) * changed.sum() / sum(allowed.values())
        assert scipy.stats.chisquare([counts[x] for x in allowed], expected).pvalue > 1e-4

    window, valid = jax.device_get(replay.window(state, batch.handle, 3))
    np.testing.assert_array_equal(window["goal"], np.tile(batch.items["goal"], (3, 1)))
    ahead = {
        step["id"]: len(reference.goal_steps(stream, i, "future", oldest))
        for stream in streams
        for i, step in enumerate(stream)
    }
    assert valid.sum(axis=0).tolist() == [min(ahead[x], 3) for x in batch.items["id"]]


@pytest.mark.slow
def test_relabelled_bit_flips_are_as_in_numpy():
    env, space = plrjax.envs.BitFlipping(5), plrjax.envs.RandomBits(5)
    replay = HindsightReplay(UniformReplay(400, num_streams=8), env.achieved, env.relabel, 5)
    agent = DQN(QNetwork(env.action_space, ()), replay, min_size=1, num_batches=1, n_step=2)
    trainer = Trainer(env, plrjax.Uniform(space), agent, num_actors=8, num_steps=40)
    state = jax.jit(lambda: trainer.step(KEY, trainer.init(KEY))[0].agent.replay)()
    stored, batch = jax.device_get((state.items, replay.sample(KEY, state, 500)))
    assert isinstance(batch.items, Transition)
    for i in np.flatnonzero(batch.handle.is_relabelled):
        slot, goal = batch.handle.slot[i], batch.handle.goal[i]
        later = [slot]  # All streams moved together, so a step's successor is 8 slots on.
        while not (stored.terminated | stored.truncated)[later[-1]] and later[-1] + 8 < 320:
            later.append(later[-1] + 8)
        assert (stored.next_observation[later, :5] == goal).all(axis=1).any()
        wanted = reference.relabelled_bits(
            stored.observation[slot], stored.next_observation[slot], goal
        )
        for name, x in zip(
            ("observation", "next_observation", "reward", "terminated"), wanted, strict=True
        ):
            np.testing.assert_array_equal(getattr(batch.items, name)[i], x)
    assert 0.2 < batch.items.terminated.mean() < 0.7


def full_step(rng, stream):
    return frame_step(rng, stream) | {"goal": np.int32(-5), "memory": np.float32(len(stream))}


LAYERS = {
    "sequences": lambda inner: SequenceReplay(inner, 2, burn_in=1, stride=2),
    "hindsight-on-frames": lambda inner: HindsightReplay(
        FrameReplay(inner, 3, spare=2.0), reached, with_goal, 8, "episode"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_buffer_within_decides_the_draws(layer, kind):
    inner = kind(CAPACITY, num_streams=STREAMS)
    replay = LAYERS[layer](inner)
    *_, (state, _) = history(replay, full_step, num_adds=3, share=1.0)
    batch = replay.sample(KEY, state, 8)
    assert batch.valid.all()
    after = replay.update(state, batch.handle, jnp.arange(8.0))
    chances = replay.probabilities(after)
    np.testing.assert_allclose(
        chances, inner.probabilities(inner.update(state, batch.handle, jnp.arange(8.0)))
    )
    np.testing.assert_allclose(
        batch.probability, replay.probabilities(state)[batch.handle.slot], rtol=1e-5
    )
    assert (np.ptp(chances[: after.size]) > 0) == (kind is not UniformReplay)


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_stateful_gives_what_the_pure_methods_do_and_can_be_saved(layer):
    replay, rng = LAYERS[layer](PLAIN), np.random.default_rng(0)
    rows = [full_step(rng, []) | {"id": np.int32(i)} for i in range(5 * STREAMS)]
    state = replay.init(rows[0])
    buffer = Stateful(replay, state)
    buffer.add(jax.tree.map(lambda x: x.reshape(3, STREAMS, *x.shape[1:]), stacked(rows[:9])))
    for t in range(5):
        state = replay.add(state, stacked(rows[3 * t : 3 * t + 3]))
    buffer.add(rows[9:12])
    buffer = pickle.loads(pickle.dumps(buffer))
    buffer.add(rows[12:])
    found, wanted = buffer.sample(5), replay.sample(jax.random.fold_in(KEY, 0), state, 5)
    jax.tree.map(np.testing.assert_array_equal, found, wanted)
    buffer.update(found.handle, np.ones(5))
    if layer != "sequences":
        windows = buffer.window(found.handle, 2), replay.window(state, wanted.handle, 2)
        jax.tree.map(np.testing.assert_array_equal, *windows)


@pytest.mark.device
@pytest.mark.slow
@pytest.mark.parametrize("steps", [(), (4,)])
@pytest.mark.parametrize("layer", LAYERS)
def test_no_copy_of_the_frames_or_the_steps(layer, steps):
    replay = LAYERS[layer](plrjax.PrioritizedReplay(100_000, num_streams=STREAMS))
    stack = jnp.zeros((32, 32, 3), jnp.uint8)
    item = {"observation": stack, "next_observation": stack, "done": False, "goal": 0, "id": 0}

    def step(state, items):
        state = replay.add(state, items)
        batch = replay.sample(KEY, state, 8)
        return replay.update(state, batch.handle, batch.weight), batch

    items = jax.tree.map(lambda x: jnp.broadcast_to(x, (*steps, STREAMS, *jnp.shape(x))), item)
    compiled = (
        jax.jit(step, donate_argnums=0).lower(jax.eval_shape(replay.init, item), items).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000 * 32 * 32 / 50


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: FrameReplay(UniformReplay(9)), "needs num_streams"),
        (lambda: FrameReplay(PLAIN).init({"obs": jnp.zeros(4)}), "pass those as fields="),
        (
            lambda: FrameReplay(PLAIN).init(dict.fromkeys(FrameReplay.fields, jnp.zeros((5, 3)))),
            "axis -1 of a stack must divide into 4 frames",
        ),
        (
            lambda: FrameReplay(PLAIN).init(
                dict.fromkeys(FrameReplay.fields, jnp.zeros((4, 8, 8)))
            ),
            "pass axis=0 if so",
        ),
        (lambda: FrameReplay(PLAIN).metrics(PLAIN.init(0)), "must come from FrameReplay.init"),
        (lambda: SequenceReplay(FrameReplay(PLAIN)), "five plain buffers"),
        (lambda: SequenceReplay(PLAIN, 3, burn_in=0, stride=4), "stride must be at most 3"),
        (lambda: SequenceReplay(PLAIN).init({"x": 0}), "or give is_done"),
        (lambda: SequenceReplay(PLAIN).init({"done": 0}, {"done": jnp.zeros(1)}), "takes no demos"),
        (lambda: SequenceReplay(PLAIN, memory="hiden").init({"done": False}), "the item lacks"),
        (
            lambda: SequenceReplay(PLAIN, 9).metrics(SequenceReplay(PLAIN).init({"done": False})),
            "another length",
        ),
        (
            lambda: HindsightReplay(PLAIN, reached, with_goal, 3, "episode").metrics(
                HindsightReplay(PLAIN, reached, with_goal, 3).init(with_goal({"id": 0}, 0))
            ),
            "needs its own state",
        ),
        (lambda: HindsightReplay(PLAIN, reached, with_goal, 3, "past"), "strategy must be one of"),
        (
            lambda: HindsightReplay(PLAIN, reached, with_goal, 3).init({"id": 0, "done": False}),
            "relabel must give an item built as",
        ),
    ],
)
def test_misuse_is_refused(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()
