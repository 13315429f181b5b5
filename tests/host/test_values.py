"""Ordinary NumPy and Python values, through ``Stateful`` and through each way of saving it."""

import collections
import copy
import pickle
import tempfile
import types

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings

import plrjax
from plrjax import Trajectory, runs
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete
from plrjax.host import Actor, Stateful
from tests.helpers import KEY, rngs

Pair = collections.namedtuple("Pair", "left right")
SAMPLER = plrjax.TaskSampler(3, temperature=1.0, staleness_coef=0.0)
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64", "complex64", jax.numpy.bfloat16]
COUNT = 3


def some_items(rng, depth=2):
    """Items of one form, and the same as a batch. Each leaf is of any ordinary type."""
    if not depth or rng.random() < 0.3:
        shape = [(), (), (2,), (1, 2), (0,)][rng.integers(5)]
        dtype = np.dtype(DTYPES[rng.integers(len(DTYPES))])
        column = rng.integers(-100 * (dtype.kind in "if"), 100, (COUNT, *shape)).astype(dtype)
        is_python = not shape and dtype.name in ("bool", "int64", "float64") and rng.random() < 0.7
        forms = [np.asarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1], list]
        forms += [np.ndarray.tolist, lambda x: tuple(x.tolist()), collections.deque] * (
            0 not in shape
        )
        batch = forms[rng.integers(len(forms))](column)
        return column.tolist() if is_python else list(column), batch
    (left, first), (right, second) = (some_items(rng, depth - 1) for _ in range(2))
    mappings = [dict, collections.OrderedDict, lambda x: collections.defaultdict(list, x)]
    stored, handed = (mappings[i] for i in rng.integers(3, size=2))
    make, make_batch = [
        (lambda a, b: stored({"z": a, "a": b}), lambda a, b: handed({"a": b, "z": a})),
        (
            lambda a, b: {1: a, 0: b, 2: None},
            lambda a, b: types.MappingProxyType({0: b, 1: a, 2: None}),
        ),
        *((f, f) for f in (lambda a, b: (a, b), lambda a, b: [a, b], Pair)),
    ][rng.integers(5)]
    return list(map(make, left, right)), make_batch(first, second)


def through_state_dict(host, fresh):
    fresh.load_state_dict(pickle.loads(pickle.dumps(host.state_dict())))
    return fresh


def through_a_folder(host, fresh):
    with tempfile.TemporaryDirectory() as folder:
        runs.save(folder, host.config, host.state)
        return Stateful(fresh.config, runs.restore(folder, fresh.config, fresh.state))


COPIES = {
    "state_dict": through_state_dict,
    "pickle": lambda host, fresh: pickle.loads(pickle.dumps(host)),
    "pickle 5": lambda host, fresh: pickle.loads(pickle.dumps(host, protocol=5)),
    "copy": lambda host, fresh: copy.copy(host),
    "deepcopy": lambda host, fresh: copy.deepcopy(host),
}


@pytest.mark.slow
@settings(max_examples=14)
@given(rngs)
def test_any_pytree_goes_through_and_comes_back_from_each_way_of_saving(rng):
    items, batch = some_items(rng)
    replay = plrjax.UniformReplay(2 * COUNT)
    host, fresh = (Stateful(replay, replay.init({"item": items[0]})) for _ in range(2))
    host.add({"item": batch})
    host.add([{"item": item} for item in items])
    expected = jax.tree.map(lambda *rows: np.array(rows * 2), *items)
    for way in (*COPIES.values(), through_a_folder):
        back = way(host, fresh).state
        chex.assert_trees_all_equal(back, host.state, strict=True)
        assert jax.tree.structure(back.items["item"]) == jax.tree.structure(expected)
        for got, wanted in zip(*map(jax.tree.leaves, (back.items, expected)), strict=True):
            assert got.dtype == jax.dtypes.canonicalize_dtype(wanted.dtype)
            assert got.tolist() == wanted.tolist()


@pytest.mark.slow
@settings(max_examples=15)
@given(rngs)
def test_any_pytree_comes_back_from_a_folder_as_it_was(rng):
    tree, like, _ = some_items(rng)[0]
    with tempfile.TemporaryDirectory() as folder:
        runs.save(folder, None, tree)
        back = runs.restore(folder, None, like)
    assert repr(back) == repr(jax.tree.map(lambda x: x, tree))


@pytest.mark.slow
@pytest.mark.parametrize(
    "n", [np.array([True, True]).sum(), np.array(2), np.uint8(2), jax.numpy.int32(2)]
)
def test_a_numpy_integer_is_an_integer(n):
    expected = Stateful(SAMPLER, SAMPLER.init(), seed=2).sample(2, replace=False)
    sampler = SAMPLER.replace(num_tasks=n + 1)
    assert type(sampler.num_tasks) is int
    host = Stateful(sampler, sampler.init(), seed=n)
    assert host.sample(n, replace=np.False_).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "form", [tuple, iter, collections.deque, np.float16, lambda x: dict(enumerate(x)).values()]
)
def test_any_container_serves_for_a_batch(form):
    host = Stateful(SAMPLER, SAMPLER.init())
    host.update_scores(dict.fromkeys(range(3)).keys(), form([3, 2, 1]))
    assert host.state.scores.tolist() == [3, 2, 1]


@pytest.mark.slow
def test_a_large_integer_keeps_its_value_or_is_refused():
    big, done = np.array([[3 * 10**9]]), np.ones((1, 1), int)
    trajectory = Trajectory(big, done, 0 * done, value=0 * big, next_value=big)
    assert plrjax.add_advantages(trajectory, 0.9, 0.9).advantage.item() == 3e9
    assert plrjax.SumTree.from_values(big[0]).reduce().item() == 3e9
    sampler = plrjax.TaskSampler(3, strategy="max_mc")
    host = Stateful(sampler, sampler.init())
    host.update_with_rollouts([0], trajectory)
    assert host.state.best_return[0] == 3e9

    replay = plrjax.UniformReplay(4)
    host = Stateful(replay, replay.init({"reward": 0.0, "count": 0}))
    host.add({"reward": big[0], "count": [1.0]})
    assert host.state.items["reward"][0] == 3e9
    for name, value in (("count", 3 * 10**9), ("count", 0.5), ("reward", 1e39)):
        with pytest.raises(ValueError, match=rf"items\['{name}'\] holds .*, which does not fit"):
            host.add({"reward": [0], "count": [0]} | {name: [value]})
    with pytest.raises(TypeError, match=r"items\['count'\] must hold numbers"):
        host.add({"reward": [0], "count": ["one"]})
    actor = Actor(lambda params, greedy: plrjax.Policy(None), {})
    with pytest.raises(ValueError, match="observations holds 3000000000"):
        actor.act(big)


@pytest.mark.slow
def test_levels_may_hold_lists_and_typed_keys():
    space = plrjax.Generated(lambda key: [key, jax.random.uniform(key), jax.random.bits(key, (2,))])
    plr = plrjax.PLR(space, score="given", capacity=4)
    host = Stateful(plr, plr.init(KEY, 4))
    drawn = host.sample(3)
    host.update(drawn, Trajectory.from_episodes([0, 0, 0], score=[1, 2, 3]))
    keys, numbers, _ = copy.deepcopy(host).state.buffer.levels
    assert sorted(numbers[:3]) == sorted(drawn.levels[1])
    assert jax.vmap(jax.random.uniform)(keys[:3]).tolist() == numbers[:3].tolist()


def test_setting_a_field_applies_it_or_raises():
    host = Stateful(SAMPLER, SAMPLER.init())
    host.update_scores([0, 1, 2], [3, 2, 1])
    host.temperature = 0.5
    assert (host.temperature, host.config.temperature) == (0.5, 0.5)
    np.testing.assert_allclose(host.sample_weights(), np.array([36, 9, 4]) / 49, rtol=1e-6)
    for name, value, cause in (("temperature", 0, "positive"), ("num_tasks", 4, "only a config's")):
        with pytest.raises(ValueError, match=cause):
            setattr(host, name, value)
    with pytest.raises(AttributeError, match=r"no field 'temprature'.*did you mean 'temperature'"):
        host.temprature = 0.1
    host.strict = False
    host.update_scores([0], [np.nan])
    assert host.state.num_rejected == 1


class Named(Stateful):
    def __init__(self, name):
        super().__init__(SAMPLER, SAMPLER.init(), seed=4, strict=False)
        self.name = name


def test_a_subclass_sets_fields_too():
    host = Named("mine")
    host.temperature = 0.5
    assert host.config.temperature == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("way", COPIES)
def test_an_annealed_object_comes_back_whole(way):
    host = Named("mine")
    host.update_scores(host.sample(3, replace=False), [3, 2, 1])
    host.config = SAMPLER.replace(temperature=0.5)
    back = COPIES[way](host, Named("mine"))
    assert (type(back), back.name, back.strict, back.temperature) == (Named, "mine", False, 0.5)
    assert back.sample(8).tolist() == host.sample(8).tolist()
    assert through_state_dict(back, Named("third")).temperature == 0.5


def test_loading_takes_floats_back_to_what_they_were():
    host = Stateful(SAMPLER, SAMPLER.init())
    saved = host.state_dict()
    host.temperature = 0.5
    annealed = host.state_dict()
    host.load_state_dict(saved)
    assert host.temperature == 1

    del annealed["changes"]  # Format 1 allows that. The config must then be set first.
    host.temperature = 0.5
    host.load_state_dict(annealed)
    assert host.temperature == 0.5


def test_a_pickle_that_calls_the_constructor_opens():
    class Released:
        def __reduce__(self):
            return Stateful, (SAMPLER, jax.device_get(SAMPLER.init()), 7), {"_num_keys": 2}

    saved = pickle.loads(pickle.dumps(Released())).state_dict()
    assert (saved["seed"], saved["num_keys"]) == (7, 2)


@pytest.mark.slow
def test_an_actor_can_be_copied():
    agent = PPO(ActorCritic(Discrete(50), hidden_sizes=()))
    actor = Actor(agent.policy, agent.init(KEY, np.zeros(1)).params)
    twin = pickle.loads(pickle.dumps(actor))
    assert twin.act(np.zeros((4, 1))).action.tolist() == actor.act(np.zeros((4, 1))).action.tolist()


ROWS = [{"a": [1, 2], "b": Pair(3.0, 4)}, {"a": [5, 6], "b": Pair(7.0, 8)}]


@pytest.mark.parametrize(
    "batch",
    [
        iter(ROWS),
        np.array(ROWS),
        [collections.UserDict(row) for row in ROWS],
        {"a": np.array([[1, 2], [5, 6]], object), "b": tuple(row["b"] for row in ROWS)},
        {"a": [[1, 2], [5, 6]], "b": [(3, 4), (7, 8)]},
        {"a": [[1, 2], [5, 6]], "b": ((3, 7), (4, 8))},
    ],
)
def test_a_batch_may_be_built_in_any_usual_way(batch):
    replay = plrjax.UniformReplay(2)
    host = Stateful(replay, replay.init({"a": np.zeros(2, int), "b": Pair(0.0, 0)}))
    host.add([])
    host.add(batch)
    items = jax.tree.map(np.ndarray.tolist, host.state.items)
    assert items == {"a": [[1, 2], [5, 6]], "b": Pair([3, 7], [4, 8])}


def test_a_structured_array_is_a_dict_and_a_mask_is_never_dropped():
    replay = plrjax.UniformReplay(1)
    host = Stateful(replay, replay.init({"a": 0, "b": 0.0}))
    host.add(np.array([(1, 2.5)], [("a", int), ("b", float)]))
    assert (host.state.items["a"], host.state.items["b"]) == (1, 2.5)
    with pytest.raises(ValueError, match="priorities has masked entries"):
        host.add({"a": [1], "b": [1]}, np.ma.array([999.0], mask=[True]))


@pytest.mark.slow
@pytest.mark.parametrize("n", [np.uint8(200), np.array(200)])
def test_the_pure_api_takes_numpy_integers_as_sizes(n):
    adr, buffer = plrjax.ADR(plrjax.Box({"x": (0, 1)})), plrjax.LevelBuffer(n)
    replay = plrjax.PrioritizedReplay(n)

    def draws():
        return (
            plrjax.SumTree.empty(n).sample(KEY, n),
            adr.sample(KEY, adr.init(KEY, n), n)[1].serial,
            buffer.sample(KEY, buffer.init(0), n)[1].levels,
            replay.sample(KEY, replay.init(0), n).items,
            ActorCritic(Discrete(n), cell="gru", memory_size=n).initial_memory(),
        )

    assert {x.shape for x in jax.eval_shape(draws)} == {(200,)}
