"""`.ci/installs` also runs this file on gymnax 0.0.9."""

import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import CartPole

import plrjax
from plrjax import PLR, Box, Uniform, in_rejax
from plrjax.envs import from_gymnax
from plrjax.envs.adapters.quirks import is_gymnax_0
from plrjax.rejax import _policy
from tests.helpers import KEY

BOX = Box({"length": (0.2, 2.0)})


class OldCartPole(CartPole):
    def step(self, key, state, action, params):
        observation, state, reward, *flags, info = super().step(key, state, action, params)
        return observation, state, reward, flags[0] | flags[-1], info


def plain(num_updates=4, algorithm="ppo", **options):
    import rejax

    steps = {"total_timesteps": 32 * num_updates, "eval_freq": 32 * num_updates}
    if algorithm == "ppo":
        options |= {"num_steps": 8, "num_minibatches": 1, "num_epochs": 1}
    ppo = rejax.get_algo(algorithm).create(env=OldCartPole(), num_envs=4, **steps, **options)
    ppo = ppo.replace(env_params=ppo.env_params.replace(max_steps_in_episode=8))
    return ppo, from_gymnax(ppo.env, params=ppo.env_params)


def test_robust_plr_scouts_once_a_rollout_under_a_vmap_over_discounts():
    ppo, task = plain()
    taught = in_rejax(ppo, task, PLR(BOX, robust=True, capacity=8, replay_prob=0.5))

    def train(gamma):
        state, (_, returns) = taught.replace(gamma=gamma).train(KEY)
        return taught.curriculum.metrics(state.env_state.driven.curriculum), returns

    metrics, returns = jax.jit(jax.vmap(train))(jnp.array([0.5, 0.99]))
    assert metrics["scouted_steps"].tolist() == [4 * 4 * 8] * 2  # 4 updates, 4 scouts, 8 steps.
    assert returns.shape == (2, 2, 128)  # rejax's own evaluations.


def test_the_policy_takes_raw_observations_and_gives_values_in_raw_rewards():
    ppo, _ = plain(normalize_observations=True, normalize_rewards=True)
    state = ppo.init_state(KEY)
    state = state.replace(
        obs_rms_state=state.obs_rms_state.replace(mean=jnp.ones(4), var=jnp.full(4, 4.0)),
        rew_rms_state=state.rew_rms_state.replace(var=9.0),
    )
    seen = jax.random.normal(KEY, (5, 4))
    decision = _policy(ppo, state)(KEY, 1 + 2 * seen)
    values, (action, log_prob, _) = (
        decision.value,
        ppo.actor.apply(state.actor_ts.params, seen, KEY),
    )
    np.testing.assert_allclose(decision.logits[np.arange(5), action], log_prob, atol=1e-5)
    chex.assert_trees_all_close(
        values, 3 * ppo.critic.apply(state.critic_ts.params, seen), atol=1e-5
    )
    assert np.ptp(values) > 0.01


def test_a_curriculum_that_does_nothing_says_why_once():
    taught = in_rejax(*plain(num_updates=31), PLR(BOX, replay_prob=0.0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jax.block_until_ready(jax.jit(taught.train)(KEY))
        jax.effects_barrier()
    assert sum("no level is ever replayed" in str(x.message) for x in caught) == 1


def test_env_params_that_training_would_ignore_are_refused_also_under_vmap():
    taught = in_rejax(*plain(), Uniform(BOX))

    def first_observations(gravity):
        params = taught.env_params.replace(gravity=gravity)
        return taught.replace(env_params=params).init_state(KEY).last_obs

    with pytest.raises(ValueError, match=r"env_params\.gravity differs"):
        first_observations(3.7)
    with pytest.raises(Exception, match=r"env_params\.gravity differs"):
        jax.block_until_ready(jax.vmap(first_observations)(jnp.array([9.8, 3.7])))
    assert jax.vmap(first_observations)(jnp.full(2, 9.8)).shape == (2, 4, 4)


def test_rewind_gets_the_ppos_discount():
    ppo, task = plain(gamma=0.9)
    taught = in_rejax(ppo, task, plrjax.Rewind(task, Uniform(BOX)))
    assert taught.drop_in()._driven.curriculum.gamma == 0.9


def test_what_is_not_understood_is_refused():
    ppo, task = plain()
    with pytest.raises(TypeError, match="other algorithms"):
        in_rejax(plain(algorithm="dqn")[0], task, Uniform(BOX))
    with pytest.raises(ValueError, match="has a curriculum already"):
        in_rejax(in_rejax(ppo, task, Uniform(BOX)), task, Uniform(BOX))
    with pytest.raises(TypeError, match="from_gymnax"):
        in_rejax(ppo, ppo.env, Uniform(BOX))
    with pytest.raises(ValueError, match="give both the same object"):
        in_rejax(ppo, task, plrjax.Rewind(from_gymnax(ppo.env), Uniform(BOX))).init_state(KEY)
    if not is_gymnax_0():
        with pytest.raises(ValueError, match="returns five values"):
            in_rejax(ppo, from_gymnax("CartPole-v1"), Uniform(BOX))
