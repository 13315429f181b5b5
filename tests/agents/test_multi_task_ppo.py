"""When and how the agent splits."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plrjax import Finite, TaskPLR, Trajectory
from plrjax._core.control import take
from plrjax.agents import MetaSplittingNetwork, MultiTaskPPO, SplittingNetwork, TrunkNetwork
from plrjax.agents.multi_task.conflicts import Conflicts
from plrjax.envs import CrossedControls, Transformed
from plrjax.rollouts import Steps
from plrjax.training import Trainer
from tests.helpers import KEY

NETWORK = SplittingNetwork(num_tasks=4, num_outputs=3, hidden_sizes=(), max_copies=2)
OBSERVATION = {"features": np.ones(1, np.float32), "task": np.int32(0)}


def test_noise_and_drift_split_nothing_and_a_conflict_hidden_in_them_is_found():
    network = SplittingNetwork(4, 16, hidden_sizes=())
    variables = jax.eval_shape(network.init, KEY, np.ones(1), 0)
    variables["routes"] = {"copy": np.zeros((1, 4), np.int32)}
    rng = np.random.default_rng(0)
    counts = rng.choice([0, 4, 64], (200, 4)).astype(np.float32)
    drift = 10 * rng.normal(size=(200, 1, 32))
    noise = drift + rng.normal(size=(200, 4, 32)) / np.sqrt(np.maximum(counts, 1))[..., None]

    @jax.jit
    def choices(gradients):
        def one(conflicts, batch):
            rows, counts = batch
            layer = {"kernel": rows[:, None, :16], "bias": rows[:, 16:]}
            conflicts = conflicts.add(network, variables, {"layer_0": layer}, counts)
            return conflicts, conflicts.choose(network, variables, 5.0)

        return jax.lax.scan(one, Conflicts.none(network, variables), (gradients, counts))

    conflicts, chosen = jax.device_get(choices(noise))
    assert not chosen.where.any()
    assert conflicts.squares / conflicts.freedom == pytest.approx(32, rel=0.1)
    _, chosen = jax.device_get(choices(noise + 0.1 * np.array([0, 1, 1, 0])[:, None]))
    assert chosen.tasks_b[chosen.where.argmax()].tolist() == [False, True, True, False]


def test_an_update_splits_a_conflict_then_runs_out_of_copies_and_counts_unknown_tasks():
    """Even tasks are paid for action 0, and odd ones for action 1."""
    agent = MultiTaskPPO(NETWORK, num_epochs=1, num_minibatches=1, split_threshold=3.0)
    tasks = np.tile(np.array([0, 1, 2, 3, 7], np.int32), (2, 1))
    action = np.array([[0] * 5, [1] * 5], np.int32)
    reward, done = (action == tasks % 2).astype(np.float32), np.ones((2, 5), bool)
    trajectory = Trajectory(reward, done, ~done, value=0 * reward, next_value=0 * reward)
    observation = {"features": np.ones((2, 5, 1), np.float32), "task": tasks}
    steps = Steps(observation, action, 0 * reward - np.log(2), None, reward, {}, None)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def update(state):
        return agent.update(KEY, state, trajectory, steps)

    states, copies = [jax.jit(agent.init)(KEY, OBSERVATION)], []
    for _ in range(8):
        state, metrics = jax.device_get(update(states[-1]))
        states.append(state)
        copies.append(metrics["copies/layer_0"])
    turn = copies.index(2) + 1
    assert 1 < turn < 8
    assert state.params["routes"]["copy"].tolist() == [[0, 1, 0, 1]]
    assert (state.params["routes"]["num_rejected"], metrics["num_rejected"]) == (0, 16)
    assert not state.conflicts.counts.any()
    # The value's gradient is the same in both halves, so equal moments show that they were cloned.
    moments = states[turn].optimizer[1][0].nu["layer_0"]["bias"][:, -1]
    assert moments[0] == pytest.approx(moments[1], rel=1e-4)


def test_the_tasks_gradients_add_up_to_the_one_that_ppo_follows():
    agent = MultiTaskPPO(NETWORK, num_epochs=1, num_minibatches=1, max_grad_norm=1e9)
    rng, done = np.random.default_rng(0), np.ones((1, 12), bool)
    features, reward = rng.normal(size=(2, 1, 12)).astype(np.float32)
    observation = {"features": features[..., None], "task": rng.integers(4, size=(1, 12))}

    @jax.jit
    def both():
        state = agent.init(KEY, OBSERVATION)
        _, made = agent.policy(state.params).act(KEY, None, take(observation, 0))
        action, log_prob, value = (x[None] for x in made[:3])
        trajectory = Trajectory(reward, done, ~done, value=value, next_value=0 * value)
        steps = Steps(observation, action, log_prob, None, reward, {}, None)
        after, _ = agent.update(KEY, state, trajectory, steps)
        trajectory = agent.add_advantages(trajectory)
        by_task = agent._task_gradients(NETWORK, state.params, trajectory, steps)
        return by_task, after.optimizer[1][0].mu

    (gradients, counts), momentum = jax.device_get(both())
    pooled = jax.tree.map(lambda x: np.tensordot(counts / 12, x, 1), gradients)
    chex.assert_trees_all_close(pooled, jax.tree.map(lambda x: 10 * x[0], momentum), atol=1e-5)


@pytest.mark.default_compiler
def test_meta_splitting_learns_new_tasks_and_leaves_the_old_network_alone():
    def trained(agent, tasks, begin):
        env = Transformed(
            CrossedControls(), observation=lambda o: o | {"task": o["task"] % len(tasks)}
        )
        trainer = Trainer(env, TaskPLR(Finite({"task": tasks}), temperature=1.0), agent, 64, 32)

        @jax.jit
        def train():
            state = trainer.init(KEY)
            state = state.replace(agent=state.agent.replace(params=begin(state.agent.params)))
            return jax.lax.scan(lambda s, k: trainer.step(k, s), state, jax.random.split(KEY, 40))

        state, metrics = train()
        return state.agent.params, metrics["train/success"]

    network = SplittingNetwork(4, 5, ())
    agent = MultiTaskPPO(network, learning_rate=0.05, gamma=0.5)
    old, _ = trained(agent, jnp.arange(4), lambda params: params)
    meta = MetaSplittingNetwork(network, num_tasks=2)
    new, success = trained(
        agent.replace(network=meta), jnp.array([6, 7]), lambda _: meta.adopt(old)
    )
    assert success[0] < 0.7 < 0.9 < success[-1]
    chex.assert_trees_all_equal(new["frozen"]["network"], old)
    assert meta.mixing_weights(new)[0].argmax(1).tolist() == old["routes"]["copy"][0, 2:].tolist()


@pytest.mark.parametrize("x64", [pytest.param(False, marks=pytest.mark.default_compiler), True])
@pytest.mark.parametrize("kind", ["trunk", "splitting", "meta"])
def test_a_step_keeps_the_states_shapes_and_dtypes(kind, x64):
    splitting = SplittingNetwork(2, 5, ())
    networks = {"trunk": TrunkNetwork(2, 5, (2,)), "meta": MetaSplittingNetwork(splitting, 2)}
    with jax.enable_x64(x64):
        agent = MultiTaskPPO(networks.get(kind, splitting))
        trainer = Trainer(CrossedControls(), TaskPLR(Finite({"task": jnp.arange(2)})), agent, 2, 2)
        state = jax.eval_shape(trainer.init, KEY)
        assert jax.eval_shape(trainer.step, KEY, state)[0] == state


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="network must be a plrjax TrunkNetwork or Split"):
        MultiTaskPPO(None)
    with pytest.raises(ValueError, match="split_threshold must be finite"):
        MultiTaskPPO(NETWORK, split_threshold=-1.0)
    with pytest.raises(ValueError, match="must be a dict of features and task"):
        MultiTaskPPO(NETWORK).init(KEY, np.ones(2))
    with pytest.raises(ValueError, match="num_minibatches must divide"):
        MultiTaskPPO(NETWORK).check_rollout_shape(3, 3)
