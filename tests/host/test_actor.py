import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Decision, Policy
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete
from plrjax.host import Actor
from tests.helpers import KEY, assert_drawn_from

AGENT = PPO(ActorCritic(Discrete(3), hidden_sizes=()))


def with_logits(logits):
    params = jax.tree.map(np.zeros_like, AGENT.init(KEY, np.zeros(2)).params)
    params["params"]["policy_out"]["bias"] = np.array(logits, np.float32)
    return params


def test_sampled_and_greedy_actions_and_a_swap_of_parameters():
    traces = []

    def policy(params, greedy):
        traces.append(greedy)
        return AGENT.policy(params, greedy)

    actor = Actor(policy, with_logits(np.log([0.2, 0.5, 0.3])))
    decision = actor.act(np.zeros((3000, 2)))
    assert_drawn_from(decision.action, np.array([0.2, 0.5, 0.3]))
    np.testing.assert_allclose(
        np.exp(decision.log_prob), np.take([0.2, 0.5, 0.3], decision.action), 1e-5
    )
    assert actor.act([np.zeros(2)] * 3, greedy=True).action.tolist() == [1] * 3

    before, actor.params = len(traces), (params := with_logits([0, 0, 1]))
    params["params"]["policy_out"]["bias"][0] = 9  # The actor has its own copy.
    assert actor.act([[0.0, 0.0]] * 4, greedy=True).action.tolist() == [2] * 4
    assert len(traces) == before
    with pytest.raises(ValueError, match=r"\['bias'\] must have shape \(3,\)"):
        actor.params = with_logits([0, 1])


def test_each_seed_and_worker_has_its_own_stream():
    def policy(params, greedy):
        return Policy(lambda key, memory, x: (memory, Decision(jax.random.bits(key, x.shape))))

    actors = [Actor(policy, {}, seed=s, worker=w) for s, w in ((0, 0), (0, 1), (1, 0), (0, 0))]
    *streams, again = ([actor.act([0.0]).action.item() for _ in range(3)] for actor in actors)
    assert (len(set(np.ravel(streams))), again) == (9, streams[0])


def test_a_memory_lasts_until_its_row_is_reset():
    def policy(params, greedy):
        return Policy(lambda key, total, x: (total + x, Decision(total + x)), jnp.float32(10))

    actor = Actor(policy, {})
    actor.act([1.0, 2, 3])
    assert actor.act([1.0, 2, 3], reset=[False, True, False]).action.tolist() == [12, 12, 16]
    with pytest.raises(ValueError, match="must have the 3 rows"):
        actor.act([1.0])
    assert actor.act([1.0], reset=[True]).action.tolist() == [11]
