"""What both agents respect in any network: masks, and variables that are not trained."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax.agents import DQN, PPO, ActorCritic, QNetwork
from plrjax.envs import Discrete
from plrjax.training import Trainer
from tests.helpers import KEY, Countdown, assert_drawn_from, countdowns


class Frozen(nn.Module):
    @nn.compact
    def __call__(self, x):
        order = self.variable("constants", "order", lambda: jnp.array([2, 0, 1]))
        return nn.BatchNorm(use_running_average=True)(x[:, order.value])


class Masked(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x) + jnp.array([-jnp.inf, 0, 0])


def dqn(network):
    replay = plrjax.UniformReplay(64, num_streams=4)
    return DQN(network, replay, batch_size=8, num_batches=1, min_size=32, exploration_updates=60)


def train(agent):
    trainer = Trainer(Countdown(), plrjax.Uniform(plrjax.Finite(countdowns([3], [1]))), agent, 4, 4)

    @jax.jit
    def run():
        keys, first = jax.random.split(KEY, 60), trainer.init(KEY)
        return first, *jax.lax.scan(lambda state, key: trainer.step(key, state), first, keys)

    return run()


def test_dqn_never_takes_a_masked_action():
    agent = dqn(Masked())
    first, last, metrics = train(agent)
    assert set(last.agent.replay.items.action.tolist()) == {1, 2}
    assert np.isfinite(metrics["agent/loss"]).all()
    assert last.agent.replay.num_rejected == 0
    _, decision = agent.behavior(first.agent).act(KEY, None, jnp.zeros((4000, 3)))
    assert_drawn_from(decision.action, [0, 0.5, 0.5])


@pytest.mark.parametrize(
    "agent",
    [
        dqn(QNetwork(Discrete(2), (4,), Frozen())),
        PPO(ActorCritic(Discrete(2), (4,), encoder=Frozen()), num_epochs=1, num_minibatches=1),
    ],
    ids=["dqn", "ppo"],
)
def test_only_parameters_are_trained(agent):
    state = train(agent)[1].agent
    for variables in (
        (state.params["network"], state.target) if isinstance(agent, DQN) else [state.params]
    ):
        statistics = variables["batch_stats"]["encoder"]["BatchNorm_0"]
        assert (statistics["mean"].tolist(), statistics["var"].tolist()) == ([0] * 3, [1] * 3)
        assert variables["constants"]["encoder"]["order"].tolist() == [2, 0, 1]
        scale = variables["params"]["encoder"]["BatchNorm_0"]["scale"]
        assert np.isfinite(scale).all()
        assert (scale != 1).all()
