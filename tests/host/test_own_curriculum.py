"""A user's own curriculum is heard and seen through the adapters, as the bundled ones are."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import plrjax
from plrjax.host import Stateful
from plrjax.host.gymnasium import CurriculumEnvs
from tests.helpers import KEY
from tests.host import toy

SPACE = plrjax.Finite({"length": np.arange(1, 4)})
MESSAGE = "only one level is ever drawn; raise `width`"


class NarrowState(plrjax.CurriculumState):
    counts: jax.Array


class Narrow(plrjax.Curriculum):
    """Draws among the first ``width`` levels, and counts the draws of each."""

    width: float = 1.0

    def init(self, key, num_actors):
        return NarrowState.start(counts=jnp.zeros(len(self.space), jnp.int32))

    def sample(self, key, state, n, where=None):
        where = jnp.ones(n, bool) if where is None else where
        tasks = jnp.int32(self.width * jax.random.uniform(key, (n,)))
        state, serial = state.count_draws(where)
        state = state.replace(counts=state.counts.at[tasks].add(jnp.int32(where)))
        return state, plrjax.Ticket(self.space[tasks], serial, where)

    def metrics(self, state):
        return super().metrics(state) | {"num_seen": jnp.sum(state.counts > 0)}

    def diagnose(self, metrics):
        return {"narrow": MESSAGE} if metrics["num_seen"] == 1 else {}

    def snapshot(self, state):
        return {"counts": state.counts}


MIXED = plrjax.Mixture([plrjax.Uniform(SPACE), Narrow(SPACE)], names=["any", "own"])
alone_and_mixed = pytest.mark.parametrize(
    ("config", "prefix", "warning"),
    [
        (Narrow(SPACE), "", f"Narrow: {MESSAGE}"),
        (MIXED, "own/", f"Mixture: in its part own, {MESSAGE}"),
    ],
    ids=["alone", "mixed"],
)


def train(host, num_updates):
    for _ in range(num_updates):
        host.update(host.sample(2), plrjax.Trajectory.from_episodes(np.zeros(2)))


@alone_and_mixed
def test_stateful_warns_once_and_answers_when_asked(config, prefix, warning):
    host = Stateful(config, config.init(KEY, 2))
    assert host.diagnose() == {}
    with pytest.warns(UserWarning, match=MESSAGE) as said:
        train(host, 30)
    assert [(str(x.message), x.filename) for x in said] == [(warning, __file__)]
    assert host.diagnose() == {f"{prefix}narrow": warning.partition(": ")[2]}
    ((name, counts),) = host.snapshot().items()
    assert (name, type(counts)) == (f"{prefix}counts", np.ndarray)
    assert counts.tolist() == [host.metrics()[f"{prefix}num_draws"], 0, 0]


def test_a_curriculum_that_finds_nothing_wrong_is_silent():
    config = Narrow(SPACE, width=3.0)
    host = Stateful(config, config.init(KEY, 2))
    with warnings.catch_warnings(action="error"):
        train(host, 30)
    assert host.diagnose() == {}


@alone_and_mixed
def test_the_gymnasium_adapter_gives_the_same_warning(config, prefix, warning):
    envs = CurriculumEnvs(SyncVectorEnv([toy.make] * 2), Stateful(config, config.init(KEY, 2)))
    envs.reset(seed=0)
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(60):
            envs.step(np.zeros(2, int))
    assert [str(x.message) for x in said] == [warning]


@pytest.mark.parametrize("config", [plrjax.UniformReplay(4), plrjax.LevelBuffer(4)])
def test_a_buffer_has_nothing_to_report(config):
    assert Stateful(config, config.init(np.float32(0))).diagnose() == {}
