"""A field's annotation says which values it takes."""

import inspect
from typing import Annotated

import numpy as np
import pytest

import plrjax.training
from plrjax._core import rules
from plrjax._core.config import Config, static
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete

NETWORK = ActorCritic(Discrete(2))


class Ruled(Config):
    share: rules.Fraction = 0.5
    limit: Annotated[int, rules.size(maximum=9)] | None = static(default=None)
    layers: rules.Sizes = static(default=())


def test_a_value_is_checked_and_converted_and_none_only_where_it_is_allowed():
    assert vars(Ruled(1, np.int32(9), [2, 3])) == {"share": 1, "limit": 9, "layers": (2, 3)}
    with pytest.raises(ValueError, match="limit must be at most 9, got 10"):
        Ruled(limit=10)
    with pytest.raises(TypeError, match="share must be a number, got None"):
        Ruled(None)


def test_a_subclasss_own_default_is_checked():
    class Wrong(PPO):
        gamma: float = 99.0

    with pytest.raises(ValueError, match="gamma must be between 0 and 1, got 99"):
        Wrong(NETWORK)


def test_a_subclass_may_work_out_a_value_before_it_is_checked():
    class Automatic(plrjax.PLR):
        def __post_init__(self):
            object.__setattr__(self, "capacity", self.capacity or 7)
            super().__post_init__()

    assert Automatic(plrjax.Seeds(), capacity=None).capacity == 7


def test_unreal_replay_refuses_more_items_than_it_can_count_exactly():
    with pytest.raises(ValueError, match="capacity must be at most 16,777,216"):
        plrjax.UnrealReplay(2**24 + 1)


def descendants(cls):
    for child in cls.__subclasses__():
        yield from (child, *descendants(child))


@pytest.mark.parametrize("root", [Config, rules.Checked])
def test_no_class_with_rules_passes_over_the_checks_of_its_bases(root):
    ruled = [x for x in descendants(root) if x.__module__.startswith("plrjax.") and rules._rules(x)]
    assert len(ruled) > 10
    for base in {base for cls in ruled for base in cls.__mro__[: cls.__mro__.index(root)]}:
        if "__post_init__" in vars(base):
            assert "super().__post_init__()" in inspect.getsource(base.__post_init__), base
