"""A curriculum inside Brax's own PPO."""

import chex
import jax
import jax.numpy as jnp
import pytest

import plrjax
from plrjax import envs, runs
from tests.helpers import KEY

BOX = plrjax.Box({"gravity": (1.0, 20.0)})
SIZES = {"num_envs": 16, "num_eval_envs": 8, "batch_size": 16, "num_minibatches": 1}


def pendulum(max_steps):
    return envs.from_brax("inverted_pendulum", backend="spring", max_steps=max_steps)


@pytest.mark.filterwarnings("ignore")
def test_a_teacher_widens_and_is_saved_and_resumed(tmp_path, monkeypatch):
    from brax.training.agents.ppo import train as ppo

    def replicated(tree, devices):
        return jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree)

    monkeypatch.setattr(jax, "device_put_replicated", replicated, raising=False)
    env, seen = pendulum(8), {}
    teacher = plrjax.DORAEMON(BOX, success_return=0.1, return_range=(0, 8), round_size=16)
    first = envs.to_brax(env, teacher, copy_every=4)
    config = SIZES | {"num_resets_per_eval": 10, "episode_length": 1000}  # As in Playground's.
    ppo.train(
        first,
        num_timesteps=8192,
        unroll_length=8,
        log_training_metrics=True,
        training_metrics_steps=128,
        progress_fn=lambda step, metrics: seen.update(metrics),
        policy_params_fn=lambda *_: runs.save(tmp_path, teacher, first.curriculum_state()),
        **first.ppo_options(config),
    )
    assert seen["episode/curriculum/std/gravity"] > 3  # It began at 0.67.
    assert 1 <= seen["eval/episode_reward"] == seen["eval/avg_episode_length"] <= 8

    saved = runs.restore(tmp_path, teacher, teacher.init(KEY, 16))
    assert teacher.metrics(saved)["std/gravity"] > 3
    resumed = jax.jit(envs.to_brax(env, teacher, resume=saved).reset)(jax.random.split(KEY, 16))
    driven = resumed.info["plrjax"]
    assert int(driven.curriculum.num_draws) == int(saved.num_draws) + 16
    assert driven.drawn.levels["gravity"].std() > 2


def test_rewind_is_copied_when_due_logs_no_restart_and_warns_of_a_second_reset(tmp_path):
    env = pendulum(4)
    rewind = plrjax.Rewind(env, plrjax.Uniform(plrjax.Seeds()), share=1.0, explore=0.0)
    for_brax = envs.to_brax(env, rewind, update_every=6, copy_every=2)
    reset, keys = jax.jit(for_brax.reset), jax.random.split(KEY, 8)

    def one(state, _):
        state = for_brax.step(state, jnp.zeros((8, 1)))
        logs = state.done, state.info["episode_done"], state.info["steps"]
        return state, (*logs, state.info["plrjax"].curriculum)

    with pytest.raises(ValueError, match="has not been reset"):
        for_brax.curriculum_state()
    done, logged, length, states = jax.lax.scan(one, reset(keys), length=35)[1]
    assert set(length[logged > 0].tolist()) == {4}
    assert length[done > 0].min() < 4

    runs.save(tmp_path, rewind, for_brax.curriculum_state())
    after_24 = jax.tree.map(lambda x: x[23], states)
    chex.assert_trees_all_equal(runs.restore(tmp_path, rewind, after_24), after_24)
    with pytest.warns(UserWarning, match="a second reset has discarded what Rewind had learned"):
        reset(keys), jax.effects_barrier()


def test_an_evaluation_under_a_curriculum_is_refused():
    from brax.envs.wrappers.training import EvalWrapper

    env, keys = pendulum(4), jax.random.split(KEY, 2)
    for curriculum in plrjax.Forecast(BOX), plrjax.Rewind(env, plrjax.Uniform(BOX)):
        wrapped = EvalWrapper(envs.to_brax(env, curriculum))
        with pytest.raises(ValueError, match="eval_env under Uniform"):
            jax.eval_shape(wrapped.reset, keys)


@pytest.mark.parametrize(
    "option", [{"action_repeat": 4}, {"randomization_fn": print}, {"wrap_env_fn": lambda env: env}]
)
def test_an_option_that_would_be_ignored_is_refused(option):
    from brax.envs import training

    for_brax = envs.to_brax(pendulum(4), plrjax.Uniform(BOX))
    usual = {"action_repeat": 1, "wrap_env_fn": training.wrap, "episode_length": 1000}
    assert for_brax.ppo_options(usual)["episode_length"] == 4
    with pytest.raises(ValueError, match=next(iter(option))):
        for_brax.ppo_options(usual | option)
    with pytest.raises(ValueError, match="cannot be wrapped"):
        jax.eval_shape(training.wrap(for_brax).reset, jax.random.split(jax.random.PRNGKey(0)))
