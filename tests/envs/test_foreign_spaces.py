"""Any space of gymnax or Gymnasium is converted exactly, or refused by name."""

import itertools
import types

import gymnasium.spaces as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces as gymnax
from hypothesis import given, settings
from hypothesis import strategies as st

from plrjax._core import nests
from plrjax.envs import Continuous, Discrete, MultiDiscrete, from_gymnax, random_action
from plrjax.envs.adapters.spaces import convert, foreign_action
from tests.helpers import KEY, rngs


class Echo:
    """Shows the action that it was given."""

    default_params = None

    def __init__(self, space):
        self.action_space = lambda params: space

    def reset(self, key, params):
        return 0, 0

    def step(self, key, state, action, params):
        return action, state, 0.0, False, False, {}


@pytest.mark.parametrize(
    "space", [gym.Discrete(3, start=-1), gymnax.Box(-1, 1, (), jnp.int32), gym.Box(-1, 1, (), int)]
)
def test_choices_reach_the_environment_as_it_declared_them(space):
    env = from_gymnax(Echo(space))
    assert env.action_space == Discrete(3)
    seen = [env.step(KEY, env.reset(KEY, {})[1], action).observation for action in range(3)]
    assert [(x.item(), x.dtype) for x in seen] == [(x, jnp.int32) for x in (-1, 0, 1)]


def a_part(rng):
    """A space, and for each element its values in order; or ``None`` if they are floats."""
    shape = [(), (1,), (3,), (2, 2)][rng.integers(4)]
    first, sizes = rng.integers(-4, 5, shape), rng.integers(1, 5, shape)
    dtype = rng.choice(["int8", "int32", "int64"])
    kind = rng.choice(["Discrete", "MultiDiscrete", "MultiBinary", "Box", "bools", "floats"])
    is_gymnax = rng.random() < 0.5
    if kind == "Discrete":
        first, sizes = np.array(0 if is_gymnax else first.flat[0]), np.array(sizes.flat[0])
        space = (
            gymnax.Discrete(int(sizes)) if is_gymnax else gym.Discrete(sizes[()], start=first[()])
        )
    elif kind == "MultiDiscrete" and shape:
        space = gym.MultiDiscrete(sizes, dtype, start=first)
    elif kind in ("MultiBinary", "bools") and shape:
        first, sizes = np.zeros(shape, int), np.full(shape, 2)
        space = gym.MultiBinary(shape) if kind == "MultiBinary" else gym.Box(0, 1, shape, bool)
    else:
        dtype = rng.choice(["float16", "float32", "float64"]) if kind == "floats" else dtype
        ends = np.array(first, dtype), np.array(first + sizes - 1, dtype)
        space = (gymnax if is_gymnax else gym).Box(*ends, shape, np.dtype(dtype))
    return space, first, first + sizes - 1


def a_space(rng, depth=2):
    """A space, and a plain nest of lists: each part, and its elements' first and last values."""
    if not depth or rng.random() < 0.4:
        part = a_part(rng)
        return part[0], list(part)
    spaces, parts = zip(*(a_space(rng, depth - 1) for _ in range(rng.integers(1, 4))), strict=True)
    suite = gym if all(isinstance(x, gym.Space) for x in spaces) else gymnax
    if rng.random() < 0.5:
        return suite.Tuple(spaces), parts
    return suite.Dict(dict(zip("zam", spaces, strict=False))), dict(zip("zam", parts, strict=False))


@pytest.mark.slow
@settings(max_examples=60)
@given(rngs)
def test_a_converted_space_has_one_action_for_each_of_the_original(rng):
    space, parts = a_space(rng)
    ours = convert(space)
    action = foreign_action(space, space, jax.jit(lambda: random_action(KEY, ours))())

    def check(part, own, value):
        part, first, last = part
        assert (value.shape, value.dtype) == (part.shape, jax.dtypes.canonicalize_dtype(part.dtype))
        assert part.contains(np.asarray(value, part.dtype))
        if np.dtype(part.dtype).kind == "f":
            assert own == Continuous(part.shape, first.ravel(), last.ravel())
            return
        sizes = np.array(own.sizes if isinstance(own, MultiDiscrete) else own.n)
        assert sizes.ravel().tolist() == (last - first + 1).ravel().tolist()
        for choice in range(4):
            got = foreign_action(part, part, np.minimum(choice, sizes - 1))
            np.testing.assert_array_equal(got, np.minimum(first + choice, last))

    nests.each(check, parts, own=ours, action=action)


class OneHot(gymnax.Discrete):
    def __init__(self, n):
        super().__init__(n)
        self.shape = (n,)


UNCONVERTIBLE = [
    gym.OneOf([gym.Discrete(2), gym.Discrete(3)]),
    gym.Sequence(gym.Discrete(2)),
    gym.Text(3),
    gym.Graph(gym.Discrete(2), None),
    gym.Dict(),
    gym.Dict({1: gym.Discrete(2)}),
    gym.Discrete(2, start=2**40),
    gym.Box(-np.inf, np.inf, (2,), np.int64),
    gymnax.Discrete(0),
    gymnax.Box(0, 300, (2,), jnp.uint8),
    gymnax.Box(0, 1, (0,), jnp.int32),
    OneHot(3),
    *(types.SimpleNamespace(**{name: 3}) for name in ("n", "nvec", "low", "spaces")),
]


@pytest.mark.parametrize("space", UNCONVERTIBLE, ids=lambda space: type(space).__name__)
@settings(max_examples=4)
@given(st.lists(st.booleans(), max_size=2))
def test_any_other_is_refused_by_its_place_and_class(space, nesting):
    place, whole = "", space
    for is_dict in nesting:
        whole = gymnax.Dict({"arm": whole}) if is_dict else gymnax.Tuple([gym.Discrete(2), whole])
        place = ("['arm']" if is_dict else "[1]") + place
    with pytest.raises(TypeError) as refusal:
        convert(whole)
    assert f"action_space{place}, a {type(space).__name__}, cannot be" in str(refusal.value)


def test_a_suites_own_copy_of_a_class_is_known():
    class Discrete:
        n, shape, dtype = 17, (), jnp.int32

    assert convert(Discrete()).n == 17
    pairs = itertools.product(range(2), range(3))
    grid = gym.MultiDiscrete([[2], [3]], start=[[5], [-1]])
    assert [foreign_action(grid, grid, np.array(x)).tolist() for x in pairs][-1] == [[6], [1]]
