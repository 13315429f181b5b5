import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization, struct

import plrjax.runs
from plrjax import MaxTree, SumTree
from plrjax._core.config import Config, static, static_or_part
from plrjax._core.nodes import Node


def subclasses(cls):
    return [each for sub in cls.__subclasses__() for each in (sub, *subclasses(sub))]


def test_every_pytree_class_of_the_library_has_its_class_in_its_structure():
    own = [cls for cls in subclasses(struct.PyTreeNode) if cls.__module__.startswith("plrjax.")]
    assert len(own) > 50
    assert [cls for cls in own if not issubclass(cls, Node)] == []


def test_jit_never_runs_the_program_of_another_class():
    """With flax's own base class, about one in six of these classes gets another's result."""
    kinds = [type(f"Tree{i}", (SumTree,), {"number": i}) for i in range(400)]
    nodes = [kind(0.0, 0.0, 1) for kind in kinds]
    number_of = jax.jit(lambda node: node.number)
    assert [number_of.trace(node).jaxpr.jaxpr.outvars[0].val for node in nodes] == list(range(400))
    for a, b in itertools.pairwise(map(jax.tree.structure, nodes)):
        assert a != b


def test_trees_of_two_kinds_cannot_be_mixed_up():
    with pytest.raises(ValueError, match="MaxTree"):
        jax.tree.map(jnp.add, SumTree.empty(4), MaxTree.empty(4))


def test_a_subclass_is_still_a_flax_dataclass():
    @struct.dataclass
    class Mine(plrjax.CurriculumState):
        total: jax.Array
        size: int = struct.field(pytree_node=False, default=3)

        def __post_init__(self):
            object.__setattr__(self, "twice", 2 * self.size)

    state = Mine.start(total=jnp.arange(2.0))
    assert jax.jit(lambda x: x)(state).twice == 6
    blank = jax.tree.map(jnp.zeros_like, state)
    restored = serialization.from_bytes(blank, serialization.to_bytes(state))
    assert (type(restored), restored.size) == (Mine, 3)
    np.testing.assert_array_equal(restored.total, [0, 1])


def test_a_config_is_unflattened_without_its_checks_and_its_parts_come_last():
    class Part(Config):
        rate: float

    class Whole(Config):
        part: Part | str = static_or_part()
        size: int = static(default=2)
        scale: float = 1.0

        def __post_init__(self):
            assert self.scale > 0

    found = jax.tree.leaves_with_path(Whole(Part(0.5)))
    assert [jax.tree_util.keystr(path) for path, _ in found] == [".scale", ".part.rate"]
    for part, negated in (Part(0.5), Part(-0.5)), ("name", "name"):
        whole = jax.tree.map(lambda x: -x, Whole(part))
        assert vars(whole) == {"part": negated, "size": 2, "scale": -1}
