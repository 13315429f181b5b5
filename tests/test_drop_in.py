"""`.ci/installs` also runs this file on gymnax 0.0.9, whose steps have five values."""

import warnings

import chex
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import LogWrapper

import plrjax
from plrjax import PLR, Box, Decision, DropIn, Finite, Rewind, Sequential, Uniform
from plrjax.envs import from_gymnax
from tests.envs.test_gymnax import OldWalk, WalkParams
from tests.helpers import KEY

GOALS = Finite({"goal": np.array([2, 3, 9])})  # A walk to 9 times out, after 5 steps.
WALK = from_gymnax(OldWalk(), params=WalkParams(max_steps_in_episode=5))


def ten_times_the_position(key, observation):
    return jnp.zeros(len(observation), int), 10 * observation[:, 0]


def played(envs, n, num_steps, policy=None, key=KEY):
    """Returns the last state, and each step's results without their state."""

    def one(state, keys):
        observation, state, *rest = envs.step(keys, state, jnp.zeros(n, int), policy)
        return state, (observation, *rest)

    state = envs.reset(jax.random.split(key, n))[1]
    return jax.lax.scan(one, state, jax.random.split(key, (num_steps, n)))


def test_steps_are_those_of_the_environment_on_the_drawn_levels():
    envs = DropIn(WALK, Sequential(GOALS), update_every=2)
    _, (observation, reward, done, _) = played(envs, 1, 11, key=jax.random.PRNGKey(0))
    assert observation.ravel().tolist() == [1, 0, 1, 2, 0, 1, 2, 3, 4, 0, 1]
    assert np.flatnonzero(done).tolist() == [1, 4, 9]
    assert (reward == 1).all()


@pytest.mark.slow
def test_a_log_wrapper_reports_as_it_does_without_a_curriculum():
    raw = LogWrapper(gymnax.make("Catch-bsuite")[0])  # Each episode has 9 steps.
    _, (*ours, info) = played(DropIn(from_gymnax(raw), Uniform(plrjax.Seeds())), 2, 20)
    state, expected = raw.reset(KEY)[1], []
    for key in jax.random.split(KEY, 20):
        _, state, *results = raw.step(key, state, 0)
        expected.append(results[-1])
    assert len(ours) == len(results)
    assert info.keys() >= expected[0].keys()
    for name in expected[0].keys() & {f"returned_episode{x}" for x in ("", "_lengths", "_valid")}:
        assert info[name][:, 0].tolist() == [row[name].item() for row in expected]


@pytest.mark.parametrize("score", ["max_mc", "one_step_td_error"])
def test_scores_come_from_the_values_of_episodes_that_outlast_an_update(score):
    plr = PLR(GOALS, score=score, capacity=4, replay_prob=0.0)
    envs = DropIn(WALK, plr, update_every=2, gamma=0.5)
    buffer = played(envs, 8, 10, ten_times_the_position)[0].driven.curriculum.buffer
    scores = dict(zip(buffer.levels["goal"][:3].tolist(), buffer.scores.tolist(), strict=False))
    # The TD errors are 6, 1, -4, -9 and -14, except for 1 - value at a termination.
    by_hand = {"max_mc": (2 - 5, 3 - 10, 5 - 20), "one_step_td_error": (15 / 2, 26 / 3, 34 / 5)}
    assert scores == pytest.approx(dict(zip((2, 3, 9), by_hand[score], strict=True)))


@pytest.mark.slow
def test_robust_plr_scouts_counts_those_steps_and_vmaps_over_seeds():
    envs = DropIn(WALK, PLR(GOALS, robust=True, capacity=4, replay_prob=0.5), update_every=5)

    def run(key):
        state = played(envs, 4, 20, ten_times_the_position, key)[0]
        return envs.metrics(state), state.driven.drawn.replayed

    keys = jax.random.split(KEY, 2)
    metrics, replayed = jax.jit(jax.vmap(run))(keys)
    assert replayed.all()
    assert metrics["scouted_steps"].tolist() == [4 * 4 * 5] * 2  # 4 updates, 4 scouts, 5 steps.
    alone = jax.jit(run)(keys[1])[0]
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[1], metrics), alone, rtol=1e-5)


class Logged(OldWalk):
    """Keeps totals as purejaxrl's ``LogWrapper`` does."""

    def reset(self, key, params):
        observation, position = super().reset(key, params)
        return observation, (position, 0.0, 0.0, 0)

    def step(self, key, state, action, params):
        position, total, last, time = state
        observation, position, reward, done, _ = super().step(key, position, action, params)
        last = jnp.where(done, total + reward, last)
        info = {"returned_episode": done, "returned_episode_returns": last, "timestep": time + 1}
        info["discount"] = 1.0 - done
        return observation, (position, (total + reward) * ~done, last, time + 1), reward, done, info


@pytest.mark.slow
def test_restarts_are_never_logged_and_a_cut_episode_is_paid_its_value():
    env = from_gymnax(Logged(), params=WalkParams(max_steps_in_episode=20))
    rewind = Rewind(env, Uniform(Finite({"goal": np.array([7])})), restart_steps=2, gamma=0.5)
    envs = DropIn(env, rewind, update_every=8, gamma=0.5)
    _, (_, reward, done, info) = played(envs, 8, 64, ten_times_the_position)
    restarted, whole = info["restarted"], info["returned_episode"]
    assert (done & restarted).any()
    np.testing.assert_array_equal(whole, done & ~restarted)
    # Every environment shows a whole episode's return, even one that plays only restarts.
    assert not whole[8:].any(axis=0).all()
    assert (info["returned_episode_returns"][6:] == 7).all()
    np.testing.assert_array_equal(info["discount"], ~done)
    assert info["timestep"][:, 0].tolist() == list(range(1, 65))
    position = info["final_observation"][..., 0]  # A walk that arrives shows 0.
    assert (reward > 1).any()
    np.testing.assert_array_equal(reward, 1 + 5 * position * done)


@pytest.mark.slow
def test_a_curriculum_that_does_nothing_says_why_once_also_under_vmap():
    def run(replay_prob):
        plr = PLR(GOALS, capacity=4, replay_prob=replay_prob)
        return played(DropIn(WALK, plr, update_every=1), 4, 31, ten_times_the_position)[0]

    for chances, count in (([0.5, 0.8], 0), ([0.5, 0.0], 1)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jax.block_until_ready(jax.jit(jax.vmap(run))(jnp.array(chances)))
            jax.effects_barrier()
        said = [str(x.message) for x in caught if x.category is UserWarning]
        assert said == ["PLR: no level is ever replayed, as `replay_prob` is 0"] * count


@pytest.mark.parametrize(
    ("curriculum", "policy", "error", "message"),
    [
        (PLR(GOALS), None, ValueError, r"needs trajectory.value[\s\S]*pass step a policy"),
        (PLR(GOALS, robust=True, score="learnability"), None, ValueError, "own.*pass step a"),
        (Rewind(WALK, Uniform(GOALS)), None, ValueError, "restarts episodes.*pass step a"),
        (Rewind(WALK, Uniform(GOALS)), lambda key, x: Decision(x), ValueError, "needs values"),
        (PLR(GOALS), lambda key, x: x, TypeError, r"must return \(actions, values\)"),
        (PLR(GOALS), lambda key, x: (x, x.sum()), ValueError, "the policy's values"),
    ],
)
def test_a_missing_or_wrong_policy_is_named(curriculum, policy, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: played(DropIn(WALK, curriculum), 2, 1, policy))


@pytest.mark.parametrize("shape", [(1,), (4, 1)])
def test_actions_of_the_wrong_shape_are_named(shape):
    envs, keys = DropIn(WALK, Uniform(GOALS)), jax.random.split(KEY, 4)
    with pytest.raises(ValueError, match=r"actions? must have shape \(4,\)"):
        jax.eval_shape(lambda: envs.step(keys, envs.reset(keys)[1], jnp.zeros(shape, int)))


def test_two_discounts_are_refused():
    with pytest.raises(ValueError, match=r"Rewind has gamma=0\.99 and DropIn has gamma=0\.9;"):
        DropIn(WALK, Rewind(WALK, Uniform(GOALS)), gamma=0.9)


def test_a_vmap_over_the_environments_and_a_bare_gymnax_environment_are_refused():
    with pytest.raises(ValueError, match="no vmap over the environments"):
        jax.vmap(DropIn(WALK, Uniform(GOALS)).reset)(jax.random.split(KEY, 4))
    with pytest.raises(TypeError, match="from_gymnax"):
        DropIn(OldWalk(), Uniform(Box({"goal": (1, 2)})))
