import jax.numpy as jnp
import numpy as np

from plrjax import PrioritizedReplay, Steps, Trajectory
from plrjax.agents import Experience
from tests.helpers import KEY


def test_an_agent_with_continuous_actions_gets_n_step_batches_and_sets_priorities():
    replay = PrioritizedReplay(4, num_streams=1, alpha=1.0)
    experience = Experience(replay, gamma=0.5, n_step=2, batch_size=64, num_batches=2, min_size=4)
    time = jnp.arange(4.0)[:, None]
    actions, at_start = jnp.stack([time, -time], axis=-1), jnp.ones(1, bool)
    steps = Steps(time, actions, None, None, time, {}, None, time + 1, at_start)
    trajectory = Trajectory(time + 1, time == 1, time == 9)
    empty = experience.init(0.0, jnp.zeros(2))

    def descend(key, table, batch):
        row = jnp.stack([batch.action[:, 1], *batch[2:5]], axis=1)
        return table.at[batch.observation.astype(int)].set(row), 5 + batch.observation, {"one": 1.0}

    full = experience.add(empty, trajectory, steps)
    state, table, metrics = experience.learn(
        KEY, full, jnp.zeros((4, 4)), descend, scale_reward=lambda x: 10 * x
    )
    expected = [[0, 20, 0, 2], [-1, 20, 0, 2], [-2, 50, 0.25, 4], [-3, 40, 0.5, 4]]
    np.testing.assert_allclose(table, expected)
    np.testing.assert_allclose(state.max_priority, 8, rtol=1e-4)
    assert (metrics["one"], metrics["replay_size"]) == (1, 4)
    assert not experience.learn(KEY, empty, jnp.zeros((4, 4)), descend)[1].any()
