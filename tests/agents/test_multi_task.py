"""The trunk, splitting and meta-splitting networks."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from plrjax.agents import MetaSplittingNetwork, SplittingNetwork, TrunkNetwork
from tests.helpers import KEY

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("exact_products")]

NETWORK = SplittingNetwork(num_tasks=4, num_outputs=2, hidden_sizes=(2, 2), max_copies=3)
META = MetaSplittingNetwork(NETWORK, num_tasks=4)
TRUNK = TrunkNetwork(4, 2, hidden_sizes=(3,), head_sizes=(5,), task_input=True)
X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
TASKS = np.array([0, 1, 2, 3, 0, 1, 0, 2], np.int32)
WHOLE = np.zeros((3, 4), np.int32)
ROUTES = np.array([[0, 0, 0, 0], [0, 1, 0, 1], [2, 0, 1, 0]], np.int32)

apply, split = jax.jit(NETWORK.apply), jax.jit(NETWORK.split)
choose = jax.jit(NETWORK.choose_split)


def mask(*tasks):
    return np.isin(np.arange(4), tasks)


def random_like(tree, seed=1):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), tree)


def random_variables(routes=ROUTES):
    """Every copy differs from the others, even those that are not in use."""
    params = random_like(jax.eval_shape(NETWORK.init, KEY, X, TASKS)["params"])
    return {"params": params, "routes": {"copy": routes, "num_rejected": np.int32(0)}}


def variables_of(network):
    if network is TRUNK:
        return random_like(jax.eval_shape(TRUNK.init, KEY, X, TASKS))
    if network is META:
        variables = META.adopt(random_variables())
        return variables | {"params": random_like(variables["params"])}
    return random_variables()


def row_loss(outputs):
    return jnp.square(outputs - X).sum(-1)


def gradient_of_task(network, variables):
    @jax.jit
    @jax.grad
    def gradient(params, task, tasks=TASKS):
        losses = row_loss(network.apply(variables | {"params": params}, X, tasks))
        return jnp.mean(losses, where=tasks == task)

    return lambda *arguments: jax.device_get(gradient(variables["params"], *arguments))


def is_touched(layer):
    return (layer["kernel"].any(axis=(1, 2)) | layer["bias"].any(axis=1)).tolist()


def test_the_hand_worked_network_before_and_after_every_split_with_one_trace():
    variables = random_variables(WHOLE)
    for k, layer in enumerate(variables["params"].values(), start=1):
        layer["kernel"][0], layer["bias"][0] = k * np.eye(2), k
    expected = 3 * np.tanh(2 * np.tanh(X + 1) + 2) + 3

    @jax.jit
    @chex.assert_max_traces(n=1)
    def split_and_apply(variables, *arguments):
        variables = NETWORK.split(variables, *arguments)
        return variables, NETWORK.apply(variables, X, TASKS)

    np.testing.assert_allclose(apply(variables, X, TASKS), expected, rtol=1e-5)
    for layer in (1, 0, 2):
        for copy, a, b in (0, mask(1), mask(0, 2, 3)), (1, mask(0, 3), mask(2)):
            variables, outputs = split_and_apply(variables, layer, copy, a, b)
            np.testing.assert_allclose(outputs, expected, rtol=1e-5)
    assert variables["routes"]["copy"].tolist() == [[1, 0, 2, 1]] * 3
    assert variables["routes"]["num_rejected"] == 0


def test_each_task_goes_through_its_own_copies_and_a_split_changes_no_bit():
    variables = random_variables()
    outputs = apply(variables, X, TASKS)
    for x, task, got in zip(X, TASKS, np.asarray(outputs), strict=True):
        for i, layer in enumerate(variables["params"].values()):
            copy = ROUTES[i, task]
            x = (np.tanh(x) if i else x) @ layer["kernel"][copy] + layer["bias"][copy]
        np.testing.assert_allclose(got, x, atol=1e-5)
    after = NETWORK.split(variables, 1, 1, [3], [1])
    assert after["routes"]["copy"][1].tolist() == [0, 2, 0, 1]
    assert NETWORK.num_copies(after).tolist() == [1, 3, 3]
    np.testing.assert_array_equal(apply(after, X, TASKS), outputs)


def test_lanes_of_a_vmap_split_apart():
    variables = random_variables()
    lanes = np.array([0, 1, 1]), np.array([mask(0, 1, 3), mask(0), mask(0)]), np.arange(3) < 2
    after = jax.jit(jax.vmap(lambda k, a, on: NETWORK.split(variables, k, 0, a, [2], on)))(*lanes)
    assert np.sum(np.asarray(after["routes"]["copy"]) != ROUTES, axis=2).tolist() == [
        [1, 0, 0],
        [0, 1, 0],
        [0, 0, 0],
    ]
    assert after["routes"]["num_rejected"].tolist() == [0, 0, 0]
    for lane in range(3):
        own = jax.tree.map(lambda x, lane=lane: np.asarray(x)[lane], after)
        np.testing.assert_array_equal(apply(own, X, TASKS), apply(variables, X, TASKS))


@pytest.mark.parametrize(
    ("layer", "copy", "a", "b", "cause"),
    [
        (3, 0, 0, 2, "layer must be from 0 to 2, got 3"),
        (-2, 0, 0, 2, "layer must be from 0 to 2, got -2"),
        (1, 2, 0, 2, "copy must be one of the 2 that layer 1 has in use, got 2"),
        (1, 0, -4, 2, r"tasks_a must be from 0 to 3, got \[-4\]"),
        (1, 0, 0, 4, r"tasks_b must be from 0 to 3, got \[4\]"),
        (1, 0, 0, 1, r"divide the copy's tasks, \[0, 2\], in two; got \[0\] and \[1\]"),
        (0, 0, 0, 1, "must divide"),
        (2, 1, 2, 2, "must divide"),
        (2, 0, 1, 3, "layer 2 has all its 3 copies in use; raise max_copies"),
    ],
)
def test_a_bad_split_raises_or_under_jit_is_counted(layer, copy, a, b, cause):
    variables = random_variables()
    with pytest.raises(ValueError, match=cause):
        NETWORK.split(variables, layer, copy, [a], [b])
    after = split(variables, layer, copy, [a], [b])
    variables["routes"]["num_rejected"] = np.int32(1)
    chex.assert_trees_all_equal(after, variables)


def test_a_clone_takes_the_step_that_its_original_would_have():
    variables, optimizer = random_variables(), optax.adam(0.1)
    params = variables["params"]

    @jax.jit
    def step_after_a_split(gradient):
        _, state = optimizer.update(random_like(params, 2), optimizer.init(params))
        after = NETWORK.split(variables, 1, 1, [3], [1])
        expected, _ = optimizer.update(gradient, state)
        gradient, state = NETWORK.follow_split((gradient, state), variables, after)
        return optimizer.update(gradient, state)[0], expected

    got, expected = jax.device_get(step_after_a_split(random_like(params, 3)))
    expected["layer_1"] = {part: x[[0, 1, 1]] for part, x in expected["layer_1"].items()}
    chex.assert_trees_all_close(got, expected, rtol=1e-5)


def test_task_gradients_and_distances_equal_those_of_separate_calls():
    variables = random_variables()

    @jax.jit
    def both(tasks):
        gradients = NETWORK.task_gradients(variables, X, tasks, row_loss)
        return gradients, NETWORK.gradient_distances(gradients)

    gradients, distances = jax.device_get(both(TASKS))
    separate = list(map(gradient_of_task(NETWORK, variables), range(4)))
    for k, name in enumerate(NETWORK.layer_names):
        flat = []
        for task, copy in enumerate(ROUTES[k]):
            layer = separate[task][name]
            assert is_touched(layer) == [c == copy for c in range(3)]
            for part, x in layer.items():
                np.testing.assert_allclose(gradients[name][part][task], x[copy], 1e-4, 1e-6)
            flat.append(np.append(layer["kernel"][copy], layer["bias"][copy]))
        expected = np.square(np.array(flat)[:, None] - flat).sum(-1)
        np.testing.assert_allclose(distances[k], expected, 1e-3, 1e-6)

    without, _ = jax.device_get(both(np.where(TASKS == 3, -1, TASKS)))
    expected = jax.tree.map(lambda x: np.concatenate([x[:3], 0 * x[3:]]), gradients)
    chex.assert_trees_all_close(without, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("routes", "points", "counts", "threshold", "expected"),
    [
        (WHOLE, [[0, 1, 0, 1], [0, 9, 7, 1], [0, 0, 0, 2]], [1] * 4, 0, (1, 0, [0, 3], [1, 2])),
        # Layer 2 is full, and in layer 1 the farthest tasks are apart already.
        (ROUTES, [[0, 0, 0, 1], [0, 50, 1, 52], [0, 0, 0, 9]], [1] * 4, 0, (1, 1, [1], [3])),
        # Task 3 has few rows, and then none.
        (ROUTES, [[0] * 4, [0, 0, 1, 2], [0] * 4], [99, 99, 99, 1], 0, (1, 0, [0], [2])),
        (ROUTES, [[0, 9, 0, 9], [0, 0, 1, 9], [0] * 4], [1, 1, 1, 0], 0, (1, 0, [0], [2])),
        (ROUTES, [[0, 9, 0, np.nan], [0, 0, 1, np.inf], [0] * 4], [1] * 4, 0, (1, 0, [0], [2])),
        (WHOLE, [[0, 0, 0, 2]] * 3, [1] * 4, 1.9, (0, 0, [0, 1, 2], [3])),
        (WHOLE, [[0, 0, 0, 2]] * 3, [1] * 4, 2, None),
        (WHOLE, [[0] * 4] * 3, [1] * 4, 0, None),
    ],
)
def test_the_chosen_split(routes, points, counts, threshold, expected):
    points = np.array(points, np.float32)
    with np.errstate(invalid="ignore"):
        distances = np.square(points[:, None] - points[..., None])
    variables = {"routes": {"copy": routes}}
    layer, copy, a, b, where = choose(variables, distances, np.array(counts), np.float32(threshold))
    found = layer, copy, np.flatnonzero(a).tolist(), np.flatnonzero(b).tolist()
    assert (found if where else None) == expected


def test_the_trunk_is_shared_and_a_head_is_not():
    variables = variables_of(TRUNK)
    trunk, first, last = (variables["params"][name] for name in ("trunk_0", "head_0", "head_1"))
    hidden = np.tanh(np.hstack([X, np.eye(4)[TASKS]]) @ trunk["kernel"] + trunk["bias"])
    expected = [
        np.tanh(x @ first["kernel"][t] + first["bias"][t]) @ last["kernel"][t] + last["bias"][t]
        for x, t in zip(hidden, TASKS, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(TRUNK.apply)(variables, X, TASKS), expected, atol=1e-5)
    gradient = gradient_of_task(TRUNK, variables)(2)
    assert gradient["trunk_0"]["bias"].all()
    assert is_touched(gradient["head_0"]) == is_touched(gradient["head_1"]) == mask(2).tolist()


def test_meta_splitting_mixes_the_copies_in_use_and_learns_nothing_else():
    variables = variables_of(META)
    logits, x = variables["params"]["logits"], X
    for k, layer in enumerate(random_variables()["params"].values()):
        weights = np.exp(logits[k, TASKS, : k + 1])  # Layer k has k + 1 copies.
        copies = [x @ layer["kernel"][c] + layer["bias"][c] for c in range(k + 1)]
        x = np.einsum("nc,cno->no", weights, np.tanh(copies) if k < 2 else copies)
        x /= weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(jax.jit(META.apply)(variables, X, TASKS), x, atol=1e-5)

    of_all = jax.grad(lambda v: META.apply(v, X, 1).sum(), allow_int=True)
    gradient = jax.device_get(jax.jit(of_all)(variables))
    assert not any(x.any() for x in jax.tree.leaves(gradient["frozen"]["network"]["params"]))
    touched = np.argwhere(gradient["params"]["logits"]).tolist()
    assert touched == [[1, 1, 0], [1, 1, 1], [2, 1, 0], [2, 1, 1], [2, 1, 2]]
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.eval_shape(META.init, KEY, X, 0), variables)


@pytest.mark.parametrize("network", [TRUNK, NETWORK, META], ids=["trunk", "splitting", "meta"])
def test_a_task_out_of_range_gives_zeros_and_no_gradient(network):
    variables = variables_of(network)

    @jax.jit
    def run(tasks):
        outputs, back = jax.vjp(
            lambda params: network.apply(variables | {"params": params}, X, tasks),
            variables["params"],
        )
        return outputs, back(X)

    results = jax.device_get(run(np.array([-1, 4, -4, 2**31 - 1] * 2, np.int32)))
    assert not any(x.any() for x in jax.tree.leaves(results))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda v: TrunkNetwork(0, 1), "num_tasks must be at least 1"),
        (lambda v: TrunkNetwork(1, 1, head_sizes=8), "head_sizes must be a tuple"),
        (lambda v: SplittingNetwork(2, 1, max_copies=0), "max_copies must be at least 1"),
        (lambda v: MetaSplittingNetwork(TRUNK, 1), "network must be a plrjax SplittingNetwork"),
        (lambda v: NETWORK.apply(v, X, TASKS[:, None]), r"tasks must have shape \(8,\)"),
        (lambda v: NETWORK.apply(v, X, 1.0), "tasks must hold integers"),
        (lambda v: NETWORK.apply({"params": v["params"]}, X, 0), "must have routes"),
        (lambda v: META.apply(v, X, 0), "must have frozen"),
        (lambda v: META.apply(META.adopt(v), X[:, :1], 0), "inputs must have shape"),
        (lambda v: NETWORK.split(v, 0, 0, [True], [1]), r"tasks_a must have shape \(4,\)"),
        (lambda v: NETWORK.split(v, 0.5, 0, [0], [1]), "layer must hold integers"),
        (lambda v: NETWORK.task_gradients(v, X, TASKS, jnp.sum), "the result of loss must"),
        (lambda v: NETWORK.gradient_distances(v["params"]), "must be of 4 tasks, got 3"),
        (lambda v: NETWORK.choose_split(v, np.ones((4, 4))), "distances must have shape"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        jax.eval_shape(call, random_variables())
