"""The preset `custom` suits observations and rewards of any size."""

import chex
import pytest

from plrjax import runs
from plrjax.runs.engine.experiment import Experiment
from plrjax.runs.options.dotted import Words
from plrjax.runs.reporting.measures import number
from tests.runs.helpers import TINY, arrays

CUSTOM = runs.preset("custom").replace(env="CartPole-v1", curriculum="uniform")


@pytest.mark.parametrize(
    ("agent", "own", "shared", "expected"),
    [
        ("ppo", {}, {}, (True, True)),
        ("ppo", {}, {"encoder": "conv"}, (False, True)),
        ("ppo", {"normalize_observations": Words()}, {"encoder": "conv"}, (True, True)),
        ("ppo", {"scale_rewards": Words(["false"])}, {}, (True, False)),
        ("dqn", {}, {}, (False, True)),
        ("dqn", {"normalize_observations": Words()}, {}, (True, True)),
        ("dqn", {"scale_rewards": Words(["false"])}, {}, (False, False)),
    ],
)
def test_what_the_user_leaves_open_is_decided_by_the_run(agent, own, shared, expected):
    config = CUSTOM.replace(agent=agent, **{agent: own}, **shared)
    made = Experiment(config).learners[0].agent
    assert (made.normalize_observations, made.scale_rewards) == expected


@pytest.mark.parametrize(
    ("preset", "automatic"),
    [
        ("multi-task", {"ppo": {"normalize_observations": None, "scale_rewards": None}}),
        ("hindsight", {"dqn": {"scale_rewards": None}}),
    ],
)
def test_an_agent_that_cannot_scale_is_not_made_to(preset, automatic):
    made = Experiment(runs.preset(preset).replace(**automatic)).learners[0].agent
    assert (made.normalize_observations, made.scale_rewards) == (False, False)


@pytest.mark.slow
def test_the_pendulum_is_learned_with_no_options_and_an_unscaled_run_resumes_as_it_began(tmp_path):
    config = CUSTOM.replace(env="Pendulum-v1", seeds=1)
    plain = config.replace(ppo={"normalize_observations": False, "scale_rewards": False})
    scaled, unscaled = (
        runs.train(x, tmp_path / name, progress=False)
        for name, x in {"a": config, "b": plain}.items()
    )
    assert scaled.summary["mean"]["eval/return"] > -300
    assert unscaled.summary["mean"]["eval/return"] < -600
    assert runs.train(config, tmp_path / "b", progress=False, resume=True).config == unscaled.config


@pytest.mark.slow
def test_dqn_learns_acrobot_with_no_options(tmp_path):
    config = CUSTOM.replace(env="Acrobot-v1", agent="dqn")
    by_seed = runs.train(config, tmp_path, progress=False).summary["by_seed"]
    assert min(seed["eval/return"] for seed in by_seed) > -200  # Never swinging up gives -500.


@pytest.mark.slow
def test_a_run_scales_as_the_agents_that_it_starts_from(tmp_path):
    tiny = TINY.replace(updates=1)
    first = runs.train(tiny.replace(ppo={"scale_rewards": False}), tmp_path / "a", progress=False)
    config = tiny.replace(init_from=str(first.folder), ppo={"learning_rate": 0})
    second = runs.train(config, tmp_path / "b", progress=False)
    assert second.config.ppo.scale_rewards is False
    chex.assert_trees_all_equal(*(arrays(x.state.agent.params) for x in (first, second)))

    first.folder.rename(tmp_path / "gone")
    assert runs.train(config, tmp_path / "b", progress=False, resume=True).config == second.config


def test_returns_of_any_size_are_printed_in_a_few_digits():
    assert [number(x, "return") for x in (0.00123, -12.345, 3.21e30)] == [
        "0.0012",
        "-12.35",
        "3.21e+30",
    ]
