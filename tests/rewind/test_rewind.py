import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import PLR, Forecast, Mixture, Rewind, Seeds, Uniform
from plrjax._core.control import take
from plrjax.agents import DQN, PPO, ActorCritic, QNetwork
from plrjax.envs import Driven
from plrjax.host import Stateful
from plrjax.host.episodes import Episodes, check_learns_from_returns
from plrjax.rewind import scouts
from plrjax.saving.snapshots import without_keys
from plrjax.training import Trainer, evaluate
from tests.helpers import KEY, assert_lowers_for_accelerators
from tests.rewind.envs import Ledger, Lock, Masked
from tests.test_jax_settings import strictly

pytestmark = pytest.mark.slow

LEDGER, LOCK, N, T = Ledger(), Lock(), 8, 12
LEVEL = {"seed": np.uint32(0)}
SMALL = {"capacity": 4, "trail_size": 5, "restart_steps": 5, "explore": 0.5}


class Recording(Uniform):
    """Counts, as ``scouted_steps``, the steps that it is shown on valid tickets."""

    is_fixed = False

    def update(self, state, drawn, trajectory):
        seen = jnp.broadcast_to(drawn.valid, trajectory.reward.shape).sum(dtype=jnp.uint32)
        return state.replace(scouted_steps=state.scouted_steps + seen)


def on_ledger(inner=None, cell=None, env=LEDGER, **options):
    agent = PPO(ActorCritic(env.action_space, (8,), cell, 4), num_epochs=1, num_minibatches=1)
    rewind = Rewind(env, inner or Uniform(Seeds()), **SMALL)
    return Trainer(env, rewind, agent, N, T, **options)


def train(trainer, key, num_updates):
    def step(state, key):
        return trainer.step(key, state)

    return jax.lax.scan(step, trainer.init(key), jax.random.split(key, num_updates))


@functools.cache
def trained():
    return jax.jit(train, static_argnums=2)(on_ledger(Recording(Seeds())), KEY, 12)


@functools.cache
def driven():
    envs = Driven(LEDGER, Rewind(LEDGER, Recording(Seeds()), **SMALL), update_every=T)

    def one(state, key):
        step = envs.step(key, state, jnp.int32(jax.random.bernoulli(key, shape=(N,))))
        return step.state, step._replace(state=None)

    def play():
        return jax.lax.scan(one, envs.reset(KEY, N)[1], jax.random.split(KEY, 12 * T))

    return jax.device_get(without_keys(jax.jit(play)()))


def assert_true_to_the_ledger(state):
    """Each trail is one history from one true start, with the times and returns of its states."""
    archive = jax.device_get(without_keys(state.archive))
    trails, (observations, states) = archive.trails, archive.states
    assert archive.promising.present.all()
    assert archive.rare.present.all()
    for trail in (take(trails, i) for i in np.flatnonzero(trails.present)):
        own, marks = take((states, archive.marks), trail.nodes)
        np.testing.assert_array_equal([marks.time, marks.total], [own["time"], own["total"]])
        np.testing.assert_array_equal(observations[trail.nodes].T, [own["time"], own["total"]])
        assert (own["layout_key"] == own["layout_key"][0]).all()
        assert (np.diff([*own["time"], trail.length - 1]) >= 0).all()
        assert own["time"][0] <= 1
        assert trail.length <= LEDGER.max_steps
        np.testing.assert_array_equal(own["actions"][-1] % 2 ** own["time"], own["actions"])


def test_a_trainers_trails_are_true_to_the_environment():
    assert_true_to_the_ledger(trained()[0].curriculum)


@pytest.mark.parametrize(
    "options",
    [
        {"inner": PLR(Seeds(), capacity=8), "pool_size": 4, "cell": "gru"},
        {"inner": PLR(Seeds(), capacity=8, robust=True), "env": Ledger(ballast=600)},
        {"inner": Forecast(Seeds(), capacity=8, history_size=8, hidden_sizes=(4,))},
    ],
)
def test_it_goes_around_other_curricula(options):
    state, metrics = jax.jit(train, static_argnums=2)(on_ledger(**options), KEY, 12)
    assert_true_to_the_ledger(state.curriculum)
    assert metrics["curriculum/restarted"].min() > 0
    assert on_ledger(**options).scored_levels(state).present.all()


def test_the_inner_curriculum_sees_no_restarted_step_and_every_step_is_charged():
    state, metrics = trained()
    restarted = N * metrics["curriculum/restarted"]
    assert restarted.min() > 0
    seen = T * (12 * N - restarted[:-1].sum())
    assert int(state.curriculum.inner.scouted_steps) == seen
    random_steps = metrics["curriculum/random_steps"][-1]
    assert int(state.curriculum.scouted_steps) == seen + random_steps
    due = 0.5 * N * T * metrics["curriculum/need"].sum()
    assert 0 <= due - random_steps < N // 2 * 32 <= random_steps


def test_restarted_episodes_are_left_out_of_the_logged_return():
    """Only a restart can win this lock, since the policy is random."""
    rewind = Rewind(LOCK, Uniform(Seeds()), explore=0)
    trainer = Trainer(LOCK, rewind, PPO(ActorCritic(LOCK.action_space, ()), num_epochs=1), N, T)
    state = trainer.init(KEY)
    state = state.replace(curriculum=rewind.add_actions(KEY, state.curriculum, LEVEL, LOCK.code))
    step = jax.jit(trainer.step)
    for key in jax.random.split(KEY, 4):
        state, metrics = step(key, state)
        assert metrics["train/return"] == metrics["train/success"] == 0
    given = trainer.agent.behavior(state.agent), state.actors, T, None, trainer.restarts(KEY, state)
    assert plrjax.rollout(KEY, LOCK, *given)[1].reward.any()


def test_a_restored_state_has_new_chance_and_its_old_level_and_clock():
    state = trained()[0]
    first, second = (on_ledger().restarts(key, state) for key in jax.random.split(KEY))
    keys = jax.random.key_data(jnp.stack([first.env_state["rng"], second.env_state["rng"]]))
    assert len(np.unique(keys.reshape(-1, 2), axis=0)) == 2 * first.time.size
    np.testing.assert_array_equal(first.env_state["layout_key"], second.env_state["layout_key"])
    np.testing.assert_array_equal(first.env_state["time"], first.time)


def test_driven_keeps_true_trails_with_no_values():
    assert_true_to_the_ledger(driven()[0].curriculum)


def test_driven_marks_every_episode_that_is_not_whole():
    """The ledger shows its time and return, which a loop's own sums must equal if it is whole."""
    state, steps = driven()
    final, restarted = steps.info["final_observation"], steps.info["restarted"]
    sums, num_whole, num_other = np.zeros((N, 2)), 0, 0
    for t, done in enumerate(steps.done):
        sums += np.stack([np.ones(N), steps.reward[t]], axis=1)
        whole = done & ~restarted[t]
        np.testing.assert_array_equal(sums[whole], final[t][whole])
        assert (steps.terminated[t] | (final[t, :, 0] == LEDGER.max_steps))[whole].all()
        np.testing.assert_array_equal(steps.observation[t][~done], final[t][~done])
        num_whole, num_other = num_whole + whole.sum(), num_other + (sums != final[t])[done].sum()
        sums[done] = 0
    assert min(num_whole, num_other) > 10
    first_steps = restarted[::T].sum() * T
    assert int(state.curriculum.inner.scouted_steps) == restarted.size - first_steps


def test_demonstrations_by_actions_and_by_states_agree():
    rewind = Rewind(LOCK, Uniform(Seeds()), trail_size=20, gamma=0.5)
    state, positions = rewind.init(KEY, N), jnp.arange(20, dtype=jnp.int32)
    padded = jnp.append(LOCK.code, jnp.ones(5, jnp.int32))
    by_actions = jax.jit(rewind.add_actions)(KEY, state, LEVEL, padded)
    given = LOCK.observe(positions), positions, positions == 19
    for after in (by_actions, jax.jit(rewind.add_states)(state, *given)):
        archive = after.archive
        trail = take(archive.promising, 0)
        assert (trail.length, trail.total, trail.terminated) == (20, 1, True)
        np.testing.assert_array_equal(archive.states[1][trail.nodes], positions)
        regrets = archive.regrets(0.5)
        np.testing.assert_allclose(regrets[0], 0.5 ** (19 - positions), rtol=1e-5)
        assert int(after.scouted_steps) == 0


def stepped(envs, state, act, length):
    def one(state, key):
        return envs.step(key, state, act(key, state)).state, None

    return jax.lax.scan(one, state, jax.random.split(KEY, length))[0]


def coins(key, state):
    return jnp.int32(jax.random.bernoulli(key, shape=(N,)))


def test_a_demonstration_in_the_middle_of_a_window_is_kept_and_spoils_no_trail():
    rewind = Rewind(LEDGER, Uniform(Seeds()), **SMALL | {"share": 1.0, "explore": 0.0})
    envs = Driven(LEDGER, rewind, update_every=T)
    play = jax.jit(lambda state: stepped(envs, state, coins, T // 2))
    show = jax.jit(lambda state: rewind.add_actions(KEY, state, LEVEL, jnp.zeros(24, jnp.int32)))
    state = play(play(envs.reset(KEY, N)[1]))
    for _ in range(6):
        state = play(state)
        state = state.replace(curriculum=show(state.curriculum))
        first = take(state.curriculum.archive.promising, 0)
        assert (first.length, first.total) == (24, 0)  # It pays nothing, so it has no regret.
        state = play(state)
        assert_true_to_the_ledger(state.curriculum)


def test_a_resumed_rewind_begins_on_its_restarts_and_spoils_no_trail():
    envs = Driven(LEDGER, Rewind(LEDGER, Uniform(Seeds()), **SMALL), update_every=T)
    play = jax.jit(lambda state: stepped(envs, state, coins, 3 * T))
    saved = play(envs.reset(KEY, N)[1]).curriculum
    observation, state = envs.reset(jax.random.key(1), N, saved)
    assert observation[saved.restarted, 0].max() > 0  # The time.
    assert not observation[~saved.restarted, 0].any()
    after = play(state).curriculum
    assert after.num_visits == 6
    assert_true_to_the_ledger(after)
    with pytest.raises(ValueError, match=r"for 4 environments, resume\.\w+ must have shape"):
        jax.eval_shape(lambda: envs.reset(KEY, 4, saved))
    with pytest.raises(TypeError, match=r"must come from Rewind\.init"):
        envs.reset(KEY, N, saved.inner)


def test_a_changing_key_is_found_even_if_a_rollout_is_one_step():
    envs = Driven(LEDGER, Rewind(LEDGER, Uniform(Seeds()), **SMALL | {"explore": 0.0}), 1)
    state = jax.jit(lambda: stepped(envs, envs.reset(KEY, N)[1], coins, 60))()
    assert state.curriculum.changing_keys.tolist() == [False, True]
    assert_true_to_the_ledger(state.curriculum)


def test_scouts_obey_a_mask_and_its_infinities_hide_no_state():
    envs = Driven(Masked(), Rewind(Masked(), Uniform(Seeds()), **SMALL | {"explore": 4.0}), 4)

    def allowed(key, state):
        return (state.inner[:, 0] + 1) % 3

    state = jax.jit(lambda: stepped(envs, envs.reset(KEY, N)[1], allowed, 8))().curriculum
    assert state.archive.chances(0.99, 1.0).any()
    restarts = envs.curriculum.restarts(KEY, state).replace(where=jnp.ones(N, bool), max_steps=24)
    time, num_forbidden = scouts.wander(KEY, Masked(), restarts)[1].env_state.T
    assert time.max() > 20
    assert not num_forbidden.any()


def success_on_the_lock(curriculum, agent, num_updates, demonstrate=False):
    trainer = Trainer(LOCK, curriculum, agent, 32, 32)

    def run(key):
        state = trainer.init(key)
        if demonstrate:
            shown = curriculum.add_actions(key, state.curriculum, LEVEL, LOCK.code)
            state = state.replace(curriculum=shown)
        keys = jax.random.split(key, num_updates)
        state, metrics = jax.lax.scan(lambda x, key: trainer.step(key, x), state, keys)
        policy = agent.policy(state.agent.params, greedy=True)
        return evaluate(key, LOCK, policy, jnp.zeros(1), LOCK.max_steps).success[0], metrics

    return jax.jit(jax.vmap(run))(jax.random.split(KEY, 3))


PPO_ON_LOCK = PPO(ActorCritic(LOCK.action_space, (32,)), learning_rate=0.01, gamma=0.9)


def test_ppo_opens_a_lock_that_uniform_starts_never_do():
    assert not success_on_the_lock(Uniform(Seeds()), PPO_ON_LOCK, 100)[0].any()
    assert success_on_the_lock(Rewind(LOCK, Uniform(Seeds()), gamma=0.9), PPO_ON_LOCK, 100)[0].all()


def test_dqn_opens_the_lock():
    agent = DQN(
        QNetwork(LOCK.action_space, (32,)),
        plrjax.UniformReplay(20_480, num_streams=32),
        learning_rate=0.01,
        gamma=0.9,
    )
    assert success_on_the_lock(Rewind(LOCK, Uniform(Seeds()), gamma=0.9), agent, 150)[0].all()


def test_q_learning_under_driven_opens_the_lock_only_with_rewind():
    """The loop gives Rewind no values, so it fits its own."""

    def opens(curriculum, key):
        envs, n = Driven(LOCK, curriculum), 32

        def one(carry, key):
            q, seen, state = carry
            at, (greedy_key, key) = seen.argmax(axis=1), jax.random.split(key)
            action = jax.random.categorical(greedy_key, 50 * q[at])
            step = envs.step(key, state, action)
            later = step.info["final_observation"] @ q.max(axis=1)
            q = q.at[at, action].set(step.reward + 0.99 * later * ~step.terminated)
            return (q, step.observation, step.state), None

        first = jnp.zeros((20, 2)), *envs.reset(key, n)
        q = jax.lax.scan(one, first, jax.random.split(key, 2000))[0][0]
        return q[0].max() > 0

    keys, uniform = jax.random.split(KEY, 4), Uniform(Seeds())
    for curriculum, expected in ((uniform, False), (Rewind(LOCK, uniform), True)):
        assert jax.jit(jax.vmap(opens, (None, 0)))(curriculum, keys).tolist() == [expected] * 4


def test_restarts_move_back_along_a_demonstration():
    rewind = Rewind(LOCK, Uniform(Seeds()), gamma=0.9, explore=0, rare_share=0)
    success, metrics = success_on_the_lock(rewind, PPO_ON_LOCK, 40, demonstrate=True)
    assert success.all()
    times = metrics["curriculum/restart_time"]
    assert (times[:, 0] > 13).all()
    assert (times.min(axis=1) < 7).all()


def test_a_vmap_over_seeds_and_a_float_equals_separate_runs():
    def run(key, explore):
        trainer = on_ledger()
        trainer = trainer.replace(curriculum=trainer.curriculum.replace(explore=explore))
        return train(trainer, key, 4)[1]

    keys, values = jax.random.split(KEY, 2), jnp.array([0.3, 3.0])
    together = jax.jit(jax.vmap(run))(keys, values)
    for i in range(2):
        alone = jax.jit(run)(keys[i], values[i])
        chex.assert_trees_all_close(take(together, i), alone, rtol=1e-3, atol=1e-5)


def test_it_lowers_for_accelerators_and_keeps_its_dtypes_in_64_bit_mode():
    assert_lowers_for_accelerators(lambda key: without_keys(train(on_ledger(), key, 2)))
    with jax.enable_x64():
        wide = jax.eval_shape(lambda: train(on_ledger(), KEY, 2)[0].curriculum)
    chex.assert_trees_all_equal_shapes_and_dtypes(wide, trained()[0].curriculum)


@pytest.mark.parametrize("with_values", [True, False])
def test_it_needs_no_promotion(with_values):
    rewind = Rewind(LOCK, Uniform(Seeds()))

    def use():
        state = rewind.add_actions(KEY, rewind.init(KEY, N), LEVEL, LOCK.code)
        if with_values:
            trainer = Trainer(LOCK, rewind, PPO_ON_LOCK, N, T)
            return trainer.step(KEY, trainer.init(KEY))[1]["curriculum/regret"]
        envs = Driven(LOCK, rewind)
        state = envs.reset(KEY, N)[1].replace(curriculum=state)
        return envs.metrics(envs.step(KEY, state, jnp.zeros(N, jnp.int32)).state)["regret"]

    assert strictly(use).dtype == jnp.float32


def test_large_states_are_kept_less_often_and_the_archive_is_shrunk_or_refused():
    def shapes(**options):
        rewind = Rewind(Ledger(ballast=2**16), Uniform(Seeds()), **options)  # 1/4 MB.
        state = jax.eval_shape(lambda: rewind.init(KEY, 16))
        return state.archive.rare.nodes.shape, jax.eval_shape(rewind.restarts, KEY, state)

    assert shapes()[0] == (32, 51)
    assert shapes(max_megabytes=4096)[0] == (32, 64)
    assert shapes()[1].keep_every == 8
    with pytest.raises(ValueError, match="max_megabytes must be at least 81 to keep states of 262"):
        shapes(max_megabytes=80)


def test_a_loop_that_never_calls_visit_is_told_so():
    rewind = Rewind(LOCK, Uniform(Seeds()))
    state, _ = rewind.sample(KEY, rewind.init(KEY, N), N)
    assert list(rewind.diagnose(rewind.metrics(state))) == ["visit"]
    trainer = on_ledger(Recording(Seeds()))
    assert not trainer.diagnose(take(trained()[1], -1))


def test_misuse_is_refused_with_its_cause():
    rewind = Rewind(LOCK, Uniform(Seeds()))
    state, played = rewind.init(KEY, 2), plrjax.Trajectory.from_episodes([0.0, 1.0])
    for misuse, cause in (
        (lambda: Driven(Lock(5), rewind), "not the one that is played"),
        (lambda: Trainer(Lock(5), rewind, PPO_ON_LOCK), "not the one that is played"),
        (lambda: Mixture([rewind, Uniform(Seeds())]), "put one Rewind around the whole"),
        (lambda: Rewind(LOCK, rewind), "Rewind cannot be a part of Rewind"),
        (lambda: Rewind(LOCK, Seeds()), r"curriculum must be .*Uniform\(space\)"),
        (lambda: Rewind(LOCK, Uniform(Seeds()), share=2), "share"),
        (lambda: rewind.init(KEY, 1), "num_actors must be .*2"),
        (lambda: Episodes(Stateful(rewind, state), 2, print, False, "last", True), "a JAX Env"),
        (lambda: rewind.visit(KEY, state, played, None), "rollout gives them"),
        (lambda: rewind.add_states(state, jnp.zeros((3, 7)), jnp.zeros(3, int), [0] * 3), "obser"),
        (
            lambda: check_learns_from_returns(Stateful(rewind, state), 2, "more"),
            "a JAX environment",
        ),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            misuse()
