import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Box, Finite, Sequential, TaskPLR, Uniform
from tests.helpers import KEY, assert_drawn_from

SPACE = Finite(jnp.arange(5))


def test_uniform_is_uniform():
    curriculum = Uniform(SPACE)
    _, drawn = curriculum.sample(KEY, curriculum.init(KEY, 1), 10_000)
    assert_drawn_from(drawn.levels, np.full(5, 0.2))


def test_sequential_goes_round_and_masked_rows_take_no_turn():
    curriculum = Sequential(SPACE)
    state, drawn = curriculum.sample(KEY, curriculum.init(KEY, 4), 4)
    assert drawn.levels.tolist() == [0, 1, 2, 3]
    state, drawn = curriculum.sample(KEY, state, 4, where=[False, True, False, True])
    assert drawn.task.tolist() == [-1, 4, -1, 0]
    assert curriculum.sample(KEY, state, 4)[1].levels.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("cls", [Sequential, TaskPLR])
def test_a_space_that_is_not_finite_is_refused(cls):
    with pytest.raises(TypeError, match="space must be a plrjax Finite, got Box; Finite"):
        cls(Box({"x": (0, 1)}))


def test_bare_levels_are_not_a_space():
    with pytest.raises(TypeError, match=r"Finite\(levels\) makes one"):
        Uniform({"x": jnp.arange(3)})
