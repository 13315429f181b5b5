"""What the agents make of observations and rewards: masks, scales, images and cells."""

import dataclasses
import types

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax.agents import DQN, PPO, ActionHead, ActorCritic, ObservationEncoder, QNetwork
from plrjax.agents.masks import mask_of, masked
from plrjax.envs import (
    Continuous,
    Discrete,
    EnvStep,
    FrameSkip,
    FrameStack,
    IrrelevantFeatures,
    MultiDiscrete,
    Transformed,
)
from plrjax.training import Trainer
from tests.helpers import KEY

SEEDS = plrjax.Uniform(plrjax.Seeds())


@dataclasses.dataclass(frozen=True)
class Forbidding:
    """Action a pays a. One of the three is forbidden; and at the end, all are."""

    action_space = Discrete(3)

    def reset(self, key, level):
        mask = jnp.arange(3) != jax.random.randint(key, (), 0, 3)
        return {"action_mask": mask}, (mask, jnp.int32(0))

    def step(self, key, state, action):
        is_over = state[1] == 1
        mask = self.reset(key, None)[1][0] & ~is_over
        info = {"allowed": state[0][action]}
        return EnvStep({"action_mask": mask}, (mask, state[1] + 1), action, False, is_over, info)


@dataclasses.dataclass(frozen=True)
class FarOff:
    """Shows 5,000 plus or minus 1, and pays 1,000 for saying which."""

    action_space = Discrete(2)

    def reset(self, key, level):
        side = jax.random.bernoulli(key).astype(jnp.int32)
        return 4999.0 + 2 * side[None], side

    def step(self, key, state, action):
        return EnvStep(4999.0 + 2 * state[None], state, 1000.0 * (action == state), True, False, {})


@jax.jit
def trained(trainer):
    def step(state, key):
        return trainer.step(key, state)

    state, metrics = jax.lax.scan(step, trainer.init(KEY), jax.random.split(KEY, 30))
    policy = trainer.agent.policy(state.agent.params)
    return state, metrics, *plrjax.rollout(KEY, trainer.env, policy, state.actors, 32)[1:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ppo", "dqn"])
def test_a_masked_action_is_never_taken_and_losses_stay_finite(kind):
    both = {"normalize_observations": True, "learning_rate": 0.02}
    agent = PPO(ActorCritic(Discrete(3), (8,)), num_epochs=1, **both)
    if kind == "dqn":
        replay = plrjax.UniformReplay(512, num_streams=8)
        small = {"min_size": 64, "num_batches": 8, "n_step": 1, "gamma": 0.0, "epsilon": 0.2}
        agent = DQN(QNetwork(Discrete(3), (8,)), replay, **small, **both)
    _, metrics, trajectory, steps = trained(Trainer(Forbidding(), SEEDS, agent, 8, 16))
    assert steps.info["allowed"].all()
    assert np.isfinite(metrics["agent/loss"][1:]).all()
    assert np.isfinite(trajectory.next_value).all()
    assert trajectory.reward.mean() > 1.4  # At random it is 1, and at best 5/3.


def test_dqn_does_not_bootstrap_from_a_masked_action():
    class Fixed(nn.Module):
        @nn.compact
        def __call__(self, observation):
            values = self.param("q", lambda key: jnp.array([1.0, 2.0, 50.0]))
            return jnp.tile(values, (len(observation["action_mask"]), 1))

    agent = DQN(Fixed(), plrjax.UniformReplay(8, num_streams=1), min_size=1)
    shown, one = {"action_mask": jnp.array([[True, True, False]])}, jnp.ones(1)
    params = agent.init(KEY, jax.tree.map(lambda x: x[0], shown)).params
    fields = {"observation": shown, "next_observation": shown, "action": jnp.zeros(1, int)}
    batch = types.SimpleNamespace(reward=one, discount=one / 2, weight=one, **fields)
    _, (errors, _) = agent._loss(params["network"], params["network"], params, batch)
    assert errors.tolist() == [1 + 2 / 2 - 1]


@pytest.mark.slow
def test_masks_of_several_choices_and_of_nested_actions():
    head = ActionHead({"pick": MultiDiscrete((2, 3)), "turn": Continuous((1,)), "say": Discrete(2)})
    whole = head.distribution(jnp.zeros((200, head.num_outputs)), jnp.zeros(1))
    for rows in ([[0, 1, 1], [1, 0, 1]], [0, 1, 1, 0, 1]):  # Padded, and end to end.
        mask = jnp.broadcast_to(jnp.array(rows), (200, *np.shape(rows)))
        found = masked(whole, {"pick": mask})
        assert np.unique(found.sample(KEY)["pick"], axis=0).tolist() == [[1, 0], [1, 2]]
        np.testing.assert_allclose(whole.entropy() - found.entropy(), np.log(3), rtol=1e-5)
    for unfit in (
        {"pick": jnp.ones((200, 4))},
        {"turn": jnp.ones((200, 1))},
        {"shout": jnp.ones((200, 2))},
        jnp.ones((200, 5)),
    ):
        with pytest.raises(ValueError, match=r"action_mask cannot be obeyed.*mask_actions=False"):
            masked(whole, unfit)


@pytest.mark.parametrize("mask", [[1.0, 0, 1], [0, -np.inf, 0], [0, -1e9, 0], [255, 0, 255]])
def test_a_mask_may_be_of_numbers_to_multiply_by_or_to_add(mask):
    whole = ActionHead(Discrete(3)).distribution(jnp.zeros(3))
    assert masked(whole, jnp.array(mask)).logits.tolist() == [0, -np.inf, 0]


def test_each_part_of_an_observation_may_have_a_mask_for_its_part_of_the_action():
    observation = {"left": {"action_mask": 1}, "right": {"action_mask": 2}, "clock": 3}
    assert mask_of(observation) == {"left": 1, "right": 2}


def extended(env):
    return IrrelevantFeatures(env, FarOff())


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        FrameStack(Forbidding()),
        FrameStack(extended(Forbidding())),
        extended(
            FrameStack(
                Transformed(Forbidding(), observation=lambda x: jax.tree.map(jnp.float32, x))
            )
        ),
    ],
    ids=["stacked", "extended-stacked", "floats-stacked-extended"],
)
def test_no_forbidden_action_is_taken_under_wrappers(env):
    agent = PPO(ActorCritic(Discrete(3), ()))

    @jax.jit
    def play():
        policy = agent.policy(agent.init(KEY, env.reset(KEY, 0)[0]).params)
        actors = plrjax.start(KEY, env, policy, jnp.zeros(64))
        return plrjax.rollout(KEY, env, policy, actors, 2)[2]

    assert play().info["allowed"].all()


@pytest.mark.slow
def test_pooled_frames_show_the_last_mask_at_any_depth():
    env = FrameSkip(extended(Forbidding()), 2)
    step = env.step(KEY, env.reset(KEY, 0)[1], 0)
    assert mask_of(step.observation).tolist() == [False] * 3  # As at every ending.


@pytest.mark.slow
def test_masks_can_be_turned_off():
    agent, shown = PPO(ActorCritic(Discrete(3), ()), mask_actions=False), jnp.array([1, 0, 0])
    policy = agent.policy(agent.init(KEY, {"action_mask": shown}).params)
    assert policy.act(KEY, None, {"action_mask": jnp.tile(shown, (50, 1))})[1].action.any()


@pytest.mark.slow
def test_scaled_ppo_learns_far_from_unit_size_and_its_policy_has_the_statistics():
    scaled = {"normalize_observations": True, "scale_rewards": True}
    agent = PPO(ActorCritic(Discrete(2), (8,)), learning_rate=0.02, num_epochs=1, **scaled)
    state, metrics, trajectory, _ = trained(Trainer(FarOff(), SEEDS, agent, 16, 8))
    assert trajectory.reward.mean() > 950
    assert trajectory.value.mean() == pytest.approx(1000, rel=0.1)  # In the rewards' units.
    assert metrics["agent/value_loss"].max() < 1
    assert state.agent.params["observations"].mean == pytest.approx(5000, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("cell", [nn.MGUCell(4), nn.OptimizedLSTMCell(4)], ids=["mgu", "lstm"])
def test_a_cell_of_the_users_forgets_at_an_ending(cell):
    network = ActorCritic(Discrete(2), (), cell=cell)
    memory = jax.tree.map(lambda x: jnp.stack([x, x]), network.initial_memory())
    shown, done = jnp.ones((4, 2, 3)), jnp.zeros((4, 2), bool).at[1, 0].set(True)
    (_, found, _), params = jax.jit(network.init_with_output)(KEY, memory, shown, done)
    assert "cell" in params["params"]
    np.testing.assert_allclose(found.logits[2:, 0], found.logits[:2, 0], rtol=1e-5)
    assert not np.allclose(found.logits[2:, 1], found.logits[:2, 1], rtol=1e-3)


@pytest.mark.usefixtures("exact_products")
def test_the_encoder_is_a_strided_convolution_of_pixels_beside_the_plain_numbers():
    pixels = jax.random.randint(KEY, (2, 9, 8, 3), 0, 256).astype(jnp.uint8)
    shown = {"pixels": pixels, "speed": jnp.array([[3.0], [4.0]])}
    features, params = ObservationEncoder(width=100, channels=2).init_with_output(KEY, shown)
    kernel = params["params"]["Dense_0"]["kernel"].reshape(3, 3, 3, 2)
    convolution = nn.Conv(2, (3, 3), strides=2, padding=1, use_bias=False)
    wanted = nn.relu(convolution.apply({"params": {"kernel": kernel}}, pixels / 255))
    np.testing.assert_allclose(features, np.c_[wanted.reshape(2, -1), [3, 4]], atol=1e-5)
    codes = ObservationEncoder(num_codes=3).apply({}, jnp.array([[2, 0]]))
    assert codes.tolist() == [[0, 0, 1, 1, 0, 0]]


def test_codes_out_of_range_look_like_no_other_code():
    features = ObservationEncoder(num_codes=13).apply({}, jnp.arange(-30, 256)[:, None])
    assert np.unique(features, axis=0).shape == (286, 13)
    np.testing.assert_array_equal(features[30:43], np.eye(13))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"cell": "lstm", "encoder": ObservationEncoder(width=2)}, {"cell": nn.MGUCell(4)}],
    ids=["plain", "lstm", "own-cell"],
)
@pytest.mark.usefixtures("exact_products")
def test_only_the_critic_reads_a_privileged_state(options):
    network = ActorCritic(Discrete(2), (4,), memory_size=4, **options)
    memory = jax.tree.map(lambda x: jnp.stack([x, x]), network.initial_memory())
    state, secret = np.random.default_rng(0).normal(size=(2, 3, 2, 3)).astype(np.float32)
    done = np.arange(6).reshape(3, 2) == 1

    @jax.jit
    def outputs():
        plain = {"public": 0 * secret, "state": state}  # It has the same parameters.
        params = jax.tree.map(lambda x: x + 0.1, network.init(KEY, memory, plain, done))
        shown = {"privileged_state": secret, "state": state}
        last = jax.tree.map(lambda x: x[2:], shown)
        before = network.apply(params, memory, jax.tree.map(lambda x: x[:2], shown), done[:2])[0]
        inputs = (memory, plain, done), (memory, shown, done), (before, last, done[2:])
        return [network.apply(params, *x) for x in inputs]

    blind, found, stepped = outputs()
    chex.assert_trees_all_close(found[:2], blind[:2], atol=1e-5)  # The memory and the policy.
    assert abs(found[2] - blind[2]).mean() > 1e-3
    np.testing.assert_allclose(stepped[2], found[2][2:], atol=1e-5)  # Acting agrees with learning.


def test_a_q_network_does_not_read_a_privileged_state():
    shown = {"privileged_state": jnp.array([[1.0], [9.0]]), "state": jnp.ones((2, 1))}
    q, _ = QNetwork(Discrete(2), ()).init_with_output(KEY, shown)
    np.testing.assert_array_equal(q[0], q[1])


@pytest.mark.parametrize(("beta_action", "share"), [("mode", 3 / 4), ("mean", 4 / 6)])
def test_a_beta_policy_is_greedy_by_its_mode_or_its_mean(beta_action, share):
    network = ActorCritic({"push": Continuous((1,), -1, 3)}, (), continuous="beta")
    agent = PPO(network, beta_action=beta_action)
    params = jax.eval_shape(agent.init, KEY, jnp.zeros(1)).params
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params)
    params["params"]["policy_out"]["bias"][:] = np.log(np.expm1([3, 1]))  # Alpha 4, beta 2.
    _, decision = jax.jit(agent.policy(params, greedy=True).act)(KEY, None, jnp.zeros((1, 1)))
    assert decision.action["push"].item() == pytest.approx(-1 + 4 * share, rel=1e-5)
