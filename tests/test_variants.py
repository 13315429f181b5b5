"""The public methods of the trees, the samplers and the buffers, under ``chex.variants``.

Each test runs with ``jit``, without it, and with every argument put on the device first. The
numbers are worked out by hand. A method is called again with other values, a hyperparameter among
them where it has one, and must not be traced again.
"""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import plrjax
from plrjax import LevelBuffer, MaxTree, MinTree, Replay, SumTree, TaskSampler
from tests.helpers import KEY

variants = chex.variants(with_jit=True, without_jit=True, with_device=True)
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-5)


def assert_array(actual, expected, dtype):
    chex.assert_shape(actual, np.shape(expected))
    chex.assert_type(actual, dtype)
    assert_close(actual, expected)


def assert_metrics(metrics, **expected):
    chex.assert_shape(list(metrics.values()), ())
    chex.assert_trees_all_close({name: metrics[name] for name in expected}, expected, rtol=1e-5)


class Case(chex.TestCase):
    def setUp(self):
        super().setUp()
        chex.clear_trace_counter()

    def method(self, function, *static_argnums):
        """Returns this variant of a function, which raises if it is traced a second time."""
        return self.variant(chex.assert_max_traces(function, n=1), static_argnums=static_argnums)

    def updater(self, function):
        """As `method`, for a function that must return a state of the same shapes and types."""
        method = self.method(function)

        def checked(config, state, *arguments, **options):
            after = method(config, state, *arguments, **options)
            chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
            return after

        return checked


class TestTrees(Case):
    VALUES = np.float32([3, 0, 1, 4, 1, 5, 9, 2, 6, 5])  # Ten leaves need two layers.

    @variants
    @parameterized.named_parameters(
        ("sum", SumTree, 0, 36, [5, 17, 0]),
        ("min", MinTree, math.inf, 0, [0, 2, math.inf]),
        ("max", MaxTree, -math.inf, 9, [4, 9, -math.inf]),
    )
    def test_building_writing_and_reducing(self, kind, identity, whole, in_ranges):
        empty = self.method(kind.empty, 0)(10)
        assert_array(empty.values, [identity] * 10, jnp.float32)

        tree = self.method(kind.from_values)(self.VALUES)
        chex.assert_trees_all_equal_shapes_and_dtypes(tree, empty)
        assert_array(self.method(kind.reduce)(tree), whole, jnp.float32)

        chex.clear_trace_counter()  # Ranges are another signature of the same method.
        reduce, starts, ends = self.method(kind.reduce), np.int32([1, 6, 4]), np.int32([4, -1, 4])
        assert_array(reduce(tree, starts, ends), in_ranges, jnp.float32)
        assert_array(reduce(empty, starts, ends), [identity] * 3, jnp.float32)

        write = self.method(kind.set)
        after = write(tree, np.int32([0, 9, 0]), np.float32([7, 8, 2]))  # The last write wins.
        after = write(after, np.int32([1, 10, 2]), np.float32([0.5, 1, np.nan]))
        chex.assert_trees_all_equal_shapes_and_dtypes(after, tree)
        assert_array(after.values, [2, 0.5, 1, 4, 1, 5, 9, 2, 6, 8], jnp.float32)
        assert_array(after.num_rejected, 2, jnp.uint32)

    @variants
    def test_totals_searches_and_draws(self):
        total, find = self.method(SumTree.total), self.method(SumTree.find)
        sample = self.method(SumTree.sample, 2, 3)
        for scale in (1, 4):
            tree = SumTree.from_values(scale * self.VALUES)
            assert_array(total(tree), scale * 36, jnp.float32)
            assert_array(find(tree, scale * np.float32([0, 3, 8.5, 99])), [0, 2, 4, 9], jnp.int32)
            # A stratified draw of 36 takes one slot for each 36th of the mass.
            slots = sample(tree, KEY, 36, True)
            assert_array(slots, np.repeat(range(10), np.int32(self.VALUES)), jnp.int32)


class TestTaskSampler(Case):
    SAMPLER = TaskSampler(
        4, 2, replay_schedule="fixed", rho=0.5, nu=0.0, temperature=1.0, staleness_coef=0.0
    )

    def scored(self):
        return self.SAMPLER.update_scores(
            self.SAMPLER.init(), np.int32([0, 1, 2]), np.float32([5, 1, 3])
        )

    @variants
    def test_init_and_update_scores(self):
        state = self.method(TaskSampler.init)(self.SAMPLER)
        assert_array(state.scores, [0, 0, 0, 0], jnp.float32)
        assert_array(state.unseen, [True] * 4, bool)

        update = self.updater(TaskSampler.update_scores)
        halving = self.SAMPLER.replace(alpha=0.5)
        state = update(halving, state, np.int32([0, 1, 0]), np.float32([4, 2, 8]))
        state = update(self.SAMPLER, state, np.int32([2, 9, 1]), np.float32([3, 1, np.nan]))
        assert_array(state.scores, [4 / 4 + 8 / 2, 2 / 2, 3, 0], jnp.float32)
        assert_array(state.unseen, [False, False, False, True], bool)
        assert_array(state.num_rejected, 2, jnp.uint32)

    @variants
    def test_sample_weights_and_metrics(self):
        weights, metrics = self.method(TaskSampler.sample_weights), self.method(TaskSampler.metrics)
        state = self.scored()  # The ranks are 1, 3 and 2.
        for temperature, masses in ((1.0, [6, 2, 3, 0]), (0.5, [36, 4, 9, 0])):
            sampler = self.SAMPLER.replace(temperature=temperature)
            p = np.divide(masses, sum(masses))
            assert_array(weights(sampler, state), p, jnp.float32)
            expected = {"share_seen": 0.75, "mean_score": 3.0, "top_score": 5.0}
            assert_metrics(metrics(sampler, state), **expected, effective_size=1 / sum(p**2))

    @variants
    def test_sample(self):
        sample, before = self.method(TaskSampler.sample, 3), self.scored()
        state, tasks = sample(self.SAMPLER.replace(temperature=0.01), KEY, before, 3)
        assert_array(tasks, [0, 0, 0], jnp.int32)  # The task with the top score.
        state, tasks = sample(self.SAMPLER.replace(nu=1.0), KEY, state, 3)
        assert_array(tasks, [3, 3, 3], jnp.int32)  # The only unseen task.
        assert_array(state.staleness, [3, 6, 6, 0], jnp.float32)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, before)

    @variants
    def test_update_with_rollouts_and_after_update(self):
        update = self.updater(TaskSampler.update_with_rollouts)
        close = self.updater(TaskSampler.after_update)
        advantage, done = np.float32([[1, 2], [-3, 2], [5, -5]]), np.zeros((3, 2), bool)
        done[1, 0] = True  # Only the first actor finishes an episode.
        played = plrjax.Trajectory(0 * advantage, done, done & False, advantage=advantage)

        state = update(self.SAMPLER, self.SAMPLER.init(), np.int32([0, 2]), played)
        assert_array(state.scores, [(1 + 3) / 2, 0, 0, 0], jnp.float32)
        state = close(self.SAMPLER, state)
        assert_array(state.scores, [5, 0, (2 + 2 + 5) / 3, 0], jnp.float32)

        halving = self.SAMPLER.replace(alpha=0.5)
        state = close(halving, update(halving, state, np.int32([1, 0]), played))
        assert_array(state.scores, [5 / 2 + 3 / 2, 2 / 4 + 5 / 2, 3, 0], jnp.float32)

    @variants
    def test_update_outcomes(self):
        sampler, update = (
            TaskSampler(4, 2, "learnability"),
            self.updater(TaskSampler.update_outcomes),
        )
        state = update(sampler, sampler.init(), np.int32([0, 1]), np.float32([1, 4]), 4.0)
        assert_array(state.scores, [1 / 4 * 3 / 4, 0, 0, 0], jnp.float32)
        forgetful = sampler.replace(learnability_decay=0.5)
        state = update(forgetful, state, np.int32([0, 1]), np.float32([2.5, 0]), 4.0)
        assert_array(state.scores, [3 / 6 * 3 / 6, 2 / 6 * 4 / 6, 0, 0], jnp.float32)


class TestLevelBuffer(Case):
    BUFFER = LevelBuffer(3, temperature=1.0, staleness_coef=0.0)

    def full(self):
        empty = self.BUFFER.init(np.int32(0))
        return self.BUFFER.insert(empty, np.int32([7, 8, 9]), np.float32([5, 1, 3]))

    @variants
    def test_init_and_insert(self):
        state = self.method(LevelBuffer.init)(self.BUFFER, np.int32(0))
        assert_array(state.size, 0, jnp.int32)

        insert = self.updater(LevelBuffer.insert)
        state = insert(self.BUFFER, state, np.int32([7, 8, 7]), np.float32([5, 2, 1]))
        assert_array(state.levels[:2], [7, 8], jnp.int32)
        assert_array(state.scores, [1, 2, 0], jnp.float32)
        greedy = self.BUFFER.replace(temperature=0.1)
        state = insert(greedy, state, np.int32([9, 6, 5]), np.float32([4, 3, 0.5]))
        kept = dict(zip(state.levels.tolist(), state.scores.tolist(), strict=True))
        assert kept == {8: 2, 9: 4, 6: 3}

    @variants
    def test_sample_weights_and_metrics(self):
        weights, metrics = self.method(LevelBuffer.sample_weights), self.method(LevelBuffer.metrics)
        state = self.full()  # The ranks are 1, 3 and 2, and the staleness is 2, 1 and 0.
        for coefficient, masses in ((0.0, [6, 2, 3]), (0.5, [18 + 22, 6 + 11, 9 + 0])):
            buffer = self.BUFFER.replace(staleness_coef=coefficient)
            p = np.divide(masses, sum(masses))
            assert_array(weights(buffer, state), p, jnp.float32)
            expected = {"size": 3, "mean_score": 3.0, "mean_staleness": 1.0}
            assert_metrics(metrics(buffer, state), **expected, entropy=-sum(p * np.log(p)))

    @variants
    def test_sample_find_and_update(self):
        sample, find = self.method(LevelBuffer.sample, 3), self.method(LevelBuffer.find)
        update, greedy = self.updater(LevelBuffer.update), self.BUFFER.replace(temperature=0.01)
        state, drawn = sample(greedy, KEY, self.full(), 2)
        assert_array(drawn.levels, [7, 7], jnp.int32)
        assert_array(drawn.valid, [True, True], bool)
        chex.assert_trees_all_equal(find(greedy, state, np.int32([7, 7])), drawn.handle)
        state = update(greedy, state, drawn.handle, np.float32([9, 2]))  # The last score wins.

        handle = find(self.BUFFER, state, np.int32([8, 4]))
        assert_array(handle.slot, [1, -1], jnp.int32)
        state = update(self.BUFFER, state, handle, np.float32([6, 50]))
        assert_array(state.scores, [2, 6, 3], jnp.float32)
        state, drawn = sample(greedy, KEY, state, 2)
        assert_array(drawn.levels, [8, 8], jnp.int32)
        assert_array(state.staleness, [2, 0, 4], jnp.float32)


SHARED = {"num_streams": 1, "stratified": True, "beta": 1.0}
PRIORITIZED = plrjax.PrioritizedReplay(4, alpha=1.0, eps=0.0, **SHARED)
HINDSIGHT = plrjax.HindsightReplay(
    PRIORITIZED,
    achieved=lambda item: item["next_observation"][-1],
    relabel=lambda item, goal: item | {"goal": goal},
    max_steps=2,
    strategy="final",
    share=1.0,
)
# Each buffer's masses with the priorities [2, 1, 1, 4], and then with [1, 1, 1, 5].
REPLAYS = [
    ("uniform", plrjax.UniformReplay(4, **SHARED), [1, 1, 1, 1], [1, 1, 1, 1]),
    ("prioritized", PRIORITIZED, [2, 1, 1, 4], [1, 1, 1, 5]),
    ("ranked", plrjax.RankedReplay(4, alpha=1.0, **SHARED), [7, 4, 4, 14], [1, 1, 1, 3]),
    ("unreal", plrjax.UnrealReplay(4, **SHARED), [1, 1, 1, 1], [1, 1, 1, 3]),
    ("balanced", plrjax.BalancedReplay(4, **SHARED), [3, 1, 1, 1], [3, 1, 1, 1]),
    ("frames", plrjax.FrameReplay(PRIORITIZED, num_frames=2), [2, 1, 1, 4], [1, 1, 1, 5]),
    ("hindsight", HINDSIGHT, [2, 1, 1, 4], [1, 1, 1, 5]),
]


def steps(times):
    """The step at time t sees the frames t and t + 1, and then t + 1 and t + 2."""
    times = np.asarray(times, np.int32)
    frames = np.stack([times, times + 1], axis=-1)
    flags = {"done": np.zeros(times.shape, bool), "goal": np.full_like(times, -1)}
    return {"observation": frames, "next_observation": frames + 1} | flags


class TestReplay(Case):
    def test_every_public_buffer_is_tested(self):
        public = {getattr(plrjax, name) for name in plrjax.__all__} - {Replay}
        buffers = {kind for kind in public if Replay in getattr(kind, "__mro__", ())}
        assert buffers == {type(case[1]) for case in REPLAYS} | {plrjax.SequenceReplay}

    @variants
    @parameterized.named_parameters(REPLAYS)
    def test_every_method(self, replay, first_masses, later_masses):
        kind, annealed = type(replay), replay.replace(beta=0.5)
        add, cut, update = map(self.updater, (kind.add, kind.cut, kind.update))
        sample, window = self.method(kind.sample, 3), self.method(kind.window, 3)
        probabilities, metrics = self.method(kind.probabilities), self.method(kind.metrics)

        # Step t goes to slot t. The stream is cut between steps 1 and 2.
        state = self.method(kind.init)(replay, steps(0))
        state = add(replay, state, steps([[0], [1]]), np.float32([[2], [1]]), mode=[[1], [0]])
        assert_metrics(metrics(replay, state), size=2, max_priority=2.0)
        state = cut(replay, state)
        state = add(annealed, state, steps([[2], [3]]), np.float32([[1], [4]]), mode=[[0], [0]])
        p = np.divide(first_masses, sum(first_masses))
        assert_array(probabilities(replay, state), p, jnp.float32)

        batch = sample(replay, KEY, state, 24)
        assert_array(batch.weight, p.min() / p[batch.handle.slot], jnp.float32)
        state = update(replay, state, batch.handle, np.float32([1, 1, 1, 5])[batch.handle.slot])
        state = update(annealed, state, batch.handle, np.full(24, np.nan, np.float32))
        p = np.divide(later_masses, sum(later_masses))
        assert_array(probabilities(annealed, state), p, jnp.float32)
        assert_metrics(metrics(annealed, state), size=4, max_priority=5.0, num_rejected=24)

        batch = sample(annealed, KEY, state, 24)
        slots = np.asarray(batch.handle.slot)
        assert_close(np.bincount(slots), 24 * p)  # A stratified batch has each item's exact share.
        assert_array(batch.probability, p[slots], jnp.float32)
        assert_array(batch.weight, np.sqrt(p.min() / p[slots]), jnp.float32)
        assert_array(batch.valid, [True] * 24, bool)

        # Hindsight's goal is the newest frame before the cut, or before the stream's end.
        expected = steps([slots, np.int32([1, 1, 3, 3])[slots]])
        if replay is HINDSIGHT:
            expected["goal"][:] = np.int32([3, 3, 5, 5])[slots]
        items, valid = window(replay, state, batch.handle, 2)
        chex.assert_trees_all_equal(
            batch.items, jax.tree.map(lambda x: x[0], expected), strict=True
        )
        chex.assert_trees_all_equal(items, expected, strict=True)
        assert_array(valid, [[True] * 24, slots % 2 == 0], bool)

    @variants
    def test_every_method_of_sequences(self):
        replay = plrjax.SequenceReplay(PRIORITIZED, length=2, burn_in=1, stride=2, max_share=0.5)
        kind, greedy = type(replay), replay.replace(max_share=1.0)
        add, cut, update = map(self.updater, (kind.add, kind.cut, kind.update))
        sample, priorities = self.method(kind.sample, 3), self.method(kind.priorities)
        probabilities = self.method(kind.probabilities)

        def rows(*times):
            times = np.int32(times)[:, None]
            return {"time": times, "done": times < 0, "memory": 10 + times}

        # The sequences are the steps 0 to 2 and 2 to 4. The stream is cut before step 3.
        state = self.method(kind.init)(replay, {"time": 0, "done": False, "memory": 0})
        state = add(greedy, cut(replay, add(replay, state, rows(0, 1, 2))), rows(3, 4, 5))
        assert_array(probabilities(replay, state), [0.5, 0.5, 0, 0], jnp.float32)
        batch = sample(replay, KEY, state, 2)
        assert_array(batch.items["time"].T, [[0, 1, 2], [2, 3, 4]], jnp.int32)
        assert_array(batch.at_start.T, [[True, False, False], [False, True, False]], bool)
        assert_array(batch.memory, [10, 12], jnp.int32)

        errors = np.float32([[1, -8], [-1, 0]])
        assert_array(priorities(greedy, errors), [1, 8], jnp.float32)
        state = update(replay, state, batch.handle, priorities(replay, errors))
        assert_array(probabilities(greedy, state), [1 / 7, 6 / 7, 0, 0], jnp.float32)
        assert_metrics(self.method(kind.metrics)(replay, state), size=2, max_priority=6.0)
