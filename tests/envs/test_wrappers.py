"""The difficulty and pixel wrappers."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given

import plrjax
from plrjax.envs import (
    BitFlipping,
    Continuous,
    ContinuousGrid,
    Discrete,
    FrameSkip,
    FrameStack,
    Grayscale,
    IrrelevantFeatures,
    RandomBits,
    Resize,
    RewardDelay,
    RewardNoise,
    SuccessAtAnyStep,
    Transformed,
    TransitionNoise,
    from_gymnax,
    maze,
)
from plrjax.envs.base import return_range_of
from plrjax.training import evaluate
from tests.helpers import KEY, Countdown, constant_policy, countdowns, episode, rngs

MANY, FOUR = 4000, Discrete(4)


@dataclasses.dataclass(frozen=True)
class Echo:
    """Pays the sum of its action, and shows it with a random number. A level is a length."""

    action_space: Discrete | Continuous = FOUR
    times_out: bool = False

    def reset(self, key, level):
        return jnp.array([0, jax.random.uniform(key)]), jnp.asarray(level["length"])

    def step(self, key, left, action):
        done, total = left == 1, jnp.float32(action).sum()
        flags = done & (not self.times_out), done & self.times_out
        return jnp.array([total, jax.random.uniform(key)]), left - 1, total, *flags, {}


ENDLESS, STEERED = {"length": -1}, Echo(Continuous((2,)))
OTHER = {"other": Countdown(), "other_level": {"length": 3, "pay": 7.0}}


@pytest.mark.parametrize(
    ("env", "fields"),
    [
        (RewardDelay(Echo(), 0), {}),
        (RewardNoise(Echo(), 0), {}),
        (TransitionNoise(Echo(), 0), {}),
        (IrrelevantFeatures(Echo(), num_features=0, **OTHER), {}),
        (FrameStack(FrameSkip(Echo(), 1), 1), {}),
        (
            RewardNoise(TransitionNoise(RewardDelay(Echo(), "a", 3), "b"), "c"),
            dict.fromkeys("abc", 0),
        ),
        (
            RewardNoise(TransitionNoise(RewardDelay(Echo(), "a", 3), "b"), "c"),
            {"a": -2, "b": np.nan, "c": -1},
        ),
    ],
)
def test_the_zero_setting_changes_nothing(env, fields):
    assert env.action_space == Discrete(4)
    assert_same_episode(env, Echo(), {"length": 4}, fields, [3, 1, 0, 2])


def test_continuous_noise_at_zero_changes_nothing():
    assert_same_episode(TransitionNoise(STEERED, 0.0), STEERED, ENDLESS, {}, [[0.3, -9.0]] * 4)


def assert_same_episode(env, plain, level, fields, actions):
    results = episode(env, level | fields, actions), episode(plain, level, actions)
    chex.assert_trees_all_equal(
        *((first, steps._replace(state=None)) for first, steps in results), strict=True
    )


@pytest.mark.parametrize("times_out", [False, True])
def test_reward_delay_by_hand(times_out):
    _, steps = episode(RewardDelay(Echo(times_out=times_out), 2), {"length": 5}, [1, 2, 3, 10, 20])
    assert steps.reward.tolist() == [0, 0, 1, 2, 33]


@jax.jit
def delayed(length, delay, rewards):
    env = RewardDelay(Echo(), "delay", max_delay=6)
    return episode(env, {"length": length, "delay": delay}, rewards, on_host=False)[1].reward


@given(rngs)
def test_reward_delay_conserves_the_total(rng):
    length, delay, rewards = int(rng.integers(1, 11)), rng.uniform(0, 8), rng.integers(-9, 9, 10)
    paid = np.array(delayed(length, delay, rewards))[:length]
    assert paid.sum() == rewards[:length].sum()
    expected = np.pad(rewards, (min(round(delay), 6), 0))
    assert paid[:-1].tolist() == expected[: length - 1].tolist()


def test_reward_noise_is_gaussian_and_nested_wrappers_are_independent():
    env = RewardNoise(RewardNoise(Echo(), "std"), 4.0)
    _, steps = episode(env, ENDLESS | {"std": 3.0}, [1] * MANY)
    assert scipy.stats.kstest(steps.reward, scipy.stats.norm(1, 5).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(steps.reward, steps.observation[:, 1])[0, 1]) < 0.05


def test_a_discrete_action_becomes_one_of_the_others():
    _, steps = episode(TransitionNoise(Echo(), "p"), ENDLESS | {"p": 0.3}, [2] * MANY)
    np.testing.assert_allclose(
        np.bincount(np.int32(steps.reward)) / MANY, [0.1, 0.1, 0.7, 0.1], atol=0.025
    )


def test_a_continuous_action_gets_noise_added():
    _, steps = episode(TransitionNoise(STEERED, 0.5), ENDLESS, [[1.0, 2.0]] * MANY)
    assert scipy.stats.kstest(steps.reward, scipy.stats.norm(3, 0.5 * 2**0.5).cdf).pvalue > 1e-3
    _, steps = episode(TransitionNoise(STEERED, 0.5, lambda key, a: a**2), ENDLESS, [[1.0, 2.0]])
    assert steps.reward == 5.5


def test_an_action_beyond_the_bounds_does_not_escape_the_noise():
    env = TransitionNoise(Echo(Continuous((2,), -1, 1)), 0.25, lambda key, a: jnp.array([-1, 1]))
    assert episode(env, ENDLESS, [[9.0, 9.0]])[1].reward == 0.75 + 1


def test_a_box_can_turn_a_wrapper_around_levels_of_another_kind():
    env = Transformed(BitFlipping(8), level=lambda key, _: RandomBits(8).sample(key))
    reset = jax.jit(jax.vmap(RewardDelay(env, "delay", 3).reset, (0, None)))
    observations, _ = reset(jax.random.split(KEY, 4), {"delay": 1.0})
    assert len(np.unique(observations, axis=0)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "fields", "shown"),
    [
        (None, {}, [1, 1, 1]),
        (2, {}, [1, 1]),
        ("n", {"n": 1.8}, [1, 1, 0]),
        ("n", {"n": 0}, [0] * 3),
    ],
)
def test_irrelevant_features_come_from_an_environment_that_restarts_alone(count, fields, shown):
    first, steps = episode(
        IrrelevantFeatures(Echo(), num_features=count, **OTHER), ENDLESS | fields, [1] * 4
    )
    _, plain = episode(Echo(), ENDLESS, [1] * 4)
    np.testing.assert_array_equal(steps.observation[:, :2], plain.observation)
    assert not steps.terminated.any()
    features = np.vstack([first, steps.observation])[:, 2:]
    assert features.any(axis=0).tolist() == shown
    if shown[0]:
        assert features[:, 0].tolist() == [0, 1, 2, 0, 1]
        assert features[0, 1] == features[2, 1] != features[3, 1]


def test_the_other_environment_s_actions_do_not_follow_the_agent_s():
    env = IrrelevantFeatures(Echo(), Echo(Continuous((2,), (0, 5), (1, 5))), other_level=ENDLESS)
    _, steps = episode(env, ENDLESS, [1] * MANY)
    assert scipy.stats.kstest(steps.observation[:, 2], scipy.stats.uniform(5, 1).cdf).pvalue > 1e-3
    assert env != IrrelevantFeatures(Echo(), ContinuousGrid())


def test_a_level_that_is_not_a_dict_goes_beside_the_settings():
    env = RewardDelay(IrrelevantFeatures(maze.Maze(), num_features="n", **OTHER), "delay", 2)
    first, steps = episode(env, {"level": maze.from_text(">.G")[0], "delay": 1, "n": 3}, [2, 2])
    assert first["observation"].cells.shape == (5, 5)
    assert first["irrelevant"][2] == 7
    assert steps.terminated.tolist() == (steps.reward > 0.9).tolist() == [False, True]


@pytest.mark.slow
def test_a_box_turns_wrappers_around_gymnax_in_a_rollout():
    env = TransitionNoise(from_gymnax("CartPole-v1"), "slip")
    env = RewardNoise(RewardDelay(env, "delay", max_delay=4), "std")
    env = FrameStack(FrameSkip(IrrelevantFeatures(env, ContinuousGrid(), "extra"), 2, False), 3)
    box = plrjax.Box(
        {"delay": (0, 4), "extra": (0, 2), "length": (0.5, 1), "slip": (0, 1), "std": (0, 1)}
    )
    levels, policy = box.from_unit(np.vstack([np.zeros(5), np.eye(5)])), constant_policy(1)

    @jax.jit
    @jax.vmap
    def run(level):  # The same keys for every level.
        actors = plrjax.start(KEY, env, policy, jax.tree.map(lambda x: x[None], level))
        _, trajectory, steps = plrjax.rollout(KEY, env, policy, actors, 12)
        return jnp.column_stack([trajectory.reward, steps.observation[:, 0]]), trajectory.done

    (plain, *turned), done = jax.device_get(run(levels))
    assert plain.shape == (12, 1 + 3 * (4 + 2))
    assert done.any(axis=1).all()
    assert all((other != plain).any() for other in turned)


FILM = np.uint8(np.random.default_rng(0).integers(0, 256, (9, 4, 6, 3)))


@dataclasses.dataclass(frozen=True)
class Film:
    """Shows frame t after step t, and pays t. A level is its length."""

    action_space = Discrete(1)

    def reset(self, key, length):
        return jnp.asarray(FILM[0]), (jnp.int32(0), length)

    def step(self, key, state, action):
        time, length = state[0] + 1, state[1]
        return jnp.asarray(FILM)[time], (time, length), time, time == length, False, {"time": time}


@pytest.mark.parametrize(("length", "last_two"), [(8, [7, 8]), (6, [5, 6]), (5, [5, 5])])
def test_frame_skip_pools_the_last_two_frames_and_stops_with_the_episode(length, last_two):
    _, steps = episode(FrameSkip(Film()), length, [0, 0])
    expected = [FILM[[3, 4]].max(axis=0), FILM[last_two].max(axis=0)]
    np.testing.assert_array_equal(steps.observation, expected, strict=True)
    assert steps.reward.tolist() == [10, sum(range(5, length + 1))]
    assert steps.terminated.tolist() == [False, True]
    assert steps.info["time"].tolist() == [4, length]


def test_frame_skip_without_pooling_shows_the_last_frame():
    _, steps = episode(FrameSkip(Film(), 3, max_pool=False), 8, [0, 0])
    np.testing.assert_array_equal(steps.observation, FILM[[3, 6]])


def shown(wrap, image):
    return np.asarray(wrap(Transformed(Film(), observation=lambda _: image)).reset(KEY, 1)[0])


def test_greyscale_and_resize_by_hand():
    colours = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]]])
    np.testing.assert_array_equal(
        shown(Grayscale, colours), np.uint8([[[76], [150], [29], [255]]]), strict=True
    )
    ramp = np.uint8([[0, 70, 140, 210]] * 2)
    halved = functools.partial(Resize, height=1, width=2)
    np.testing.assert_array_equal(shown(halved, ramp), np.uint8([[50, 160]]), strict=True)
    assert shown(functools.partial(halved, method="nearest"), ramp).tolist() == [[70, 210]]
    np.testing.assert_array_equal(
        shown(functools.partial(Resize, height=4, width=6), FILM[0]), FILM[0]
    )


def test_frame_stack_starts_with_copies_and_keeps_the_oldest_first():
    first, steps = episode(FrameStack(Film(), 3), 8, [0] * 3)
    for stack, times in zip(
        [first, *steps.observation], ([0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]), strict=True
    ):
        np.testing.assert_array_equal(stack, np.concatenate(FILM[times], axis=-1), strict=True)
    assert shown(FrameStack, FILM[0, :, :, 0]).shape == (4, 6, 4)


def test_the_usual_pixel_pipeline():
    _, steps = episode(FrameStack(Resize(Grayscale(FrameSkip(Film())), 2, 3), 4), 8, [0, 0])
    assert (steps.observation.shape, steps.observation.dtype) == ((2, 2, 3, 4), np.uint8)
    luma = FILM[7:].max(axis=0) @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(steps.observation[1, ..., -1].mean(), luma.mean(), atol=5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RewardDelay(Echo(), -1), "delay must be at least 0"),
        (lambda: RewardDelay(Echo(), 5, max_delay=2), "delay must be at most 2"),
        (lambda: RewardDelay(Echo(), "delay"), "needs a max_delay"),
        (lambda: RewardNoise(Echo(), -1.0), "std must be finite and at least 0"),
        (lambda: RewardNoise("CartPole-v1", 1.0), "from_gymnax"),
        (lambda: RewardNoise(Echo(), "std").reset(KEY, {"sdt": 1.0}), "RewardNoise reads .*'std'"),
        (lambda: RewardNoise(Film(), "std").reset(KEY, 3), "a level must be a dict"),
        (lambda: RewardNoise(Echo(), "std").reset(KEY, {"std": np.ones(2)}), r"shape \(\)"),
        (lambda: RewardNoise(Echo(), np.ones(2)).reset(KEY, ENDLESS), r"shape \(\)"),
        (lambda: TransitionNoise(Echo(), 1.5), "amount must be between 0 and 1"),
        (lambda: TransitionNoise(Echo(), 0.5, jax.random.normal), "for continuous actions"),
        (
            lambda: IrrelevantFeatures(Echo(), num_features=4, **OTHER),
            "num_features.* must be at most 3",
        ),
        (lambda: FrameSkip(Film(), 0), "num_frames must be at least 1"),
        (lambda: Grayscale(Echo()).reset(KEY, ENDLESS), r"needs an observation of shape .* \(2,\)"),
        (lambda: shown(Grayscale, FILM[0, :, :, :2]), r"RGB observation must have shape \(4, 6, 3"),
    ],
)
def test_bad_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_success_may_count_on_any_step():
    flagged = Transformed(Countdown(), success=lambda step: step.observation[0] == 2)
    levels, policy = countdowns([3, 1], [0, 1]), constant_policy()
    for env, expected in ((flagged, [0, 0]), (SuccessAtAnyStep(flagged), [1, 0])):
        assert evaluate(KEY, env, policy, levels, 3).success.tolist() == expected
    with pytest.raises(ValueError, match=r"must give info\['success'\]"):
        evaluate(KEY, SuccessAtAnyStep(Countdown()), policy, levels, 3)


def test_a_range_of_returns_passes_only_through_wrappers_that_keep_returns():
    bits = BitFlipping(3, max_steps=7)
    kept = FrameStack(FrameSkip(RewardDelay(Transformed(bits, observation=abs), 2)))
    assert return_range_of(kept) == (-7, 0)
    assert return_range_of(maze.Maze()) == (0, 1)
    for env in (Echo(), RewardNoise(bits, 1.0), Transformed(bits, reward=lambda step: step.done)):
        assert return_range_of(FrameStack(env)) is None
    with pytest.raises(ValueError, match=r"return_range must be None or a finite \(low, high\)"):
        return_range_of(type("Own", (), {"return_range": (1, 0)}))


def test_reward_noise_may_be_any_function_of_a_key():
    def coin(key):
        return jax.random.bernoulli(key, 0.25)

    def reward(env, level, key):
        return env.step(key, env.reset(key, ENDLESS | level)[1], 1).reward

    keys = jax.random.split(KEY, MANY)
    paid = jax.vmap(functools.partial(reward, RewardNoise(Echo(), "a", coin), {"a": 3}))(keys)
    assert np.unique(paid).tolist() == [1, 4]
    assert (paid == 4).mean() == pytest.approx(0.25, abs=0.03)
    assert reward(RewardNoise(Echo(), noise=lambda key: 2), {}, KEY) == 3
    with pytest.raises(TypeError, match="give a function as noise="):
        RewardNoise(Echo(), coin)


@pytest.mark.parametrize(("length", "reward"), [(4, 3), (-1, 4)])
@pytest.mark.parametrize("name", ["success", "is_success"])
def test_frame_skip_keeps_a_success_on_any_of_its_steps(name, length, reward):
    class Flagging(Echo):
        def step(self, key, left, action):
            return *super().step(key, left, action)[:5], {name: left == length - 2}

    env = FrameSkip(Flagging(), 4)
    step = env.step(KEY, env.reset(KEY, {"length": length - 1})[1], 1)  # Its step 2 is flagged.
    assert (step.info[name], step.reward, step.done) == (True, reward, length > 0)
