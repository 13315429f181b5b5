"""What ``rollout`` does with restarts, whichever curriculum they come from."""

import jax
import jax.numpy as jnp
import numpy as np

import plrjax
from plrjax import Decision, Policy, Restarts
from plrjax.curricula.restarts import Sights
from tests.helpers import KEY, Countdown, countdowns


def played(policy, num_steps=6, n=2, **options):
    """Actor 1 restarts, in turn 1 and 97 steps before an ending. The others' episodes last 4."""
    env = Countdown()
    actors = plrjax.start(KEY, env, policy, countdowns([4] * n, [1] * n))
    time = jnp.tile(jnp.array([[99], [3]], jnp.int32), (1, n))
    states = countdowns(np.full((2, n), 100), np.full((2, n), 5)), time, jnp.zeros((2, n))
    seen = jax.vmap(jax.vmap(env.observe))(states)
    options = {"max_steps": 3, "keep_every": 1} | options
    restarts = Restarts(jnp.arange(n) > 0, seen, states, time, **options)
    return plrjax.rollout(KEY, env, policy, actors, num_steps, restarts=restarts)


def counting(key, memory, observation):
    return memory + 1, Decision(memory, value=observation[:, 0])


def test_a_restarted_actor_goes_through_its_states_and_ends_at_a_true_start():
    actors, trajectory, steps = played(Policy(counting, jnp.int32(0)))
    assert steps.observation[..., 0].T.tolist() == [[0, 1, 2, 3, 0, 1], [99, 3, 4, 5, 99, 3]]
    assert steps.action.T.tolist() == [[0, 1, 2, 3, 0, 1], [0, 0, 1, 2, 0, 0]]  # The memory.
    assert np.argwhere(trajectory.terminated).tolist() == [[0, 1], [3, 0], [4, 1]]
    assert np.argwhere(trajectory.truncated).tolist() == [[3, 1], [5, 1]]
    assert trajectory.next_value[np.array([3, 5]), 1].tolist() == [6, 4]
    assert trajectory.reward[:, 1].tolist() == [5, 0, 0, 0, 5, 0]
    assert actors.observation[:, 0].tolist() == [2, 0]


def test_the_first_restarted_episode_remembers_its_lead_in():
    lead_in = Sights(jnp.zeros((3, 2, 3)), jnp.array([[True] * 2, [False] * 2, [True] * 2]))
    _, _, steps = played(Policy(counting, jnp.int32(0)), lead_in=lead_in)
    assert steps.action.T.tolist() == [[0, 1, 2, 3, 0, 1], [2, 0, 1, 2, 0, 0]]  # The memory.
    assert steps.first_memory.tolist() == [0, 2]


def test_states_are_kept_at_a_stride_that_divides_the_rollout():
    _, _, steps = played(Policy(counting, jnp.int32(0)), keep_every=4)
    assert steps.visits.env_state[1].tolist() == [[0, 99], [3, 5]]
    np.testing.assert_array_equal(steps.visits.observation, steps.observation[::3])


def test_a_random_first_action_is_an_allowed_one_and_its_probability_is_bounded():
    chances = np.array([0.6, 0.39, 0.01, 0])
    logits = jnp.tile(jnp.log(chances), (200, 1))

    def act(key, memory, observation):
        return memory, Decision(jnp.zeros(200, int), logits[:, 0], logits=logits)

    _, _, steps = played(Policy(act), 3, 200, random_first=True)
    assert not steps.action[2].any()
    assert not steps.action[:, 0].any()
    assert np.bincount(steps.action[0], minlength=4).min(where=chances > 0, initial=99) > 45
    expected = np.array([0.6, 0.39, 0.02, np.nan])[steps.action]
    np.testing.assert_allclose(np.exp(steps.log_prob), expected, rtol=1e-5)
