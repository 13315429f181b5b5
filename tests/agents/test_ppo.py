import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Finite, Uniform, rollout, start
from plrjax.agents import PPO, ActorCritic
from plrjax.agents.ppo import _minibatch, _shuffle
from plrjax.envs import Continuous, Discrete, MultiDiscrete, Simplex
from plrjax.training import Trainer
from tests.helpers import KEY, Countdown, countdowns


@dataclasses.dataclass(frozen=True)
class Recall:
    """Shows a cue of 0 or 1 on the first step only, and pays for answering it on the last."""

    action_space: Discrete | Continuous
    length: int

    def reset(self, key, cue):
        return {"cue": 2.0 * cue - 1}, (cue, 0)

    def step(self, key, state, action):
        cue, time = state
        done = time + 1 == self.length
        reward = done * (1 - jnp.abs(action - cue).sum())
        return {"cue": jnp.float32(0)}, (cue, time + 1), reward, done, False, {}


@pytest.mark.parametrize(
    ("action_space", "cell", "length"),
    [
        (Discrete(2), None, 1),
        pytest.param(Continuous((1,), -1, 2), None, 1, marks=pytest.mark.default_compiler),
        (Discrete(2), "lstm", 3),
        pytest.param(Continuous((), 0, 1), "gru", 3, marks=pytest.mark.default_compiler),
    ],
)
def test_learns(action_space, cell, length):
    network = ActorCritic(action_space, hidden_sizes=(8,), cell=cell, memory_size=8)
    agent = PPO(network, learning_rate=0.02, entropy_coef=0.0, num_minibatches=2)
    env, curriculum = Recall(action_space, length), Uniform(Finite(jnp.arange(2)))
    trainer = Trainer(env, curriculum, agent, 16, 8, decay_updates=60)

    @jax.jit
    def returns():
        keys = jax.random.split(KEY, 60)
        return jax.lax.scan(lambda s, k: trainer.step(k, s), trainer.init(KEY), keys)[1][
            "train/return"
        ]

    # Without the cue, no policy can expect more than 0.5.
    first, *_, last = returns()
    assert first < 0.7
    assert last > 0.85


@dataclasses.dataclass(frozen=True, eq=False)
class Copy:
    """Shows a cue of 0 or 1, and charges each part of the action for its distance from it."""

    action_space: object

    def reset(self, key, cue):
        return 2.0 * cue - 1, cue

    def step(self, key, cue, action):
        def miss(space, x):
            return jnp.abs((x[0] if isinstance(space, Simplex) else x) - cue).mean()

        misses = jnp.stack(jax.tree.leaves(jax.tree.map(miss, self.action_space, action)))
        return jnp.float32(0), cue, -misses.mean(), True, False, {"misses": misses}


STEER = Continuous((1,), -1, 2)
NEST = {"hand": (Discrete(2), MultiDiscrete((2, 3))), "mix": Simplex(3), "steer": STEER}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action_space", "continuous", "cell"),
    [
        (NEST, "squashed", None),
        pytest.param(Continuous((), 0, 1), "beta", None, marks=pytest.mark.default_compiler),
        pytest.param(NEST, "gaussian", "gru", marks=pytest.mark.default_compiler),
        pytest.param(NEST, "beta", "lstm", marks=pytest.mark.default_compiler),
        pytest.param(Simplex(2), "gaussian", None, marks=pytest.mark.default_compiler),
        pytest.param(MultiDiscrete((4, 4)), "gaussian", None, marks=pytest.mark.default_compiler),
    ],
)
def test_learns_every_part_of_an_action(action_space, continuous, cell):
    network = ActorCritic(action_space, (8,), cell, 8, continuous=continuous)
    agent = PPO(network, learning_rate=0.03, entropy_coef=0.001, num_minibatches=2)
    env, levels = Copy(action_space), jnp.arange(32) % 2

    @jax.jit
    def train(agent):
        def update(state, key):
            policy = agent.policy(state.params)
            _, trajectory, steps = rollout(key, env, policy, start(key, env, policy, levels), 8)
            state, metrics = agent.update(key, state, trajectory, steps, state.num_updates / 80)
            return state, (steps.info["misses"].mean((0, 1)), metrics["entropy"])

        return jax.lax.scan(update, agent.init(KEY, 0.0), jax.random.split(KEY, 80))[1]

    # Without the cue, no part can expect to miss by less than 0.5.
    misses, entropy = jax.device_get(train(agent))
    assert misses[0].min() > 0.4
    assert misses[-1].max() < (0.25 if continuous == "beta" else 0.1)  # A Beta narrows slowly.
    assert entropy[-1] < entropy[0]


def test_an_estimated_entropy_pulls_a_saturated_policy_back_and_no_ratio_overflows():
    network = ActorCritic(STEER, (), continuous="squashed")
    agent = PPO(network, learning_rate=0.1, entropy_coef=1.0, num_minibatches=1)
    env = Copy(STEER)

    @jax.jit
    def bias_after_update(log_prob_error):
        state = agent.init(KEY, 0.0)
        state.params["params"]["policy_out"]["bias"] += 50
        policy = agent.policy(state.params)
        actors = start(KEY, env, policy, jnp.arange(2))
        _, trajectory, steps = rollout(KEY, env, policy, actors, 1)
        steps = steps.replace(log_prob=steps.log_prob + log_prob_error)
        state, _ = agent.update(KEY, state, trajectory, steps)
        return state.params["params"]["policy_out"]["bias"][0]

    assert bias_after_update(0.0) == pytest.approx(50 - 4 * 0.1, abs=0.01)
    assert np.isfinite(bias_after_update(-1e3))


def one_rollout(agent):
    """Actor 0's episode ends at step 3 of 6, and every actor begins in mid-episode."""
    env = Countdown()
    state = agent.init(KEY, jnp.zeros(3))
    state = state.replace(params=jax.tree.map(lambda x: 3 * x, state.params))
    policy = agent.policy(state.params)
    actors = start(KEY, env, policy, countdowns([4, 2, 20, 3], [1, 2, 3, 4]))
    actors, _, _ = rollout(KEY, env, policy, actors, 1)
    return state, *rollout(KEY, env, policy, actors, 6)[1:]


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_recomputed_log_probabilities_match_across_a_memory_reset(cell):
    agent = PPO(ActorCritic(Discrete(2), (8,), cell, 8), learning_rate=0.0, num_minibatches=2)

    @jax.jit
    def ratios():
        state, trajectory, steps = one_rollout(agent)

        def ratio(done):
            _, again, _ = agent.network.apply(
                state.params, steps.first_memory, steps.observation, done
            )
            return jnp.exp(again.log_prob(steps.action) - steps.log_prob)

        _, metrics = agent.update(KEY, state, trajectory, steps)
        return trajectory.done, ratio(trajectory.done), ratio(trajectory.done & False), metrics

    done, ratio, without_resets, metrics = ratios()
    assert done[:, 0].tolist() == [0, 0, 1, 0, 0, 0]
    np.testing.assert_allclose(ratio, 1, atol=1e-5)
    assert np.abs(without_resets - 1).max() > 1e-3
    assert metrics["approx_kl"] < 1e-7


def test_the_loss_by_hand_and_the_decay_of_the_rate():
    network = ActorCritic(Discrete(2), (), encoder=nn.Dense(4))
    agent = PPO(network, num_epochs=1, num_minibatches=1, entropy_coef=0.1)
    state, trajectory, steps = jax.jit(one_rollout)(agent)
    trajectory = agent.add_advantages(trajectory)
    ratio = np.random.default_rng(0).choice([0.5, 0.9, 1.5], (6, 4))
    steps = steps.replace(log_prob=steps.log_prob - np.log(ratio))
    update = jax.jit(lambda progress: agent.update(KEY, state, trajectory, steps, progress))

    advantage = np.asarray(trajectory.advantage)
    scaled = (advantage - advantage.mean()) / advantage.std()
    p = np.asarray(jax.nn.softmax(trajectory.logits))
    policy_loss = -np.minimum(ratio * scaled, ratio.clip(0.8, 1.2) * scaled).mean()
    expected = policy_loss + 0.5 * (advantage**2 / 2).mean() + 0.1 * (p * np.log(p)).sum(-1).mean()
    _, metrics = update(0.0)
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
    assert metrics["clip_fraction"] == pytest.approx((ratio != 0.9).mean())

    for done, share in (
        (0.0, 1),
        (0.5, 0.5),
        (2.0, 0),
    ):  # Adam's first step is as long as its rate.
        after, _ = update(done)
        moved = jax.tree.map(lambda a, b: jnp.abs(a - b).max(), after.params, state.params)
        assert max(jax.tree.leaves(moved)) == pytest.approx(share * 3e-4, rel=0.01)


def test_init_calls_no_lapack_routine_which_can_deadlock_under_vmap():
    agent = PPO(ActorCritic(Discrete(2), cell="lstm"))
    assert "lapack" not in jax.jit(agent.init).lower(KEY, jnp.zeros(3)).as_text()


def test_a_pass_puts_every_row_once_in_any_minibatch():
    rows = jax.vmap(lambda picks: _minibatch(jnp.arange(12), picks, 0))(_shuffle(KEY, 2000, 3, 12))
    passes = np.reshape(rows, (2000, 12))
    np.testing.assert_array_equal(np.sort(passes), np.tile(np.arange(12), (2000, 1)))
    minibatch = passes.argsort(axis=1) // 4
    chex.assert_trees_all_close(minibatch.mean(axis=0), np.full(12, 1.0), atol=0.08)
    assert np.mean(minibatch[:, 0] == minibatch[:, 3]) == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ActorCritic(2), TypeError, "action_space must be"),
        (lambda: ActorCritic(Discrete(2), cell="rnn"), ValueError, "cell must be one of gru, lstm"),
        (lambda: Continuous((2,), 1, 0), ValueError, "low must be at most high"),
        (lambda: PPO(ActorCritic(Discrete(2)), gamma=1.1), ValueError, "gamma must be between"),
        (lambda: PPO(ActorCritic(Discrete(2))).check_rollout_shape(3, 3), ValueError, "9 steps"),
        (
            lambda: PPO(ActorCritic(Discrete(2), cell="gru")).check_rollout_shape(4, 3),
            ValueError,
            "must divide the rollout's 3 actors, got 4",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
