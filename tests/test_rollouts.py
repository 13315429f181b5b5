import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

from plrjax import Decision, Policy, add_advantages, restart, rollout, start
from plrjax.envs import maze
from tests.helpers import KEY, Countdown, constant_policy, countdowns

pytestmark = pytest.mark.device


def play(env, policy, levels, num_steps, next_level=None):
    return rollout(KEY, env, policy, start(KEY, env, policy, levels), num_steps, next_level)


@pytest.mark.parametrize(("times_out", "target"), [(True, 5.5), (False, 1.0)])
def test_a_time_out_bootstraps_from_the_last_observation(times_out, target):
    # The reset observation is worth 2, and the last one, at time 3, is worth 5.
    policy = constant_policy(value=lambda observation: 2 + observation[:, 0])
    _, trajectory, _ = play(Countdown(times_out), policy, countdowns([3, 9], [1, 1]), 5)
    assert trajectory.next_value.T.tolist() == [[3, 4, 5 * times_out, 3, 4], [3, 4, 5, 6, 7]]
    trajectory = add_advantages(trajectory, 0.9, 0.95)
    assert (trajectory.advantage + trajectory.value)[2, 0] == pytest.approx(target)


@pytest.mark.slow
@pytest.mark.both_platforms
def test_every_episode_has_a_start_of_its_own():
    _, trajectory, steps = play(
        Countdown(), constant_policy(), countdowns([1, 2, 4], [1, 1, 1]), 12
    )
    starts = np.asarray(steps.observation[..., 1])[np.asarray(trajectory.done)]
    assert len(set(starts)) == len(starts) == 12 + 6 + 3


@pytest.mark.slow
@pytest.mark.both_platforms
def test_next_level_gives_each_episode_a_new_level():
    def next_level(key):
        return {"length": jnp.int32(2), "pay": jax.random.uniform(key)}

    levels = countdowns([1, 3], [5, 7])
    actors, trajectory, steps = play(Countdown(), constant_policy(), levels, 7, next_level)
    done = np.asarray(trajectory.done)
    assert done.T.astype(int).tolist() == [[1, 0, 1, 0, 1, 0, 1], [0, 0, 1, 0, 1, 0, 1]]
    np.testing.assert_array_equal(trajectory.reward[done], steps.level["pay"][done])
    assert len({*trajectory.reward[done].tolist(), *actors.levels["pay"].tolist()}) == 7 + 2


@pytest.mark.slow
def test_memory_is_reset_with_the_episode_and_kept_for_a_time_outs_value():
    def count(key, memory, observation):
        return memory + 1, Decision(jnp.zeros(len(memory), int), value=memory)

    _, trajectory, _ = play(Countdown(times_out=True), Policy(count, 10.0), countdowns([3], [1]), 5)
    assert trajectory.value[:, 0].tolist() == [10, 11, 12, 10, 11]
    assert trajectory.next_value[:, 0].tolist() == [11, 12, 13, 11, 12]


def test_restart_touches_only_the_unmasked_actors_and_nothing_traces_twice():
    env, policy = Countdown(), Policy(lambda key, memory, x: (memory, Decision(x[:, 0])))
    chex.clear_trace_counter()
    two_steps = jax.jit(chex.assert_max_traces(lambda a: rollout(KEY, env, policy, a, 2), n=1))
    actors, trajectory, _ = two_steps(start(KEY, env, policy, countdowns([4, 4], [1, 2])))
    assert trajectory.value is None
    actors = restart(KEY, env, policy, actors, countdowns([1, 1], [8, 9]), where=[False, True])
    _, _, steps = two_steps(actors)
    assert steps.episode_return.T.tolist() == [[0, 1], [9, 9]]


@pytest.mark.parametrize(
    ("policy", "error", "message"),
    [
        (lambda key, memory, x: x, TypeError, "policy must be a plrjax Policy"),
        (Policy(lambda key, memory, x: (memory, x)), TypeError, r"\(memory, plrjax.Decision\)"),
        (constant_policy(value=lambda x: x[:, :1]), ValueError, r"value must .* got \(2, 1\)"),
    ],
)
def test_bad_policies(policy, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: play(Countdown(), policy, countdowns([1, 1], [1, 1]), 2))


@pytest.mark.slow
def test_a_reset_that_reads_no_key_starts_every_episode_alike():
    levels = maze.from_text(">.G\n\n>G")
    _, trajectory, steps = play(
        maze.Maze(max_steps=10),
        Policy(lambda key, memory, _: (memory, Decision(jnp.full(2, 2)))),
        levels,
        4,
    )
    np.testing.assert_allclose(trajectory.reward.T, [[0, 0.82] * 2, [0.91] * 4], rtol=1e-6)
    chex.assert_trees_all_equal(
        *(jax.tree.map(lambda x, t=t: x[t], steps.observation) for t in (0, 2))
    )


@pytest.mark.slow
@pytest.mark.both_platforms
@pytest.mark.parametrize(("lengths", "size"), [([5, 9], 1), ([1, 3], 1), ([2, 9], 2000)])
def test_values_at_few_time_outs_or_many_have_a_gradient(lengths, size):
    """A memory of 2,000 floats is too large to record, and takes another path."""

    def total(scale):
        def act(key, memory, observation):
            value = scale * (10 * memory[:, 0] + observation[:, 0])
            return memory + 1, Decision(jnp.zeros(2, int), value=value)

        policy, levels = Policy(act, jnp.zeros(size)), countdowns(lengths, [1, 1])
        next_value = play(Countdown(times_out=True), policy, levels, 7)[1].next_value
        return next_value.sum(), next_value

    gradient, next_value = jax.jit(jax.grad(total, has_aux=True))(2.0)
    expected = 11 * (np.arange(7)[:, None] % lengths + 1)
    assert (gradient, next_value.tolist()) == (expected.sum(), (2 * expected).tolist())


def test_an_environment_may_call_the_host_under_vmap():
    calls = []

    class Calling(Countdown):
        def step(self, key, state, action):
            io_callback(calls.append, None, state[1])
            return super().step(key, state, action)

    def rewards(pay):
        return play(Calling(), constant_policy(), countdowns([2], pay[None]), 4)[1].reward.sum()

    assert jax.jit(jax.vmap(rewards))(jnp.array([1.0, 2.0])).tolist() == [2, 4]
    jax.effects_barrier()
    assert set(map(int, calls)) == {0, 1}
