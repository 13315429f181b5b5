import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch

import plrjax
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete
from plrjax.host import Actor, Stateful, saved
from plrjax.host.torch import CurriculumSampler

SPACE = plrjax.Finite(np.arange(24))


def counts(sampler):
    """Each task's trials and successes."""
    return sampler.curriculum.state.memory.table.T


def test_rewards_reach_their_rows_though_the_loader_reads_ahead_in_other_sizes():
    sampler = CurriculumSampler(plrjax.MoPPS(SPACE), 4, num_batches=9)
    batches = list(torch.utils.data.DataLoader(range(24), 6, sampler=sampler))
    for indices in reversed(batches):
        for index in indices.unique():
            rewards = torch.tensor([[index % 2, 1, torch.nan]], dtype=torch.bfloat16)
            sampler.update(index, rewards)
    assert len(sampler) == sum(map(len, batches)) == 36
    drawn = np.bincount(np.concatenate([x.unique() for x in batches]), minlength=24)
    assert drawn.max() > 1
    np.testing.assert_array_equal(counts(sampler), [2 * drawn, (1 + np.arange(24) % 2) * drawn])


def test_a_list_shorter_than_a_batch_and_rewards_that_are_flat_or_none():
    sampler = CurriculumSampler(plrjax.MoPPS(plrjax.Finite(np.arange(3))), 4)
    drawn = sampler.draw().repeat(2)
    sampler.update(drawn, [None if i == 2 else i for i in drawn.tolist()])
    times = np.bincount(drawn)
    np.testing.assert_array_equal(counts(sampler), [times * [1, 1, 0], times * [0, 1, 0]])
    with pytest.raises(ValueError, match="the index 0 was not drawn, or has had its rewards"):
        sampler.update([0], [1])


def test_an_index_that_a_batch_has_twice_may_be_reported_twice():
    sampler = CurriculumSampler(plrjax.MoPPS(plrjax.Finite(np.arange(3))), 4)
    for index in (drawn := sampler.draw()):
        sampler.update([index], [1])
    np.testing.assert_array_equal(counts(sampler)[0], np.bincount(drawn))


def test_a_refused_update_changes_nothing():
    sampler = CurriculumSampler(plrjax.MoPPS(SPACE), 4)
    drawn = sampler.draw()
    for indices, rewards, cause in (
        ([*drawn, -1], [1] * 5, "the index -1 was not drawn"),
        (drawn, [1, 0], r"rewards \[n\] or \[n, G\]; got \(4,\) and \(2,\)"),
        (drawn, [1, np.inf, 0, 0], f"the index {drawn[1]} has an infinite reward"),
    ):
        with pytest.raises(ValueError, match=cause):
            sampler.update(indices, rewards)
    assert not counts(sampler).any()
    sampler.update(drawn, [1, 0, 0, 1])
    expected = np.full(24, 0.5)
    expected[drawn] = np.array([2, 1, 1, 2]) / 3
    np.testing.assert_allclose(sampler.estimated_success(), expected)


def test_success_goes_with_its_rewards():
    sampler = CurriculumSampler(plrjax.MoPPS(SPACE, outcome="success"), 4)
    drawn, rewards = sampler.draw(), torch.arange(8.0).reshape(4, 2)
    with pytest.raises(ValueError, match=r"success must have shape \(4, 2\)"):
        sampler.update(drawn, rewards, [1, 0, 0, 1])
    with pytest.raises(ValueError, match="success must be from 0 to 1, got 2"):
        sampler.update(drawn, rewards, rewards)
    sampler.update(drawn[::-1], rewards, [[True, True], [1, 0], [0, 0], [None, 1]])
    np.testing.assert_array_equal(counts(sampler)[:, drawn[::-1]], [[2, 2, 2, 1], [2, 1, 0, 1]])


def as_tensor(value):
    """NumPy can read no tensor with a gradient, and none of bfloat16."""
    tensor = torch.tensor(np.asarray(value))
    return tensor.bfloat16().requires_grad_() if tensor.is_floating_point() else tensor


def play_tasks(given):
    sampler = plrjax.TaskSampler(3, temperature=1.0)
    host = Stateful(sampler, sampler.init())
    host.update_scores(given([0, 1]), [given(2.0), given(1.0)], where=given([True, False]))
    host.temperature = given(0.5)
    return host.sample(given(3), where=given([True, False, True])), host.state


def play_curriculum(given):
    curriculum = plrjax.MoPPS(SPACE)
    host = Stateful(curriculum, curriculum.init(jax.random.key(0), 4))
    drawn = host.sample(4, where=given([True, True, False, True]))
    played = plrjax.Trajectory.from_episodes([1.0, 0.0, 0.0, 1.0])
    host.update(*jax.tree.map(given, (drawn, played)))
    return host.predict(given([0, 1])), host.state


def play_replay(given):
    replay = plrjax.PrioritizedReplay(8)
    host = Stateful(replay, replay.init({"x": np.float32(0)}))
    host.add({"x": given([1.0, 2.0])}, priorities=given([1.0, 2.0]))
    host.add([{"x": given(3.0)}, {"x": given(4.0)}])
    batch = host.sample(4, beta=given(0.5))
    host.update(jax.tree.map(given, batch.handle), given([1.0, 2.0, 3.0, 4.0]))
    return batch, host.state


def play_actor(given):
    agent = PPO(ActorCritic(Discrete(3), hidden_sizes=()))
    actor = Actor(agent.policy, agent.init(jax.random.key(0), np.zeros(2)).params)
    return actor.act(given([[1.0, 2.0]]), given([True]))


@pytest.mark.parametrize("play", [play_tasks, play_curriculum, play_replay, play_actor])
def test_any_array_may_be_a_tensor(play):
    np.testing.assert_equal(*(jax.tree.leaves(play(given)) for given in (as_tensor, np.array)))


def test_a_saved_sampler_goes_on_alike_with_the_floats_that_were_set(tmp_path):
    first, second = (CurriculumSampler(plrjax.MoPPS(SPACE), 4, seed=seed) for seed in (1, 2))
    first.update(first.draw(), [1, 0, 0, 1])
    first.curriculum.target = 0.25
    saved.write(tmp_path / "file.npz", first.state_dict())
    second.load_state_dict(saved.read(tmp_path / "file.npz"))
    assert second.curriculum.target == 0.25
    assert list(second) == list(first)


def test_other_curricula_find_the_row_in_the_level():
    sampler = CurriculumSampler(plrjax.Uniform(plrjax.host.prompt_space(["a", "b", "c"])), 4)
    assert {i for _ in range(9) for i in sampler} == {0, 1, 2}
    with pytest.raises(TypeError, match="Uniform does not estimate success"):
        sampler.estimated_success()


@pytest.mark.parametrize(
    ("curriculum", "cause"),
    [
        (plrjax.Uniform(plrjax.Box({"x": (0.0, 1.0)})), "must be over a Finite space"),
        (plrjax.Uniform(plrjax.Finite(np.ones(3))), "a level must be a row's index"),
        (plrjax.TaskPLR(SPACE), "cannot learn from returns alone"),
        (plrjax.TaskPLR(SPACE, score="learnability", robust=True), "needs scout"),
    ],
)
def test_what_is_refused(curriculum, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        CurriculumSampler(curriculum, 4)


@pytest.mark.parametrize(
    ("module", "chosen", "expected"),
    [("trl", "", "cpu"), ("sb3", "", "cpu"), ("torch", "cuda", "cuda")],
)
def test_importing_keeps_jax_on_the_cpu_unless_the_user_has_chosen(module, chosen, expected):
    """No backend may start before that, or it would have taken the GPU."""
    code = (
        f"import jax, plrjax.host.{module}; from jax._src import xla_bridge; "
        "print(jax.config.jax_platforms, xla_bridge.backends_are_initialized())"
    )
    env = os.environ | {"JAX_PLATFORMS": chosen}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.split() == [expected, "False"]


@pytest.mark.parametrize(("extra", "package"), [("sb3", "stable_baselines3"), ("trl", "trl")])
def test_a_missing_package_names_the_extra(extra, package, monkeypatch):
    for name in [x for x in sys.modules if x.startswith((f"plrjax.host.{extra}", f"{package}."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'plrjax\[{extra}\]'"):
        __import__(f"plrjax.host.{extra}")
