import collections
import contextlib
import copy
import multiprocessing
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.wrappers import FlattenObservation as Flat
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
)

import plrjax
from plrjax.host.gymnasium import LevelEnv
from plrjax.host.sb3 import (
    BalancedBuffer,
    CurriculumCallback,
    CurriculumVecEnv,
    PrioritizedBuffer,
    PrioritizedDQN,
    PrioritizedSAC,
)
from tests.helpers import assert_drawn_from
from tests.host import toy
from tests.host.test_gymnasium import CURRICULUM, LENGTHS, assert_credited

multiprocessing.set_forkserver_preload(["tests.host.toy", "stable_baselines3"])

SMALL = {"seed": 0, "device": "cpu"}
PPO = SMALL | {"n_steps": 16, "batch_size": 48, "n_epochs": 1}
REPLAYING = SMALL | {"buffer_size": 60, "batch_size": 8, "learning_starts": 10}


class Noting(gymnasium.Wrapper):
    """Counts the episodes that ended, by their length."""

    def __init__(self, env):
        super().__init__(env)
        self.ended = collections.Counter()

    def step(self, action):
        result = length, _, terminated, truncated, _ = self.env.step(action)
        self.ended[length] += terminated or truncated
        return result


def vec_env(curriculum=CURRICULUM, kind=DummyVecEnv):
    return CurriculumVecEnv(kind([lambda: Noting(toy.make())] * 3), curriculum)


def ended(env):
    return sum(env.get_attr("ended"), collections.Counter())


@pytest.mark.parametrize(
    ("algorithm", "options", "has_callback", "kind"),
    [
        (sb3.PPO, PPO, True, DummyVecEnv),
        (sb3.PPO, PPO, False, DummyVecEnv),
        (sb3.A2C, SMALL | {"n_steps": 16}, True, DummyVecEnv),
        (sb3.DQN, REPLAYING, True, DummyVecEnv),
        (sb3.PPO, PPO, True, SubprocVecEnv),
    ],
)
def test_each_episode_is_credited_to_its_own_draw(algorithm, options, has_callback, kind):
    with contextlib.closing(vec_env(kind=kind)) as env:
        model = algorithm("MlpPolicy", env, **options)
        model.learn(144, CurriculumCallback() if has_callback else None)
        assert model._last_obs.tolist() == env.levels["length"].tolist()
        assert_credited(env.curriculum, ended(env))
        assert env.curriculum.metrics()["num_draws"] == ended(env).total() + 6


class Shown(gymnasium.ObservationWrapper):
    """Observations of several kinds."""

    observation_space = gymnasium.spaces.Dict(
        length=gymnasium.spaces.Discrete(10), left=gymnasium.spaces.Box(0, 9, (2,))
    )

    def observation(self, length):
        return {"length": length, "left": np.full(2, self.unwrapped.left, np.float32)}


@pytest.mark.parametrize("order", ["none", "outside", "inside"])
def test_values_are_the_agents_in_the_units_of_the_rewards(order, monkeypatch):
    def normalised(env, at):
        if at != order:
            return env
        env = VecNormalize(env, training=False, norm_obs_keys=["left"], epsilon=0)
        env.ret_rms.var = 16.0
        return env

    envs = normalised(DummyVecEnv([lambda: Shown(toy.make())] * 3), "inside")
    env, given = CurriculumVecEnv(envs, CURRICULUM), []
    monkeypatch.setattr(env.curriculum, "update", lambda *x: given.append(x), raising=False)
    model = sb3.PPO("MultiInputPolicy", normalised(env, "outside"), 0.0, gamma=0.9, **PPO)
    model.learn(48, CurriculumCallback())
    ((drawn, played),) = given
    length = drawn.levels["length"]
    np.testing.assert_array_equal(played.reward, length)
    assert (played.truncated & (length % 2 == 0)).sum() == played.truncated.sum() > 0
    assert (played.terminated & (length % 2 == 1)).sum() == played.terminated.sum() > 0

    def value(left):
        shown = {"length": length.ravel(), "left": np.float32(left.reshape(-1, 1).repeat(2, 1))}
        values = model.policy.predict_values(model.policy.obs_to_tensor(shown)[0])
        return (1 if order == "none" else 4) * values.detach().numpy().reshape(length.shape)

    left = length.copy()
    for t in range(1, len(left)):
        left[t] = np.where(played.done[t - 1], length[t], left[t - 1] - 1)
    expected = played.replace(value=value(left), next_value=value(left - 1) * ~played.terminated)
    expected = plrjax.add_advantages(expected, 0.9, model.gae_lambda)
    for name in ("value", "next_value", "td_error", "advantage"):
        np.testing.assert_allclose(getattr(played, name), getattr(expected, name), atol=2e-4)


def test_a_score_that_needs_values_works_with_the_callback_and_says_so_without():
    curriculum = CURRICULUM.replace(score="value_l1")
    with pytest.raises(ValueError, match="an on-policy algorithm and a CurriculumCallback"):
        sb3.PPO("MlpPolicy", vec_env(curriculum), **PPO).learn(48)
    env = VecNormalize(vec_env(curriculum), norm_obs=False)
    judged = VecNormalize(vec_env(plrjax.Uniform(curriculum.space)), norm_obs=False)
    model = sb3.PPO("MlpPolicy", env, **PPO)
    model.learn(96, [CurriculumCallback(), EvalCallback(judged, eval_freq=9, warn=False)])
    scores = env.curriculum.state.sampler.scores
    assert 0 < scores[0] < scores[-1]  # Longer levels pay more, which no value expects yet.


def test_the_curriculum_is_saved_with_the_model_and_its_metrics_are_logged(tmp_path):
    first, second = vec_env(), vec_env()
    model = sb3.PPO("MlpPolicy", first, **PPO)
    model.set_logger(sb3.common.logger.configure(str(tmp_path), ["csv"]))
    model.learn(96, CurriculumCallback()).save(tmp_path / "model")
    model.logger.close()
    assert "curriculum/num_draws" in (tmp_path / "progress.csv").read_text()
    sb3.PPO.load(tmp_path / "model", second).learn(48, CurriculumCallback())
    finished, trials = ended(first) + ended(second), second.curriculum.state.sampler.trials
    cut_short = trials - [finished[n] for n in LENGTHS]  # The episodes that were open at the save.
    assert cut_short.min() >= 0
    assert cut_short.sum() <= 3
    other = vec_env(plrjax.Uniform(CURRICULUM.space))
    with pytest.warns(UserWarning, match="the model's curriculum is not this one"):
        sb3.PPO.load(tmp_path / "model", other).learn(48, CurriculumCallback())
    fewer = CurriculumVecEnv(DummyVecEnv([toy.make] * 2), CURRICULUM)
    with pytest.raises(ValueError, match="as many environments as it was saved with"):
        sb3.PPO.load(tmp_path / "model", fewer, batch_size=32).learn(0)
    dropped = {"plrjax_curriculum": None}
    sb3.PPO.load(tmp_path / "model", fewer, custom_objects=dropped, batch_size=32).learn(0)


@pytest.mark.parametrize("has_played", [False, True])
def test_without_the_callback_a_loaded_curriculum_goes_on_from_its_first_draw(has_played, tmp_path):
    def fresh():
        space = plrjax.Finite({"length": np.full(200, 3), "mark": np.arange(200)})
        envs = DummyVecEnv([lambda: LevelEnv(Marked())] * 3)
        return CurriculumVecEnv(envs, plrjax.Sequential(space))

    model, second, third = sb3.PPO("MlpPolicy", fresh(), **PPO), fresh(), fresh()
    if has_played:
        second.reset()
        second.env_method("forget")
    for env in (second, third):
        num_draws = int(model.learn(48).env.curriculum.metrics()["num_draws"])
        model.save(tmp_path / "model")
        model = sb3.PPO.load(tmp_path / "model", env, device="cpu").learn(48)
        assert [marks[0] for marks in env.get_attr("marks")] == [num_draws + i for i in range(3)]


class Marked(toy.Counting):
    """Notes the mark of each level that it starts."""

    mark, marks = 0, ()

    def forget(self):
        self.marks = ()

    def reset(self, **given):
        self.marks += (self.mark,)
        return super().reset(**given)


def test_forecast_on_pendulum_gives_the_outcomes_that_it_does_with_20_added_to_each_reward():
    def mean_outcome(shift):
        def wrap(env):
            return LevelEnv(gymnasium.wrappers.TransformReward(env, lambda x: x + shift))

        envs = make_vec_env(
            "Pendulum-v1", 3, wrapper_class=wrap, env_kwargs={"max_episode_steps": 8}
        )
        env = CurriculumVecEnv(envs, plrjax.Forecast(plrjax.Box({"l": (0.5, 2.0)}), capacity=64))
        sb3.PPO("MlpPolicy", env, 0.0, **PPO).learn(192, CurriculumCallback())
        return env.curriculum.metrics()["mean_outcome"]

    plain = mean_outcome(0)
    assert 0.2 < plain < 0.8
    assert plain == pytest.approx(mean_outcome(20), abs=0.01)


class Scaled(VecEnvWrapper):
    factor = 1

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, self.factor * rewards, dones, infos


def test_a_wrapper_that_may_change_rewards_is_refused_by_name():
    envs = DummyVecEnv([toy.make] * 3)
    twice = VecNormalize(VecNormalize(envs, norm_obs=False), norm_obs=False)
    for venv, name in ((VecMonitor(Scaled(envs)), "Scaled"), (twice, "VecNormalize")):
        with pytest.raises(TypeError, match=f"cannot tell what {name} does to rewards"):
            CurriculumVecEnv(venv, CURRICULUM)
    scaled = Scaled(CurriculumVecEnv(VecMonitor(envs), CURRICULUM))
    model = sb3.PPO("MlpPolicy", VecNormalize(scaled, norm_obs=False), **PPO)
    model.learn(48, CurriculumCallback())
    scaled.factor = 0.01
    with pytest.raises(TypeError, match="Scaled changes the rewards"):
        model.learn(48, CurriculumCallback())
    model.learn(48)


def test_the_models_seed_is_the_curriculums_unless_that_has_its_own():
    def first_levels(model_seed, **own):
        env = CurriculumVecEnv(
            DummyVecEnv([toy.make] * 3), plrjax.Uniform(plrjax.Finite(np.arange(999))), **own
        )
        sb3.PPO("MlpPolicy", env, seed=model_seed).env.reset()
        return env.levels.tolist()

    assert first_levels(1) == first_levels(1) == first_levels(2, seed=1) != first_levels(2)


def test_after_an_interrupted_run_episodes_are_reported_again():
    def interrupt(*given):
        raise KeyboardInterrupt

    env = vec_env()
    model = sb3.PPO("MlpPolicy", env, **PPO)
    with pytest.raises(KeyboardInterrupt):
        model.learn(48, [CurriculumCallback(), ConvertCallback(interrupt)])
    model.learn(144)
    assert env.curriculum.state.sampler.trials.sum() > 10
    assert not env._episodes.steps


def test_what_the_wrapper_and_the_callback_refuse():
    with pytest.raises(TypeError, match="must be a VecEnv of LevelEnvs"):
        CurriculumVecEnv(DummyVecEnv([toy.Counting]), CURRICULUM)
    with pytest.raises(TypeError, match="needs a model whose env is in a CurriculumVecEnv"):
        sb3.PPO("MlpPolicy", "CartPole-v1", **SMALL).learn(1, CurriculumCallback())
    env = vec_env()
    with pytest.raises(RuntimeError, match="evaluate on an environment of its own"):
        sb3.PPO("MlpPolicy", env, **PPO).learn(
            48, [CurriculumCallback(), EvalCallback(env, eval_freq=9, warn=False)]
        )


def filled(kind, env, num_steps, **options):
    """A buffer of 20 steps of 3 environments, after random play on fixed levels."""
    env.seed(0)
    env.env_method("set_wrapper_attr", "next_level", {"length": 2}, indices=[0, 2])
    env.env_method("set_wrapper_attr", "next_level", {"length": 3}, indices=1)
    policy = "MultiInputPolicy" if env.observation_space.shape is None else "MlpPolicy"
    own = {"replay_buffer_class": kind, "replay_buffer_kwargs": options, "learning_starts": 10**6}
    return sb3.DQN(policy, env, train_freq=1, **REPLAYING | own).learn(3 * num_steps)


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_batch_is_what_sb3s_own_buffer_gives_for_the_same_rows(is_dict, monkeypatch):
    def buffer(kind):
        env = DummyVecEnv([lambda: Shown(toy.make()) if is_dict else Flat(Shown(toy.make()))] * 3)
        env = VecNormalize(env, norm_obs_keys=["left"] if is_dict else None)
        options = {"mode": lambda *step: step[4]} if kind is BalancedBuffer else {}
        return filled(kind, env, 27, **options).replay_buffer, env

    (ours, env), (theirs, _) = map(
        buffer, (BalancedBuffer, DictReplayBuffer if is_dict else ReplayBuffer)
    )
    batch = ours.sample(8, env)
    steps, envs = np.divmod(ours._drawn.rows, 3)
    monkeypatch.setattr(np.random, "randint", lambda *given, **named: envs)  # It picks these.
    expected = theirs._get_samples(steps, env)
    assert type(batch) is type(expected)
    assert (ours.pos, ours.size()) == (theirs.pos, theirs.size()) == (7, 20)
    torch.testing.assert_close(batch._asdict(), expected._asdict())


def test_a_balanced_buffer_evens_out_its_modes_under_the_stock_train(tmp_path):
    options = {"mode": lambda obs, next_obs, action, reward, done, infos: done, "num_modes": 2}
    model = filled(BalancedBuffer, DummyVecEnv([toy.make] * 3), 27, **options)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    buffer, rows = model.replay_buffer, []
    with warnings.catch_warnings(action="error"):
        for _ in range(200):
            model.train(1, 8)
            rows.append(buffer._drawn.rows)
    done = buffer.dones.ravel()
    assert_drawn_from(rows, np.where(done, 0.5 / done.sum(), 0.5 / (1 - done).sum()))
    with pytest.raises(ValueError, match=r"mode must give 3 integers from 0 to 1, got \[2, 2, 2\]"):
        filled(BalancedBuffer, DummyVecEnv([toy.make] * 3), 1, mode=lambda *x: [2] * 3, num_modes=2)


@pytest.mark.parametrize("labels", [(0, 1, 2), ("air", "ice", "mud"), np.array([[17], [-1], [5]])])
def test_by_default_the_mode_is_infos_ground_truth_mode_or_else_its_active_mode(labels):
    spaces = toy.Counting.observation_space, toy.Counting.action_space
    buffer, step, (a, b, c) = BalancedBuffer(10, *spaces), np.zeros((5, 1)), labels
    infos = [{"active_mode": a}] * 4 + [{"ground_truth_mode": b, "active_mode": a}]
    for info in [*infos, {"ground_truth_mode": c}, {"active_mode": c}]:
        buffer.add(*step, [info])
    np.testing.assert_allclose(12 * buffer.replay.probabilities(), [1, 1, 1, 1, 4, 2, 2, 0, 0, 0])
    with pytest.raises(ValueError, match=r"no ground_truth_mode or active_mode\. Pass mode="):
        buffer.add(*step, [{}])
    small = BalancedBuffer(10, *spaces, num_modes=1)
    small.add(*step, infos[:1])
    with pytest.raises(ValueError, match="raise num_modes"):
        small.add(*step, infos[-1:])
    buffer.reset()
    with pytest.raises(ValueError, match="the buffer is empty"):
        buffer.sample(1)


def dqn_errors(model, batch):
    best = model.q_net_target(batch.next_observations).amax(1, keepdim=True)
    target = batch.rewards + model.gamma * (1 - batch.dones) * best.detach()
    errors = model.q_net(batch.observations).gather(1, batch.actions.long()) - target
    return errors.abs().clip(max=1), torch.nn.functional.huber_loss(
        errors, 0 * errors, reduction="none"
    )


def sac_errors(model, batch):
    """Its discount is 0, as the next action is random."""
    errors = torch.cat(model.critic(batch.observations, batch.actions), 1) - batch.rewards
    return errors.abs().mean(1, keepdim=True), errors.square().sum(1, keepdim=True) / 2


@pytest.mark.parametrize(
    ("algorithm", "env", "errors", "options"),
    [
        (PrioritizedDQN, "CartPole-v1", dqn_errors, {"max_grad_norm": 1e9}),
        (PrioritizedSAC, "Pendulum-v1", sac_errors, {"gamma": 0.0}),
    ],
)
def test_priorities_are_td_errors_and_gradients_those_of_the_weighted_loss(
    algorithm, env, errors, options, monkeypatch, tmp_path
):
    own = {"replay_buffer_kwargs": {"alpha": 1.0, "eps": 0.0, "draw_ahead": 1}, "train_freq": 1}
    with warnings.catch_warnings(action="error"):
        algorithm("MlpPolicy", env, **REPLAYING | own | options).learn(100).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", gymnasium.make(env)).learn(100)
    model.save_replay_buffer(tmp_path / "buffer")
    buffer, network = model.replay_buffer, getattr(model, model._network)

    twin = copy.deepcopy(buffer)  # It makes the same draw.
    batch, probabilities = twin.sample(8), twin.replay.probabilities()
    rows = twin._drawn.rows
    weights = probabilities.min() / probabilities[rows]  # Beta has reached 1.
    np.testing.assert_allclose(twin.weights[:, 0], weights, rtol=1e-5)
    assert weights.min() < 0.9 * weights.max()
    priorities, losses = errors(model, batch)
    expected = torch.autograd.grad((twin.weights * losses).mean(), list(network.parameters()))

    found, optimizer = [], (network if algorithm is PrioritizedSAC else model.policy).optimizer
    monkeypatch.setattr(
        optimizer, "step", lambda: found.extend(x.grad.clone() for x in network.parameters())
    )
    model.train(gradient_steps=1, batch_size=8)
    torch.testing.assert_close(found, list(expected))
    after = buffer.replay.state.index.sums.values
    np.testing.assert_allclose(after[rows], priorities.detach()[:, 0], rtol=1e-5)

    model.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_array_equal(model.replay_buffer.replay.probabilities(), probabilities)
    model.learn(20, reset_num_timesteps=False)


def test_a_new_transition_does_not_get_the_priority_of_the_one_that_it_replaced():
    buffer = PrioritizedBuffer(
        4, toy.Counting.observation_space, toy.Counting.action_space, alpha=1.0, eps=0.0
    )
    step = *np.zeros((5, 1)), [{}]
    for _ in range(4):
        buffer.add(*step)
    buffer.sample(4)
    buffer.add(*step)
    assert buffer.replay.metrics()["size"] == 4
    buffer.update_priorities(torch.tensor([[0.1], [0.2], [0.3], [0.5]]))
    buffer.sample(4)
    np.testing.assert_allclose(buffer.replay.probabilities(), [0.5, 0.1, 0.15, 0.25], rtol=1e-6)
    with pytest.raises(ValueError, match="priorities must be finite"):
        buffer.update_priorities([1, 1, np.nan, 1])


def test_a_train_that_sets_no_priorities_and_options_that_would_be_idle_are_refused():
    class Forgetful(sb3.DQN):
        def train(self, *given, **named):
            super().train(*given, **named)

    own = REPLAYING | {"replay_buffer_class": PrioritizedBuffer, "train_freq": 1}
    for algorithm, num_steps in ((sb3.DQN, 11), (Forgetful, 50)):
        with pytest.raises(TypeError, match=r"train sets no priorities.*PrioritizedDQN"):
            algorithm("MlpPolicy", "CartPole-v1", **own).learn(num_steps)
    own |= {"replay_buffer_class": BalancedBuffer, "replay_buffer_kwargs": {"mode": lambda *x: 0}}
    with pytest.raises(ValueError, match="BalancedBuffer does not support n_steps"):
        sb3.DQN("MlpPolicy", "CartPole-v1", n_steps=3, **own).learn(11)
    with pytest.raises(ValueError, match="does not support num_streams"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"num_streams": 1})
    with pytest.raises(TypeError, match="needs a PrioritizedBuffer, got a ReplayBuffer"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer, **REPLAYING)
    with pytest.raises(ValueError, match="does not support n_steps"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", n_steps=3, **REPLAYING)
    with pytest.raises(ValueError, match="does not support optimize_memory_usage"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", optimize_memory_usage=True, **REPLAYING)


STORED = Path(__file__).parents[1] / "stored/format-2"


@pytest.mark.parametrize(
    ("name", "curriculum"),
    [
        ("forecast", plrjax.Forecast(plrjax.Box({"length": (0.2, 2.0)}), capacity=64)),
        (
            "tasks",
            plrjax.TaskPLR(
                plrjax.Finite({"length": np.float32([0.25, 0.5, 1])}), score="learnability"
            ),
        ),
    ],
)
def test_a_ppo_of_format_2_goes_on_with_its_curriculum(name, curriculum):
    env = CurriculumVecEnv(make_vec_env("CartPole-v1", 3, wrapper_class=LevelEnv), curriculum)
    with pytest.warns(UserWarning, match="from an earlier release") as caught:
        model = sb3.PPO.load(STORED / f"sb3-ppo-{name}.zip", env, device="cpu").learn(0)
    assert len(caught) == 1
    assert env.curriculum.metrics()["num_draws"] == 12 + 6
    model.learn(96, CurriculumCallback())


@pytest.mark.parametrize(
    ("name", "algorithm"), [("prioritized", PrioritizedDQN), ("balanced", sb3.DQN)]
)
def test_a_dqn_of_format_2_goes_on_with_its_buffer(name, algorithm):
    model = algorithm.load(STORED / f"sb3-{name}-dqn.zip", gymnasium.make("CartPole-v1"), "cpu")
    model.load_replay_buffer(STORED / f"sb3-{name}-buffer.pkl")
    assert model.replay_buffer.replay.metrics()["size"] == 40
    if name == "balanced":
        with pytest.raises(ValueError, match="set a loaded buffer's mode"):
            model.learn(8)
        model.replay_buffer.mode = lambda obs, next_obs, action, reward, done, infos: done
    model.learn(16)
    assert model.replay_buffer.replay.metrics()["size"] == 56


@pytest.mark.parametrize("replay", [plrjax.RankedReplay, plrjax.UnrealReplay])
def test_other_buffers_with_dict_observations_and_several_environments(replay):
    env = CurriculumVecEnv(DummyVecEnv([lambda: Shown(toy.make())] * 3), CURRICULUM)
    env = VecNormalize(env, norm_obs_keys=["left"])
    own = {"replay_buffer_kwargs": {"replay": replay}}
    model = PrioritizedDQN("MultiInputPolicy", env, **REPLAYING | own).learn(150)
    assert isinstance(model.replay_buffer.replay.config, replay)
    assert np.ptp(model.replay_buffer.replay.probabilities()) > 0
    assert set(model.replay_buffer.rewards.ravel()) <= set(LENGTHS)
